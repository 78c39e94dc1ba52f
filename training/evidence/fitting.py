"""Fitting each statement's linear probe, and calibrating it on cases that the fit did not see.

A probe reads a finished model's feature map, and the bank stores it as a `Reading`.
"""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special, stats

from src_models.evseg.evidence.bank import LEAST_CASES, Bank, Reading
from src_models.evseg.evidence.readings import Reader
from src_models.evseg.inference.model import Model
from src_models.support.progress import Progress, Report
from src_models.windows import Floats
from training.data.patch import Patch
from training.evidence.claims import FALSE, TRUE, UNSURE, read_claims
from training.evidence.examples import Example, ExampleMaker, sources_of

VIEWS, VIEWS_OF_THE_RARE = 3, 8
"""How often each source is looked at. All views but the first get another lab's stain."""
_RARE = 16  # sources that a statement is true of
FOLDS = 4
WANTED_RELIABILITY = 0.85
"""A statement's cut is the lowest at which it is true so often on held-out cases."""
_CUTS = np.arange(50, 96, 5) / 100
_SHRINKAGE = 0.3  # as so many examples' worth of loss for a squared weight
_SAME_MEANING = 0.75  # the share of two statements' examples that they have in common
_LEAST_EXAMPLES = 8
_MOST_VIEWS = 3  # More views of an area teach more, but are no more proof.


def learn_probes(
    model: Model, patches: list[Patch], records: Path, report: Report
) -> dict[str, Reading]:
    """Learn each statement's probe from the marks of `patches`. The mask is not touched."""
    sources = sources_of(read_claims(records, model.bank), patches)
    maker, rng = ExampleMaker(model), np.random.default_rng(0)
    examples: list[Example] = []
    true = np.array([source.claims[0].truth == TRUE for source in sources])
    for done, source in enumerate(sources):
        report(Progress("Learning where the statements fit", done / len(sources)))
        is_rare = (true.sum(0)[true[done]] < _RARE).any()
        for view in range(VIEWS_OF_THE_RARE if is_rare else VIEWS):
            examples += maker.examples(source, rng, restained=view > 0)
        examples += maker.spoilt(source, done, rng)
    return _fit_probes(examples, model.bank) if examples else {}


class _Table:
    """The cells of all examples, weighted so that each marked area counts alike."""

    def __init__(self, examples: list[Example]) -> None:
        self.cells = np.concatenate([example.cells for example in examples])
        self.truth = np.array([example.truth for example in examples])
        counts = np.array([len(example.cells) for example in examples])
        self.owners = np.repeat(np.arange(len(examples)), counts)
        self.means = sparse.csr_array((1 / counts[self.owners], (self.owners, range(counts.sum()))))
        areas = [(example.patch.name, (example.truth == TRUE).tobytes()) for example in examples]
        views = Counter(areas)
        self.counts_for = np.array([min(1, _MOST_VIEWS / views[area]) for area in areas])
        self.weights = (self.counts_for / counts)[self.owners].astype(np.float32)
        cases = [f"{example.patch.source}/{example.patch.unit}" for example in examples]
        self.cases = np.unique(cases, return_inverse=True)[1]

    def regress(self, inputs: Floats, rows: NDArray[np.bool_], columns: slice) -> Floats:
        """Fit a logistic regression of statements on cells. The last row is the bias."""
        truth = self.truth[self.owners[rows], columns]
        weights = torch.from_numpy((truth != UNSURE) * self.weights[rows, None])
        values, wanted = torch.from_numpy(inputs[rows]), torch.from_numpy(truth == TRUE).float()
        centre = values.mean(0)
        values = values - centre
        slopes = torch.zeros(values.shape[1], wanted.shape[1], requires_grad=True)
        bias = ((weights * wanted).sum(0) + 1).div(weights.sum(0) + 2).logit().requires_grad_()
        search = torch.optim.LBFGS([slopes, bias], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            search.zero_grad()
            logits = values @ slopes + bias
            total = F.binary_cross_entropy_with_logits(logits, wanted, weights, reduction="sum")
            total = total + _SHRINKAGE / 2 * slopes.square().sum()
            torch.autograd.backward(total)
            return total.detach()

        search.step(loss)  # type: ignore[no-untyped-call]
        return torch.vstack([slopes, bias - centre @ slopes]).detach().numpy()


def _fit_probes(examples: list[Example], bank: Bank) -> dict[str, Reading]:
    """Fit a probe for each statement that is true of some examples and false of others."""
    table, everything = _Table(examples), slice(None)
    folds, all_rows = table.cases[table.owners] % FOLDS, np.ones(len(table.cells), bool)
    held_out = np.zeros((len(table.cells), len(bank.statements)), np.float32)
    if table.cases.max() < FOLDS:
        return {}
    for fold in range(FOLDS):
        weights = table.regress(table.cells, folds != fold, everything)
        held_out[folds == fold] = table.cells[folds == fold] @ weights[:-1] + weights[-1]
    final, meanings = table.regress(table.cells, all_rows, everything), _meanings(table, bank)

    readings, least_shares = {}, Reader(bank).least_shares
    for at, statement in enumerate(bank.statements):
        truth = table.truth[:, at]
        if min((truth == TRUE).sum(), (truth == FALSE).sum()) < _LEAST_EXAMPLES:
            continue
        # Platt's scaling: on unseen cases, the logits are too sure of themselves.
        slope, offset = table.regress(held_out[:, at, None], all_rows, slice(at, at + 1))[:, 0]
        slope = max(0, slope)
        confidence = special.expit(slope * held_out[:, at] + offset)
        weights = slope * final[:, at]
        weights[-1] += offset
        cut, reliability = _cut(table, confidence, truth, least_shares[at])
        is_known = truth != UNSURE
        readings[statement.text] = Reading(
            packed_weights=Reading.pack(weights),
            cut=cut,
            reliability=reliability,
            auroc=round(auroc((table.means @ confidence)[is_known], truth[is_known]) or 0, 3),
            cases=len(set(table.cases[truth == TRUE])),
            meaning=meanings[at],
        )
    return readings


def _cut(
    table: _Table, confidence: Floats, truth: NDArray[np.int8], least_share: float
) -> tuple[float | None, float | None]:
    """Return the lowest reliable cut and its reliability, or None and the best that was reached."""
    tried = []
    for cut in _CUTS.tolist():
        is_shown = (table.means @ (confidence >= cut) >= least_share) & (truth != UNSURE)
        is_right = is_shown & (truth == TRUE)
        if len(set(table.cases[is_right])) >= LEAST_CASES:
            right, shown = table.counts_for @ is_right, table.counts_for @ is_shown
            tried.append(round(float(right / shown), 3))
            # One more miss is counted, so that a few lucky examples are not enough.
            if right / (shown + 1) >= WANTED_RELIABILITY:
                return cut, tried[-1]
    return None, max(tried, default=None)


def _meanings(table: _Table, bank: Bank) -> list[int]:
    """For each statement, find the first that is true of much the same examples."""
    true, false = ((table.truth == value).astype(np.float32) for value in (TRUE, FALSE))
    both, apart = true.T @ true, true.T @ false
    is_same = (both > _SAME_MEANING * (both + apart + apart.T)) & (both >= _LEAST_EXAMPLES)
    # A mimic is never a rewording of a tumor's statement.
    sides = np.arange(len(both)) < len(bank.positive)
    is_same &= sides[:, None] == sides
    meanings: list[int] = []
    for at, row in enumerate(is_same):
        meanings.append(next((meanings[other] for other in range(at) if row[other]), at))
    return meanings


def auroc(scores: ArrayLike, is_true: ArrayLike) -> float | None:
    """Return the chance that a true case outscores a false one. Ties count half."""
    truth = np.asarray(is_true, bool)
    true, false = int(truth.sum()), int((~truth).sum())
    if not true or not false:
        return None
    return float((stats.rankdata(scores)[truth].sum() - true * (true + 1) / 2) / (true * false))
