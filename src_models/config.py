"""What a bundle's `config.json` holds, and the limits that all models share."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from src_models.errors import EvsegError
from src_models.support.stored import Document, Record

BACKGROUND, TUMOR, NO_OBJECT = 0, 1, 2
CLASS_NAMES = ("background", "tumor", "no object")
MASK_STRIDE = 4
"""The network draws its masks on a grid that is this many times coarser than the window."""
MIN_MPP, MAX_MPP = 0.05, 20.0

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")
ENCODER_TYPES = ("vit", "dinov2", "dinov2_with_registers", "clip", "clip_vision_model")
"""The model types of transformers that can be a vision encoder."""

Blending = Literal["mean", "ramp"]


class Architecture(Record):
    """The sizes of the adapters and the head. The defaults are the paper's."""

    lora_rank: NonNegativeInt = 16
    lora_alpha: PositiveFloat = 16
    width: int = Field(default=256, gt=0, multiple_of=32)
    heads: PositiveInt = 8
    queries: int = Field(default=100, ge=4)
    pixel_layers: NonNegativeInt = 6
    pixel_feedforward: PositiveInt = 1024
    decoder_layers: PositiveInt = 9
    decoder_feedforward: PositiveInt = 2048
    booster: bool = True
    booster_top_k: PositiveInt = 1
    recalibration: bool = True
    recalibration_weight: float = 0.8  # lambda+ of Eq. 11
    bank_temperature: PositiveFloat = 0.1  # tau of Eq. 16
    encoder_blocks: NonNegativeInt = 0
    """How many of the encoder's first blocks are run. With 0, all are."""
    encoder_zoom: float = Field(default=1, ge=1, le=4)
    """How much a window is enlarged for the encoder, so that each token holds fewer cells."""
    dense_share: float = Field(default=0, ge=0, le=1)
    """The dense head's share of the tumor logit. With 0 there is none, and the queries decide."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError("heads must divide width")
        return self


class EncoderSpec(Record):
    """Where the frozen encoders come from: hub ids or folders."""

    vision: str
    revision: str | None = None
    sha256: str
    text: str
    text_revision: str | None = None

    @property
    def pinned_text(self) -> str:
        """The text encoder as `embed_texts` takes it, with its hub commit if that is known."""
        return f"{self.text}@{self.text_revision}" if self.text_revision else self.text


class ModelConfig(Document):
    """A model's network, and the windows and resolution at which it is run."""

    format_version: int = 2
    architecture: Architecture
    encoder: EncoderSpec
    window: int = Field(ge=32, le=2048, multiple_of=8)
    stride: PositiveInt
    mpp: float = Field(ge=MIN_MPP, le=MAX_MPP)
    threshold: float = Field(default=0.5, gt=0, lt=1)
    blending: Blending = "mean"
    source_organs: tuple[str, ...]
    parent: str | None = None
    grounded: bool = False
    """Whether training taught the model which statements are true of which tissue."""
    feature_side: NonNegativeInt = 0
    """The cells of the feature map along a window's side. With 0, the model gives none."""
    knows_familiarity: bool = False
    """Whether the model can tell how far a window lies from its training data."""

    @model_validator(mode="after")
    def _windows_leave_no_gaps(self) -> Self:
        check_stride(self.window, self.stride)
        return self


def check_precision(name: str) -> None:
    if name not in PRECISIONS:
        raise EvsegError(f"{name}: is not a precision. Choose one of: {', '.join(PRECISIONS)}.")


def check_stride(window: int, stride: int) -> None:
    if not window / 4 <= stride <= window:
        raise ValueError("stride must lie between a quarter of the window and the window")
