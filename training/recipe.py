"""Recipes: every setting of a training run. What a recipe leaves out is as in the paper."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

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

FOLDER = Path(__file__).with_name("recipes")
Trained = Literal["all", "encoder", "queries", "dense"]
"""What a stage trains. `encoder` is the adapters and the dense head, and `queries` is the rest.

`dense` is the dense head alone, on a parent model's cached tokens.
"""
_TABLES = ("schedule", "loss", "augmentation", "data")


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
    parent_evidence: NonNegativeFloat = 0
    rehearsal: NonNegativeFloat = 0
    dense: NonNegativeFloat = 10
    """The weight of the dense head's loss, if the network has such a head."""
    somewhere: float = Field(default=0.25, gt=0, le=1)
    """The share of a field with tumor somewhere that is taken for tumor: its likeliest part."""
    steadiness: NonNegativeFloat = 0
    """The weight of giving a place the same answer when it is mirrored and has other neighbours.

    It applies only in a stage that trains the encoder alone.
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
    solid: Share = 0
    artifact: Share = 0.25
    """It applies only with grounding, or in a stage that trains the encoder alone."""
    white_balance: Share = 0
    recolour: Share = 0
    sharpen: Share = 0
    tiling: Share = 0
    """The share that is filled with more fields, of the crops whose own field is too small."""


class Sampling(Record):
    """The `[data]` table: what is held out, and how crops are drawn from the rest."""

    validation: float = Field(default=0, ge=0, le=0.5)
    crop: int | None = Field(default=None, ge=32, multiple_of=4)
    replay: int = Field(default=0, ge=0, le=100_000)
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
    model_labels: bool = False
    """Let the model so far turn the labels of whole fields into masks, before training on them."""


class Stage(Record):
    """A part of a run. Its tables hold only what differs from the recipe's own."""

    name: str
    trains: Trained = "all"
    schedule: Schedule = Schedule()
    loss: Losses = Losses()
    augmentation: Augmentation = Augmentation()
    data: Sampling = Sampling()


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
    bank: Literal["starter", "starter-1"] = "starter-1"
    """Whose statements a new model gets by default. Those of starter-1 follow the paper."""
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
            if stage.data.replay and stage.loss.parent_evidence:
                raise ValueError("data.replay needs loss.parent_evidence = 0")
            if stage.data.replay and stage.trains not in ("queries", "dense"):
                raise ValueError('a stage with data.replay needs trains = "queries"')
        return self

    def all_stages(self) -> list[Stage]:
        """Each stage with all of its settings. A recipe without stages is one stage."""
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
    """`table` with those settings replaced that `changes` states itself."""
    return table.model_copy(update=changes.model_dump(exclude_unset=True))


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def load_recipe(recipe: str | Path) -> Recipe:
    """A built-in recipe by its name, or a TOML file."""
    path = FOLDER / f"{recipe}.toml" if recipe in recipe_names() else Path(recipe)
    remedy = "Correct the recipe; docs/recipes.md lists its keys."
    # Later versions only added keys, so an older recipe is a valid newer one.
    newest = {"format_version": Recipe().format_version}
    return Recipe.parse(_settings(path), path, remedy).model_copy(update=newest)


def as_toml(recipe: Recipe) -> str:
    """Write out every setting, except those of the network that the recipe leaves to a parent."""
    left_open = {
        "encoder",
        "window",
        "stride",
        "blending",
        "threshold",
        "architecture",
    } - recipe.model_fields_set
    settings = recipe.model_dump(exclude=left_open | {"stages"}, exclude_none=True)
    if stages := [stage.model_dump(exclude_unset=True) for stage in recipe.stages]:
        settings["stages"] = stages
    return tomli_w.dumps(settings)


def _settings(path: Path) -> dict[str, Any]:
    """A recipe file's settings, laid over those of its `base`."""
    names = ", ".join(recipe_names())
    try:
        own = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise EvsegError(
            f"{path}: cannot be read as a recipe ({cause_of(error)}). "
            f"Give a TOML file in UTF-8, or one of: {names}."
        ) from error
    if not own:
        raise EvsegError(f'{path}: holds no settings. Start it with the line base = "starter".')
    if (base := own.pop("base", None)) is None:
        return own
    if base not in recipe_names():
        raise EvsegError(f"{path}: its base, {base!r}, is not a recipe. Choose one of: {names}.")
    merged = _settings(FOLDER / f"{base}.toml")
    for key, value in own.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_tables else value
    return merged
