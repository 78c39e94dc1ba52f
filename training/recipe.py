"""Recipes: every setting of a training run. What a recipe leaves out is as in the paper."""

import os
import tomllib
from pathlib import Path
from typing import Literal, Self

import tomli_w
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from src_models.config import MAX_MPP, MIN_MPP, Architecture, Blending, check_stride
from src_models.errors import EvsegError, cause_of
from src_models.support.stored import Document, Record, Share
from training import legacy
from training.legacy import Settings

FOLDER = Path(__file__).with_name("recipes")
BUILT_IN = ("paper", "starter", "finetune")
PAPER_BANK = FOLDER / "paper-bank.json"
"""Model-written statements that follow the rules of the paper's section 3.3."""
_TABLES = ("schedule", "loss", "augmentation", "data")
_FROM_THE_PARENT = {"encoder", "window", "stride", "blending", "threshold", "architecture"}


class Schedule(Record):
    """The `[schedule]` table: the steps, the batches and the optimiser."""

    steps: PositiveInt = 60_000
    warmup_steps: NonNegativeInt = 375
    batch_size: PositiveInt = 2
    accumulation: PositiveInt = 4
    learning_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 1e-2
    clip_norm: NonNegativeFloat = 0
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    keep_parent: float = Field(default=0, ge=0, lt=1)
    """The share of the way that the trained weights go back to the parent's when the run ends."""
    validations: NonNegativeInt = 4
    checkpoint_seconds: NonNegativeFloat = 30


class Losses(Record):
    """The `[loss]` table: the weight of each term, and the terms' own settings."""

    classes: NonNegativeFloat = 2
    mask: NonNegativeFloat = 5
    dice: NonNegativeFloat = 5
    no_object: PositiveFloat = 0.1
    points: NonNegativeInt = 12544
    match: NonNegativeFloat = 0.1
    positive_evidence: bool = True
    negative_evidence: bool = True
    margin: float = 0.25
    sharpness: PositiveFloat = 5
    least_overlap: Share = 0.05
    style: NonNegativeFloat = 1
    style_probability: Share = 1
    pixel: NonNegativeFloat = 0
    grounding: bool = False
    statements: NonNegativeFloat = 5
    artifacts: NonNegativeFloat = 0.7
    false_calls: NonNegativeFloat = 1
    rehearsal: NonNegativeFloat = 0
    """The weight of keeping the parent's answers, where only the dense head learns."""
    dense: NonNegativeFloat = 10
    """The weight of the dense head's loss, if the network has such a head."""
    somewhere: float = Field(default=0.25, gt=0, le=1)
    """The share of a field with tumor somewhere that is taken for tumor: its likeliest part."""
    steadiness: NonNegativeFloat = 0
    """The weight of giving a place the same answer when it is mirrored and has other neighbours.

    It applies only in a `dense` stage without replay.
    """
    steady_stain: Share = 0
    """The share of the crops whose two views, for `steadiness`, also differ in their stain."""


class Augmentation(Record):
    """The `[augmentation]` table. Each is a probability, but `scale` is the largest zoom."""

    flip: Share = 0.5
    photometric: Share = 1
    quarter_turns: Share = 0
    rotation: Share = 0
    scale: float = Field(default=1, ge=1, le=4)
    stain: Share = 0
    blur: Share = 0
    compression: Share = 0
    mosaic: Share = 0
    nests: Share = 0
    """The share of the mosaics whose inlay is several islands."""
    artifact: Share = 0.25
    """Artifacts are added only with grounding, or in a `dense` stage without replay."""
    white_balance: Share = 0
    recolour: Share = 0
    sharpen: Share = 0
    tiling: Share = 0
    """The chance that a crop whose field is too small is filled with more fields."""


class Sampling(Record):
    """The `[data]` table: what is held out, and how crops are drawn from the rest."""

    validation: float = Field(default=0, ge=0, le=0.5)
    crop: int | None = Field(default=None, ge=32, multiple_of=4)
    replay: int = Field(default=0, ge=0, le=100_000)
    """How many crops are encoded once and then drawn again and again. The encoder is frozen."""
    organ_balance: Share = 1
    tissue_balance: Share = 0
    case_balance: Share = 0
    """1 draws the cases of a source equally often, and 0 by their area."""
    shares: dict[str, tuple[NonNegativeFloat, NonNegativeFloat]] = Field(default_factory=dict)
    """For each source, how often its patches without tumor are drawn, and those with tumor."""
    emphasis: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Factors on how often patches are drawn, by the name of an organ, a source or a tissue."""
    leave_out: tuple[str, ...] = ()
    """The names of patches that are never drawn."""


class Stage(Record):
    """A part of a run. Its tables hold only what differs from the recipe's own."""

    name: str
    trains: Literal["all", "dense", "queries"] = "all"
    """`dense` is the dense head, with the adapters unless crops are replayed. `queries` is the
    paper's head."""
    if_needed: bool = False
    """Skip a `dense` stage if the parent has no dense head, and a `queries` stage if it has one and
    there are neither other statements nor marks to learn."""
    schedule: Schedule = Schedule()
    loss: Losses = Losses()
    augmentation: Augmentation = Augmentation()
    data: Sampling = Sampling()

    @property
    def trains_only_dense_head(self) -> bool:
        return self.trains == "dense" and self.data.replay > 0

    @property
    def trains_adapters(self) -> bool:
        return self.trains != "queries" and not self.data.replay


class Recipe(Document):
    """Every setting of a run, as a TOML file gives them. docs/recipes.md lists the keys."""

    format_version: int = 3
    encoder: str = "conch"
    text_encoder: str | None = None
    tokenizer: str | None = None
    window: int = Field(default=448, ge=32, le=2048, multiple_of=8)
    stride: PositiveInt = 368
    mpp: float | None = Field(default=None, ge=MIN_MPP, le=MAX_MPP)
    blending: Blending = "mean"
    threshold: float = Field(default=0.5, gt=0, lt=1)
    bank: Literal["starter", "paper"] = "paper"
    """Whose statements a new model gets if it is given none."""
    half_weights: bool = False
    new_features: bool = False
    """Fit the feature map and what is familiar to this run's patches, and not from the parent's."""
    seed: NonNegativeInt = 0
    architecture: Architecture = Architecture()
    schedule: Schedule = Schedule()
    loss: Losses = Losses()
    augmentation: Augmentation = Augmentation()
    data: Sampling = Sampling()
    stages: tuple[Stage, ...] = ()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        check_stride(self.window, self.stride)
        if any("validation" in stage.data.model_fields_set for stage in self.stages):
            raise ValueError("data.validation holds for the whole run, so no stage may set it")
        for stage in self.all_stages():
            if stage.schedule.warmup_steps > stage.schedule.steps:
                raise ValueError("schedule.warmup_steps must not exceed schedule.steps")
            if stage.data.replay and stage.loss.style:
                raise ValueError("data.replay needs loss.style = 0")
            if stage.data.replay and stage.trains == "all":
                raise ValueError('a stage with data.replay needs trains = "queries" or "dense"')
        return self

    def all_stages(self) -> list[Stage]:
        """Return each stage with all of its settings. A recipe without stages is one stage."""
        tables = {name: getattr(self, name) for name in _TABLES}
        if not self.stages:
            return [Stage(name="", trains="queries" if self.data.replay else "all", **tables)]
        return [
            stage.model_copy(update={n: _changed(tables[n], getattr(stage, n)) for n in _TABLES})
            for stage in self.stages
        ]

    def crop_side(self, stage: Stage) -> int:
        return min(self.window, stage.data.crop or self.window)


def _changed(table: Record, changes: Record) -> Record:
    """Return a copy of `table` with the settings replaced that `changes` states."""
    return table.model_copy(update=changes.model_dump(exclude_unset=True))


def load_recipe(recipe: str | Path) -> Recipe:
    """Read a built-in recipe by its name, or a TOML file."""
    settings, source = _settings(recipe, Path(), ()), Path(recipe)
    legacy.migrate(settings, source)
    loaded = Recipe.parse(settings, source, "Correct the recipe; docs/recipes.md lists its keys.")
    return loaded.model_copy(update={"format_version": Recipe().format_version})


def as_toml(recipe: Recipe) -> str:
    """Return every setting as TOML, except those that the recipe leaves to a parent."""
    left_open = _FROM_THE_PARENT - recipe.model_fields_set
    settings = recipe.model_dump(exclude=left_open | {"stages"}, exclude_none=True)
    if stages := [stage.model_dump(exclude_unset=True) for stage in recipe.stages]:
        settings["stages"] = stages
    return tomli_w.dumps(settings)


def _settings(recipe: str | Path, folder: Path, derived: tuple[Path, ...]) -> Settings:
    """Return a recipe's settings, laid over those of its `base`.

    `recipe` is a name, or a path from `folder`. `derived` holds the files that led to it.
    """
    if isinstance(recipe, str) and (own := legacy.retired_recipe(recipe)):
        path = legacy.RETIRED_RECIPES
    else:
        path = FOLDER / f"{recipe}.toml" if recipe in BUILT_IN else folder / recipe
        if derived and not os.path.isfile(path):
            raise EvsegError(
                f"{derived[-1]}: its base, {recipe!r}, is not a recipe. "
                f"Name a file beside it, or one of: {', '.join(BUILT_IN)}."
            )
        if any(path.resolve() == other.resolve() for other in derived):
            raise EvsegError(f"{path}: is among its own bases. Change or remove its base.")
        own = legacy.with_former_base(_read(path), path)
    if (base := own.pop("base", None)) is None:
        return own
    merged = _settings(str(base), path.parent, (*derived, path))
    for key, value in own.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_tables else value
    return merged


def _read(path: Path) -> Settings:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise EvsegError(
            f"{path}: cannot be read as a recipe ({cause_of(error)}). "
            f"Give a TOML file in UTF-8, or one of: {', '.join(BUILT_IN)}."
        ) from error
    if not settings:
        raise EvsegError(f"{path}: holds no settings. `evseg recipe starter` prints some to edit.")
    return settings
