"""The model: pixels in, tumor probability and evidence out. Programs use `napari_evseg`.

`network` and `encoders` define the network, `bundles` stores it, and `inference` runs it.
`evidence` turns its outputs into statements.

A window is the square of pixels that the network sees at once. A query is one of the decoder's
candidates: it draws a mask, gives that mask a class, and has a vector that is compared with the
statements of the bank. Equation numbers are those of the paper that docs/method.md names.
"""

import os

# These libraries report their use to their makers unless this is set before they are imported.
# Every process of ours imports this package first, and the processes that it starts inherit it.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
