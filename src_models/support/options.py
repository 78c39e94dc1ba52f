"""Options that both segmenting and evaluating take."""

from typing import Annotated

from typer import Option

Precision = Annotated[
    str, Option(help="auto, fp32, bf16, fp16 or int8. auto is the fastest that the model allows.")
]
