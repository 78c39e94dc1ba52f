"""Putting together the network that a run starts from: a new one, or a parent model."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from src_models.config import EncoderSpec, ModelConfig
from src_models.errors import EvsegError, option
from src_models.evseg.bundle import FIRST_STARTER, STARTER, Bundle, open_bundle
from src_models.evseg.encoders.checkpoint import Checkpoint
from src_models.evseg.encoders.text import embed_texts, has_text_tower
from src_models.evseg.encoders.vision import load_vision_encoder
from src_models.evseg.evidence.bank import Bank, read_bank, templates_for
from src_models.evseg.network.segmenter import Segmenter, TextEmbeddings
from src_models.evseg.weights import (
    load_encoder,
    load_network,
    read_weights,
    texts_digest,
    trained_tensors,
)
from src_models.support.terminal import say
from training.data.patch import Marks, Patch
from training.evidence.claims import read_marks
from training.losses.evidence import Grounding
from training.losses.objective import DenseObjective, Objective
from training.losses.retention import Retention
from training.recipe import Recipe, Stage
from training.runs.atlas_fitting import remembered_tokens
from training.runs.head_objective import HeadObjective

ENCODERS = {
    "dinov2-small": "facebook/dinov2-small",
    "conch": "MahmoodLab/CONCH",
    "keep": "Astaxanthin/KEEP",
    "phikon": "owkin/phikon",
}
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_PARENT_OPTION = option("parent", flag="--from")
_ADDED_DENSE_SHARE = 0.25  # More would flatten the probabilities where the head changes nothing.


@dataclass(frozen=True)
class Assembly:
    """The network that a run trains, with all that is needed to train it and to store it."""

    network: Segmenter
    config: ModelConfig
    bank: Bank
    marks: Marks
    recipe: Recipe
    """The recipe, completed with the parent's settings if there is a parent."""
    organ_templates: torch.Tensor
    parent_network: Segmenter | None
    parent: Bundle | None = None

    @property
    def keeps_encoder(self) -> bool:
        """Whether the adapters, the queries and the bank stay exactly the parent's."""
        return _tunes_head(self.recipe) and not self.recipe.half_weights

    def objective(self, stage: Stage) -> DenseObjective:
        """The loss of a stage. Only the parts of the network that it trains are left unfrozen."""
        for name, parameter in trained_tensors(self.network).items():
            parameter.requires_grad_(stage.trains in ("all", part_of(name)))
        if stage.trains == "dense":
            assert self.parent is not None
            assert self.parent_network is not None
            assert self.network.head.dense is not None
            for layer in self.network.head.dense.children():  # Not the input's centre and gain
                layer.requires_grad_(True)
            own = self.parent_network.head.dense
            return HeadObjective(self.network, stage.loss, own, remembered_tokens(self.parent))
        if stage.trains == "encoder":
            return DenseObjective(self.network, stage.loss)
        if stage.trains == "queries" and not self.recipe.stages:
            # Such a recipe only refines a parent's evidence.
            self.network.head.pixel_decoder.requires_grad_(False)
        grounding = Grounding(self.bank, self.marks, stage.loss) if stage.loss.grounding else None
        older = self.parent_network if stage.loss.parent_evidence else None
        retention = Retention(older) if older else None
        return Objective(self.network, stage.loss, self.organ_templates, grounding, retention)


def part_of(tensor_name: str) -> str:
    """Whether a trained tensor learns with the `encoder` or with the `queries`."""
    return "encoder" if tensor_name.startswith(("adapters.", "head.dense.")) else "queries"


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
    if parent:
        recipe = _inherit(recipe, parent)
    stages = recipe.all_stages()
    _check_stages(stages, recipe, parent)
    _check_left_out(stages, patches, validation)
    if bank_file:
        bank = read_bank(bank_file)
    else:
        bank = parent.bank if parent else open_bundle(recipe.bank).bank
    bank = bank.with_readings({})  # They belong to the feature map of one finished model.
    if parent:  # The number of templates is the width of one of the booster's layers.
        bank = bank.model_copy(update={"templates": parent.bank.templates})
    elif not bank_file or sorted({template.organ for template in bank.templates}) != organs:
        bank = bank.model_copy(update={"templates": templates_for(organs)})
    if _tunes_head(recipe):
        _check_head_tuning(recipe, parent, bank)
    marks = _training_marks(records, bank, patches, validation, recipe)

    if parent:
        spec, encoder = parent.config.encoder, load_encoder(parent.config)
    else:
        checkpoint = Checkpoint.find(ENCODERS.get(recipe.encoder, recipe.encoder))
        encoder = load_vision_encoder(checkpoint, recipe.window, recipe.architecture.encoder_blocks)
        spec = _encoder_spec(checkpoint, recipe)
    keeps_evidence = _tunes_head(recipe) or all(s.loss.parent_evidence > 0 for s in stages)
    # A new statement was never grounded, whatever the parent's were.
    is_parents_bank = bool(parent and _positive_texts(bank) <= _positive_texts(parent.bank))
    stays_grounded = bool(parent and parent.config.grounded and keeps_evidence and is_parents_bank)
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
        grounded=bool(marks.truth) or stays_grounded,
    )

    inherited = read_weights(parent) if parent else {}
    text, organ_templates = _embed(bank, organs, recipe, spec, parent, inherited)
    torch.manual_seed(recipe.seed)
    if recipe.architecture.lora_rank:
        encoder.add_adapters(recipe.architecture.lora_rank, recipe.architecture.lora_alpha)
    network = Segmenter(encoder, text, recipe.architecture)
    older = None
    if parent:
        older = load_network(parent)  # Refuses weights that do not fit the parent's configuration.
        for name, parameter in trained_tensors(network).items():
            if name in inherited:
                parameter.data.copy_(inherited[name])
            elif name == "head.dense.classify.bias":  # An added head starts by changing nothing.
                parameter.data.zero_()
    return Assembly(network, config, bank, marks, recipe, organ_templates, older, parent)


def _tunes_head(recipe: Recipe) -> bool:
    return any(stage.trains == "dense" for stage in recipe.stages)


def _check_head_tuning(recipe: Recipe, parent: Bundle | None, bank: Bank) -> None:
    """Refuse what would make the parent's cached tokens and logits differ from the new model's."""
    if not parent:
        raise EvsegError(f"The recipe refines a trained model. Name one with {_PARENT_OPTION}.")
    stage, *others = recipe.all_stages()
    if others or not stage.data.replay or stage.data.model_labels:
        raise EvsegError(
            'A stage with trains = "dense" must be the only one, with data.replay and without '
            "data.model_labels. Correct the recipe."
        )
    if {recipe.window, recipe.crop_side(stage)} != {parent.config.window}:
        raise EvsegError(
            f"{parent.folder}: its dense head is trained on whole windows of "
            f"{parent.config.window} pixels. Take window and data.crop out of the recipe."
        )
    if texts_digest(bank) != texts_digest(parent.bank):
        raise EvsegError(
            "The recipe trains only the dense head, which cannot learn other statements. "
            f"Use {option('recipe', 'finetune')}."
        )


def _check_stages(stages: list[Stage], recipe: Recipe, parent: Bundle | None) -> None:
    kinds = {stage.trains for stage in stages}
    if not parent and (stages[0].trains == "queries" or stages[0].data.model_labels):
        raise EvsegError(f"The recipe refines a trained model. Name one with {_PARENT_OPTION}.")
    if not parent and kinds == {"encoder"}:
        raise EvsegError(
            'No stage of the recipe trains the queries. Add one with trains = "queries".'
        )
    needs_dense = "encoder" in kinds or any(stage.data.model_labels for stage in stages)
    if needs_dense and not recipe.architecture.dense_share:
        raise EvsegError(
            "The recipe's stages need a network with a dense head. Set architecture.dense_share "
            f"above 0, or name a model that has one with {_PARENT_OPTION}."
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


def _positive_texts(bank: Bank) -> set[str]:
    return {statement.text for statement in bank.positive}


def _training_marks(
    records: Path | None, bank: Bank, patches: list[Patch], validation: list[Patch], recipe: Recipe
) -> Marks:
    """The marks that may ground the model: those of training patches that are not held out."""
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


def open_parent(model: str | Path, recipe: Recipe) -> Bundle:
    """Open the model to start from.

    `starter` means `starter-1` if the recipe describes that network and not the present one.
    """
    parent = open_bundle(model)
    if model == STARTER and _clashes(recipe, parent):
        first = open_bundle(FIRST_STARTER)
        if not _clashes(recipe, first):
            say(f"The recipe describes the network of {FIRST_STARTER}, so that is the parent.")
            return first
    return parent


def _clashes(recipe: Recipe, parent: Bundle) -> list[str]:
    """The keys with which a recipe asks for another network than the parent's."""
    config, stated = parent.config, recipe.model_fields_set
    clashes = [
        f"architecture.{key}"
        for key in sorted(recipe.architecture.model_fields_set)
        if getattr(recipe.architecture, key) != getattr(config.architecture, key)
        and not (key == "dense_share" and _may_set_dense_share(recipe, parent))
    ]
    for key, own in (("encoder", config.encoder.vision), ("text_encoder", config.encoder.text)):
        if key in stated and _encoder_source(getattr(recipe, key)) != _encoder_source(own):
            clashes.append(key)
    return clashes


def _may_set_dense_share(recipe: Recipe, parent: Bundle) -> bool:
    """The share only mixes two heads, so it is free unless it would add a head or drop one."""
    if parent.config.architecture.dense_share:
        return recipe.architecture.dense_share > 0 and not _tunes_head(recipe)
    return _tunes_head(recipe)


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
    sizes = config.architecture
    if _may_set_dense_share(recipe, parent):
        share = recipe.architecture.dense_share or _ADDED_DENSE_SHARE
        sizes = sizes.model_copy(update={"dense_share": share})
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
