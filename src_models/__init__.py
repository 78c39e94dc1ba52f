"""Models: pixels in, class probabilities and evidence out. Programs use `napari_evseg`.

`interface` finds and loads a model of any kind, and `spec` says what a model takes and gives.
`evseg` is the paper's model, `adapters` run other people's, and `features` adds a foundation
model's features to either.

A window is the square of pixels that the network sees at once. A query is one of the decoder's
candidates: it draws a mask, gives that mask a class, and has a vector that is compared with the
statements of the bank. Equation numbers are those of the paper that docs/method.md names.
"""

import os

# These libraries report their use to their makers unless this is set before they are imported.
# Every process of ours imports this package first, and the processes that it starts inherit it.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
