"""Putting together the network that a run starts from: a new one, or a parent model."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from src_models.config import EncoderSpec, ModelConfig
from src_models.errors import EvsegError, option
from src_models.evseg.bundle import REMEDY, STARTER, WEIGHTS, Bundle, open_bundle
from src_models.evseg.encoders.checkpoint import Checkpoint
from src_models.evseg.encoders.text import embed_texts, has_text_tower
from src_models.evseg.encoders.vision import load_vision_encoder
from src_models.evseg.evidence.bank import Bank, read_bank, templates_for
from src_models.evseg.network.segmenter import Segmenter, TextEmbeddings
from src_models.evseg.weights import (
    load_encoder,
    read_weights,
    texts_digest,
    trained_tensors,
)
from training.data.patch import Marks, Patch
from training.evidence.claims import read_marks
from training.losses.dense import Rehearsal
from training.losses.evidence import Grounding
from training.losses.objective import DenseObjective, Objective, StageObjective
from training.recipe import PAPER_BANK, Recipe, Stage
from training.runs.atlas_fitting import token_distribution

ENCODERS = {
    "dinov2-small": "facebook/dinov2-small",
    "conch": "MahmoodLab/CONCH",
    "keep": "Astaxanthin/KEEP",
    "phikon": "owkin/phikon",
}
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_PARENT_OPTION = option("parent", flag="--from")
_STANDARDISATION = "head.dense.centre", "head.dense.gain"


@dataclass(frozen=True)
class Assembly:
    """The network that a run trains, with all that is needed to train it and to store it."""

    network: Segmenter
    config: ModelConfig
    bank: Bank
    marks: Marks
    recipe: Recipe
    """The recipe with the parent's settings filled in, and without the stages that are skipped."""
    organ_templates: torch.Tensor
    parent: Bundle | None

    @property
    def keeps_adapters(self) -> bool:
        return not any(stage.trains_adapters for stage in self.recipe.all_stages())

    @property
    def keeps_encoder(self) -> bool:
        """Whether the new model's encoder is exactly the parent's, down to its stored bits."""
        same_window = self.parent is not None and self.parent.config.window == self.config.window
        return same_window and self.keeps_adapters and not self.recipe.half_weights

    def trained_in(self, stage: Stage) -> dict[str, torch.Tensor]:
        """Return the network's tensors that a stage trains, by their stored names."""

        def is_trained(name: str) -> bool:
            if name.startswith("adapters."):
                return stage.trains_adapters
            if name.startswith("head.dense."):
                is_fixed = stage.trains_only_dense_head and name in _STANDARDISATION
                return stage.trains != "queries" and not is_fixed
            # A recipe that replays crops and has no stages only refines a parent's evidence.
            if name.startswith("head.pixel_decoder.") and not self.recipe.stages:
                return stage.trains == "all"
            return stage.trains != "dense"

        tensors = trained_tensors(self.network)
        return {name: tensor for name, tensor in tensors.items() if is_trained(name)}

    def objective(self, stage: Stage) -> StageObjective:
        """Build the loss of a stage, and freeze the parts of the network that it does not train."""
        trained = self.trained_in(stage)
        for name, tensor in trained_tensors(self.network).items():
            tensor.requires_grad_(name in trained)
        if stage.trains != "dense":
            is_grounded = stage.loss.grounding
            grounding = Grounding(self.bank, self.marks, stage.loss) if is_grounded else None
            return Objective(self.network, stage.loss, self.organ_templates, grounding)
        rehearsal = None
        if stage.trains_only_dense_head and stage.loss.rehearsal:
            # Such a stage comes first, so the head is still the parent's.
            assert self.parent is not None
            assert self.network.head.dense is not None
            rehearsal = Rehearsal(self.network.head.dense, *token_distribution(self.parent))
        return DenseObjective(self.network, stage.loss, rehearsal)

    def move_back_to_parent(self) -> None:
        """Move each tensor towards the parent's, by `keep_parent` of the last stage to train it.

        Part of the way back keeps most of what was learnt, and most of what the parent knew.
        """
        stages = self.recipe.all_stages()
        shares = {name: s.schedule.keep_parent for s in stages for name in self.trained_in(s)}
        if self.parent and any(shares.values()):
            inherited, tensors = read_weights(self.parent), trained_tensors(self.network)
            for name, share in shares.items():
                tensors[name].data.lerp_(inherited[name].to(tensors[name].device), share)


def assemble(
    recipe: Recipe,
    patches: list[Patch],
    validation: list[Patch],
    parent: Bundle | None,
    bank_file: Path | None,
    records: Path | None = None,
) -> Assembly:
    """Build the network for the training `patches`, with the parent's weights if there is one."""
    organs = sorted({patch.organ for patch in patches})
    bank = _choose_bank(recipe, parent, bank_file, organs)
    has_other_bank = parent is not None and texts_digest(bank) != texts_digest(parent.bank)
    if parent:
        recipe = _without_needless_stages(_inherit(recipe, parent), has_other_bank or bool(records))
    stages = recipe.all_stages()
    _check_stages(recipe, parent)
    _check_left_out(stages, patches, validation)
    keeps_queries = all(stage.trains_only_dense_head for stage in stages)
    if keeps_queries and has_other_bank:
        raise EvsegError(
            "The recipe trains only the dense head, which cannot learn other statements. "
            f"Use {option('recipe', 'finetune')}."
        )
    marks = _training_marks(records, bank, patches, validation, recipe)

    if parent:
        spec, encoder = parent.config.encoder, load_encoder(parent.config)
    else:
        sizes = recipe.architecture
        checkpoint = Checkpoint.find(ENCODERS.get(recipe.encoder, recipe.encoder))
        encoder = load_vision_encoder(
            checkpoint, recipe.window, sizes.encoder_blocks, sizes.encoder_zoom
        )
        spec = _encoder_spec(checkpoint, recipe)
    config = ModelConfig(
        architecture=recipe.architecture,
        encoder=spec,
        window=recipe.window,
        stride=recipe.stride,
        mpp=recipe.mpp or statistics.median_low(patch.mpp for patch in patches),
        blending=recipe.blending,
        threshold=recipe.threshold,
        source_organs=tuple(sorted({*organs, *(parent.config.source_organs if parent else ())})),
        parent=parent.name if parent else None,
        grounded=bool(marks.truth or (parent and parent.config.grounded and keeps_queries)),
    )

    inherited = read_weights(parent) if parent else {}
    text, organ_templates = _embed(bank, organs, recipe, spec, parent, inherited)
    torch.manual_seed(recipe.seed)
    if recipe.architecture.lora_rank:
        encoder.add_adapters(recipe.architecture.lora_rank, recipe.architecture.lora_alpha)
    network = Segmenter(encoder, text, recipe.architecture)
    if parent:
        _copy_weights(inherited, network, parent)
    return Assembly(network, config, bank, marks, recipe, organ_templates, parent)


def _choose_bank(
    recipe: Recipe, parent: Bundle | None, bank_file: Path | None, organs: list[str]
) -> Bank:
    """Return the bank of the file, or else of the parent or the recipe, with its templates."""
    if bank_file:
        bank = read_bank(bank_file)
    elif parent:
        bank = parent.bank
    else:
        bank = read_bank(PAPER_BANK) if recipe.bank == "paper" else open_bundle(STARTER).bank
    bank = bank.with_readings({})  # Probes belong to the feature map of one finished model.
    if parent:  # The number of templates is the width of one of the booster's layers.
        return bank.model_copy(update={"templates": parent.bank.templates})
    if bank_file and sorted({template.organ for template in bank.templates}) == organs:
        return bank
    return bank.model_copy(update={"templates": templates_for(organs)})


def _without_needless_stages(recipe: Recipe, has_new_evidence: bool) -> Recipe:
    """Return a copy without the stages that `Stage.if_needed` lets this run skip."""
    has_dense_head = recipe.architecture.dense_share > 0
    is_needed = {
        "all": True,
        "dense": has_dense_head,
        "queries": has_new_evidence or not has_dense_head,
    }
    needed = tuple(s for s in recipe.stages if not s.if_needed or is_needed[s.trains])
    return recipe.model_copy(update={"stages": needed or recipe.stages})


def _copy_weights(inherited: dict[str, torch.Tensor], network: Segmenter, parent: Bundle) -> None:
    tensors = trained_tensors(network)
    stored = {name: v.shape for name, v in inherited.items() if not name.startswith("text.")}
    if stored != {name: tensor.shape for name, tensor in tensors.items()}:
        raise EvsegError(
            f"{parent.folder / WEIGHTS}: does not fit the architecture in config.json. {REMEDY}"
        )
    for name, tensor in tensors.items():
        tensor.data.copy_(inherited[name])


def _check_stages(recipe: Recipe, parent: Bundle | None) -> None:
    """Refuse stages that cannot work in their order, or on this network."""
    first, *later = stages = recipe.all_stages()
    kinds = {stage.trains for stage in stages}
    if not parent and not first.trains_adapters:
        raise EvsegError(f"The recipe refines a trained model. Name one with {_PARENT_OPTION}.")
    if not parent and kinds == {"dense"}:
        raise EvsegError(
            'No stage of the recipe trains the queries. Add one with trains = "queries".'
        )
    if "dense" in kinds and not recipe.architecture.dense_share:
        raise EvsegError(
            "The recipe's stages need a network with a dense head. Set architecture.dense_share "
            f"above 0, or name a model that has one with {_PARENT_OPTION}."
        )
    # The dense head alone learns on what the parent makes of whole windows.
    if any(stage.trains_only_dense_head for stage in later):
        raise EvsegError(
            'A stage with trains = "dense" and data.replay must come first. Correct the recipe.'
        )
    sides = {recipe.window, recipe.crop_side(first)}
    if parent and first.trains_only_dense_head and sides != {parent.config.window}:
        raise EvsegError(
            f"{parent.folder}: its dense head is trained on whole windows of "
            f"{parent.config.window} pixels. Take window and data.crop out of the recipe."
        )


def _check_left_out(stages: list[Stage], patches: list[Patch], validation: list[Patch]) -> None:
    names = {patch.name for patch in patches}
    for left_out in (set(stage.data.leave_out) for stage in stages):
        if unknown := left_out - names - {patch.name for patch in validation}:
            raise EvsegError(
                f"data.leave_out: no patch is named {min(unknown)!r}. "
                f"Name them as {patches[0].name}."
            )
        if names <= left_out:
            raise EvsegError("data.leave_out: leaves no patch to train on. Correct the recipe.")


def _training_marks(
    records: Path | None, bank: Bank, patches: list[Patch], validation: list[Patch], recipe: Recipe
) -> Marks:
    """Read the marks that may ground the model: those of training patches that are not held out."""
    if records is None:
        return Marks({}, np.zeros(len(bank.positive), bool))
    if not any(stage.loss.grounding for stage in recipe.all_stages()):
        raise EvsegError(
            f"{records}: this recipe has no use for marks. Set grounding = true in it."
        )
    marks = read_marks(records, bank, patches + validation).of(patches, held_out=False)
    if not marks.truth:
        raise EvsegError(
            f"{records}: marks no patch that may ground the model. Name patches as "
            f"{patches[0].name}, and mark several cases: a third of them is kept for testing."
        )
    return marks


def _clashes(recipe: Recipe, parent: Bundle) -> list[str]:
    """List the keys with which a recipe asks for another network than the parent's."""
    config, stated = parent.config, recipe.model_fields_set
    wanted, sizes = recipe.architecture, config.architecture
    # The share only mixes two heads, so it is free unless it would add a head or drop one.
    free = {"dense_share"} if wanted.dense_share and sizes.dense_share else set()
    clashes = [
        f"architecture.{key}"
        for key in sorted(wanted.model_fields_set - free)
        if getattr(wanted, key) != getattr(sizes, key)
    ]
    for key, own in (("encoder", config.encoder.vision), ("text_encoder", config.encoder.text)):
        if key in stated and _encoder_source(getattr(recipe, key)) != _encoder_source(own):
            clashes.append(key)
    return clashes


def _inherit(recipe: Recipe, parent: Bundle) -> Recipe:
    """Complete a recipe with the parent's settings, or refuse it if it asks for another network."""
    config, stated = parent.config, recipe.model_fields_set
    if clashes := _clashes(recipe, parent):
        raise EvsegError(
            f"{parent.folder}: differs from the recipe in {', '.join(clashes)}, and a model keeps "
            f"its parent's network. Use the recipe finetune with no {option('encoder')}, or train "
            f"a new model, without {_PARENT_OPTION}."
        )
    settings = {
        key: getattr(config, key)
        for key in ("window", "stride", "mpp", "blending", "threshold")
        if key not in stated
    }
    share = recipe.architecture.dense_share or config.architecture.dense_share
    sizes = config.architecture.model_copy(update={"dense_share": share})
    settings |= {"architecture": sizes, "encoder": config.encoder.vision}
    return Recipe.parse(dict(recipe) | settings, parent.folder, "Set both window and stride.")


def _encoder_source(name: str) -> str:
    source = ENCODERS.get(name, name)
    return str(Path(source).resolve()) if Path(source).is_dir() else source


def _encoder_spec(checkpoint: Checkpoint, recipe: Recipe) -> EncoderSpec:
    own_text = checkpoint.source if has_text_tower(checkpoint) else SENTENCE_ENCODER
    text = _encoder_source(recipe.text_encoder) if recipe.text_encoder else own_text
    return EncoderSpec(
        vision=checkpoint.source,
        revision=checkpoint.revision,
        sha256=checkpoint.sha256(),
        text=text,
        text_revision=Checkpoint.find(text).revision,
    )


def _embed(
    bank: Bank,
    organs: list[str],
    recipe: Recipe,
    spec: EncoderSpec,
    parent: Bundle | None,
    inherited: dict[str, torch.Tensor],
) -> tuple[TextEmbeddings, torch.Tensor]:
    """Embed the bank, and the style branch's templates as (organs, 2, phrasings, text width).

    Texts that the parent knows keep its embeddings, so they need no text encoder.
    """
    known: dict[str, torch.Tensor] = {}
    for kind in TextEmbeddings._fields if parent else ():
        texts = [entry.text for entry in getattr(parent and parent.bank, kind)]
        known |= dict(zip(texts, inherited[f"text.{kind}"], strict=True))
    groups = [[entry.text for entry in getattr(bank, kind)] for kind in TextEmbeddings._fields]
    has_style = any(stage.loss.style for stage in recipe.all_stages())
    style = [template.text for template in templates_for(organs)] if has_style else []
    if new := sorted({text for group in (*groups, style) for text in group} - known.keys()):
        tokenizer = Path(recipe.tokenizer) if recipe.tokenizer else None
        known |= dict(zip(new, embed_texts(spec.pinned_text, new, tokenizer), strict=True))
    text = TextEmbeddings(*(torch.stack([known[text] for text in group]) for group in groups))
    if not style:
        return text, torch.empty(0)
    return text, torch.stack([known[t] for t in style]).unflatten(0, (len(organs), 2, -1))
