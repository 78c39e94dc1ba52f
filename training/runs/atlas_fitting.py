"""Fitting a finished model's atlas: its feature map's projection, and what is familiar to it.

The projection is a PCA of the encoder's tokens. Familiarity is an outlier test on three distances
from the training windows: of look, of hue and of zoom.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from src_models.errors import EvsegError
from src_models.evseg.atlas import (
    Atlas,
    WindowSummary,
    stain_hues,
    summarise_windows,
    tissue_cells,
    unexplained,
)
from src_models.evseg.bundle import ATLAS, CONFIG, Bundle, open_bundle
from src_models.evseg.inference.lean import FusedEncoder
from src_models.evseg.network.dense import joined_tokens
from src_models.evseg.weights import load_network, read_atlas, write_tensors
from src_models.outputs import FEATURE_CELL_MICRONS, FEATURE_WIDTH, ZOOM_TOLERANCE
from training.data.augmentation import colours_of, degrade, restain, white_balanced
from training.data.crops import cut_out
from training.data.patch import Patch
from training.data.sampling import patch_chances
from training.recipe import Augmentation, Sampling

FAMILIAR_SHARE = 0.98
"""Each cut is set so that this share of the windows of held-out cases lies within it."""
FOLDS = 5
LOOK_AXES, ADDED_AXES = 96, 8
MOST_KNOWN, MOST_ADDED = 800, 48
"""The most windows that stand for the training data, of a new model and of a fine-tuned one."""
_LEAST_WINDOWS = 32
_LEAST_CUTS = 1e-3, 0.1, ZOOM_TOLERANCE
_WIDEST_ZOOM = 2.5  # as a power of 2
_TOKENS_A_WINDOW = 24
_FIRST_FEATURE_SPREAD = 1.3
_EVENLY = Sampling(organ_balance=0.8, tissue_balance=0.7)
_MILD_FAULTS = Augmentation(photometric=0, blur=0.2, compression=0.2)


class WindowSample(NamedTuple):
    """What the encoder made of a random sample of windows."""

    summary: WindowSummary
    tokens: Tensor  # some of each window's, all in one list
    zooms: Tensor  # as powers of 2
    cases: Tensor  # a number for each window's case
    is_restained: Tensor

    def where(self, chosen: Tensor) -> "WindowSample":
        """Keep only the chosen windows. The list of tokens stays whole."""
        summary = WindowSummary(*(part[chosen] for part in self.summary))
        return WindowSample(
            summary, self.tokens, self.zooms[chosen], self.cases[chosen], self.is_restained[chosen]
        )


def add_atlas(
    folder: Path,
    training: list[Patch],
    validation: list[Patch],
    parent: Bundle | None,
    device: str,
    kept_encoder: FusedEncoder | None = None,
) -> None:
    """Fit an atlas to the bundle in `folder`. What was familiar to the `parent` stays so.

    `kept_encoder` is the parent's, if training left it alone. Then the feature map stays the same.
    """
    bundle = open_bundle(folder)
    sampler = WindowSampler(bundle, device, encoder=kept_encoder)
    count = min(max(_LEAST_WINDOWS, len(training)), MOST_ADDED if parent else MOST_KNOWN)
    if parent is None:
        known = sampler.sample(training, count)
        tensors = _projection(known.tokens)
        zoomed = sampler.sample(training, count, seed=1, is_zoomed=True)
        tensors |= _familiarity(known, zoomed)
        if not validation:
            tensors["cuts"] = _cuts(cross_validated_distances(known, zoomed), training)
    elif kept_encoder and (older := read_atlas(parent)):
        is_judging = "cuts" in older
        tensors = _widened(older, sampler.sample(training, count).summary) if is_judging else older
    elif older := read_atlas(parent):
        before = WindowSampler(parent, device, like=bundle).sample(training, count)
        tensors = _inherited(older, before, sampler.sample(training, count))
    else:  # What such a parent knew is not on record.
        tensors = _projection(sampler.sample(training, count).tokens)
    if "cuts" in tensors and validation:
        held_out = sampler.sample(validation, count // 2, seed=2, restained=0).summary
        distances = Atlas(tensors, 0).distances(held_out)[0]
        if parent:  # Its few validation cases may widen the parent's cuts, but not narrow them.
            tensors["cuts"] = distances.quantile(FAMILIAR_SHARE, dim=0).maximum(tensors["cuts"])
        else:
            tensors["cuts"] = _cuts(distances, validation)
    write_tensors({name: value.half() for name, value in tensors.items()}, folder / ATLAS)
    config = bundle.config
    finest = config.window // sampler.encoder.patch
    side = min(finest, round(config.window * config.mpp / FEATURE_CELL_MICRONS))
    changes = {"feature_side": max(1, side), "knows_familiarity": "cuts" in tensors}
    config.model_copy(update=changes).write(folder / CONFIG)


def token_distribution(bundle: Bundle) -> tuple[Tensor, Tensor]:
    """Return the mean of a model's training tokens, and their principal axes.

    Each axis is as long as its standard deviation. This undoes the scaling of `_projection`.
    """
    if (tensors := read_atlas(bundle)) is None:
        raise EvsegError(
            f"{bundle.folder}: has no feature map, so what it knew cannot be rehearsed. "
            "Set loss.rehearsal = 0 in the recipe."
        )
    scales = tensors["projection"].norm(dim=0)
    spreads = torch.where(scales > 0, _FIRST_FEATURE_SPREAD * scales[0] / scales, 0)
    return tensors["centre"], spreads[:, None] * torch.linalg.pinv(tensors["projection"])


class WindowSampler:
    """Runs a bundle's encoder on windows of patches, at the size and resolution of `like`."""

    def __init__(
        self,
        bundle: Bundle,
        device: str,
        like: Bundle | None = None,
        encoder: FusedEncoder | None = None,
    ) -> None:
        self.config, self.device = (like or bundle).config, device
        fused = encoder or FusedEncoder.of(load_network(bundle).encoder, self.config.window)
        self.encoder = fused.to(device)

    @torch.no_grad()
    def sample(
        self,
        patches: list[Patch],
        count: int,
        *,
        seed: int = 0,
        is_zoomed: bool = False,
        restained: float = 0.4,
    ) -> WindowSample:
        """Encode `count` random windows, of which the share `restained` gets another lab's stain.

        The same arguments give the same windows.
        """
        rng = np.random.default_rng(seed)
        draws = rng.multinomial(count, patch_chances(patches, _EVENLY))
        summaries, tokens, zooms, is_restained = [], [], [], []
        cases = np.unique([patch.unit for patch in patches], return_inverse=True)[1].repeat(draws)
        for patch, times in zip(patches, draws, strict=True):
            picture, labels = patch.read() if times else (None, None)
            for _ in range(times):
                zoom = rng.uniform(-1, 1) * (_WIDEST_ZOOM if is_zoomed else 0.2)
                image, factor = np.asarray(picture), patch.mpp / self.config.mpp * 2**zoom
                assert labels is not None
                window = cut_out(image, labels, self.config.window, 0, rng, factor)[0]
                hues = stain_hues(torch.tensor(window[None]))  # Made-up hues are not known ones.
                is_restained.append(rng.random() < restained)
                if is_restained[-1]:
                    window = restain(white_balanced(window, colours_of(image)), rng)
                    window = degrade(window, _MILD_FAULTS, rng)
                pixels = torch.tensor(window[None], device=self.device)
                joined = joined_tokens(self.encoder(pixels))
                summaries.append(summarise_windows(joined, pixels)._replace(hues=hues))
                cells = tissue_cells(pixels, joined.shape[1]).flatten().cpu().numpy() + 0.1
                places = rng.choice(len(cells), _TOKENS_A_WINDOW, p=cells / cells.sum())
                tokens.append(joined.flatten(0, 2)[places])
                zooms.append(zoom)
        summary = WindowSummary(*(torch.cat(part).cpu() for part in zip(*summaries, strict=True)))
        sample = WindowSample(
            summary,
            torch.cat(tokens).cpu(),
            torch.tensor(zooms).float(),
            torch.from_numpy(cases),
            torch.tensor(is_restained),
        )
        return sample.where(summary.is_tissue | ~summary.is_tissue.any())


def _projection(tokens: Tensor) -> dict[str, Tensor]:
    """Fit the feature map: principal components, each over its variance's fourth root."""
    axes, spreads = _principal_axes(tokens, FEATURE_WIDTH)
    scales = _FIRST_FEATURE_SPREAD / (spreads * spreads[0]).sqrt()
    return {"centre": tokens.mean(0), "projection": axes * scales}


def _familiarity(known: WindowSample, zoomed: WindowSample) -> dict[str, Tensor]:
    """Fit the tensors that describe the training windows. The cuts are set later."""
    means = known.summary.tokens
    weights, bias = _ridge(
        torch.cat([means, zoomed.summary.tokens]), torch.cat([known.zooms, zoomed.zooms])[:, None]
    )
    return {
        "usual_look": means.mean(0),
        "look_axes": _main_directions(means - means.mean(0), LOOK_AXES),
        "to_zoom": torch.cat([weights[:, 0], bias]),
        "known_hues": known.summary.hues,
        "cuts": torch.ones(3),
    }


def _inherited(
    older: dict[str, Tensor], before: WindowSample, after: WindowSample
) -> dict[str, Tensor]:
    """Return the parent's atlas, with the new training windows added.

    Training has moved the encoder's tokens from `before` to `after`. The linear maps are
    corrected to give what they gave for the parent, and the move itself counts as familiar.
    """
    tensors, moves = dict(older), after.tokens - before.tokens
    tensors["centre"] = older["centre"] + moves.mean(0)
    tensors["projection"] = (
        older["projection"] - _ridge(after.tokens, moves @ older["projection"])[0]
    )
    if "cuts" in older:
        weights, bias = _ridge(after.tokens, moves @ older["to_zoom"][:-1, None])
        tensors["to_zoom"] = older["to_zoom"] - torch.cat([weights[:, 0], bias])
        tensors = _widened(tensors, after.summary, after.summary.tokens - before.summary.tokens)
    return tensors


def _widened(older: dict[str, Tensor], known: WindowSummary, *moves: Tensor) -> dict[str, Tensor]:
    """Return an atlas to which the `known` windows and the directions of `moves` are familiar."""
    axes = older["look_axes"]
    for new in (*moves, known.tokens - older["usual_look"]):
        room = max(0, len(axes) // 4 - axes.shape[1])
        added = _main_directions(unexplained(new, axes), min(room, ADDED_AXES))
        axes = torch.cat([axes, added], dim=1)
    hues = torch.cat([older["known_hues"], known.hues])
    return older | {"look_axes": torch.linalg.qr(axes).Q, "known_hues": hues}


def _main_directions(values: Tensor, most: int) -> Tensor:
    """Return the axes along which `values` are largest, as (width, axes).

    There are far fewer axes than values, so that they also hold for unseen values.
    """
    count = min(most, max(1, min(values.shape) // 5))
    return torch.linalg.svd(values, full_matrices=False).Vh[:count].T


def cross_validated_distances(known: WindowSample, zoomed: WindowSample) -> Tensor:
    """Return the distances of training windows from a description fitted without their cases.

    A description fits the cases that it was made from better than any other, so their distances
    from it would give cuts that are too tight. A single case is divided by its windows.
    """
    cases, order = known.cases.unique(return_inverse=True)
    folds = (order if len(cases) > 1 else torch.arange(len(order))) % FOLDS
    is_tested = ~known.is_restained | known.is_restained.all()
    distances = []
    for fold in folds[is_tested].unique():
        is_held = folds == fold
        others = known.where(~is_held | is_held.all())
        tensors = _familiarity(others, zoomed.where(torch.isin(zoomed.cases, others.cases)))
        distances.append(Atlas(tensors, 0).distances(known.where(is_held & is_tested).summary)[0])
    return torch.cat(distances)


def _cuts(distances: Tensor, patches: list[Patch]) -> Tensor:
    """Return a new model's cuts, given the `distances` of held-out windows of `patches`."""
    # A few cases do not show how far the next one may lie.
    allowance = 1 + 2 / len({patch.unit for patch in patches})
    cuts = allowance * distances.quantile(FAMILIAR_SHARE, dim=0)
    return cuts.maximum(torch.tensor(_LEAST_CUTS))


def _principal_axes(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return (width, count) axes and their standard deviations. Axes past the width are 0."""
    centred = values - values.mean(0)
    variances, axes = torch.linalg.eigh((centred.T @ centred / len(values)).double())
    missing = max(0, count - len(variances))
    spreads = variances.flip(0)[:count].clamp(min=1e-4 * float(variances[-1]) + 1e-9).sqrt()
    axes = torch.cat([axes.flip(1)[:, :count], axes.new_zeros(len(axes), missing)], dim=1)
    return axes.float(), torch.cat([spreads, spreads[:1].expand(missing)]).float()


def _ridge(inputs: Tensor, targets: Tensor, strength: float = 0.05) -> tuple[Tensor, Tensor]:
    """Fit the weights and bias of a ridge regression from `inputs` to `targets`."""
    centred = (inputs - inputs.mean(0)).double()
    covariance = centred.T @ centred
    covariance.diagonal().add_(strength * covariance.diagonal().mean() + 1e-6)
    weights = torch.linalg.solve(covariance, centred.T @ targets.double()).float()
    return weights, targets.mean(0) - inputs.mean(0) @ weights
