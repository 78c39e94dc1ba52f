"""The model: pixels in, tumor probability and evidence out. Programs use `napari_evseg`.

`network` and `encoders` define the network, `bundles` stores it, and `inference` runs it.
`evidence` turns its outputs into statements.

A window is the square of pixels that the network sees at once. A query is one of the decoder's
candidates: it draws a mask, gives that mask a class, and has a vector that is compared with the
statements of the bank. Equation numbers are those of the paper that docs/method.md names.
"""
