"""Fitting each statement's linear probe, and calibrating it on cases that the fit did not see.

A probe reads a finished model's feature map, and the bank stores it as a `Reading`.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special, stats

from src_models.evseg.evidence.bank import LEAST_CASES, Bank, Reading
from src_models.evseg.evidence.readings import Reader, with_odds
from src_models.evseg.inference.model import Model
from src_models.support.progress import Progress, Report
from src_models.windows import Floats
from training.data.patch import Patch
from training.evidence.claims import FALSE, TRUE, UNSURE, Claim
from training.evidence.examples import Example, ExampleMaker, Source, sources_of

VIEWS, MORE_VIEWS = 2, 4
"""How often a source is looked at, and how often if it shows a rare statement or false tumor.

All views but the first get another lab's stain.
"""
_RARE = 24  # sources that a statement is true of
_SPOILT_VIEWS = 700
FOLDS = 4
WANTED_RELIABILITY, WANTED_OF_A_MIMIC = 0.85, 0.75
"""A statement's cut is the lowest at which it is true so often on held-out cases."""
_MOST_ODDS, _MOST_BOOST, _MOST_UNSEEN_WEIGHT = 10, 4, 20
_MARKS_A_CASE = 16
_UNSEEN_SAY = 4
"""Within tumor, cases that the model never trained on count so many times as much as all others."""
_SAY_OF_BENIGN = 0.5
"""For a sign of tumor their benign patches count less, since most users bring tumors."""
_CUTS = np.arange(50, 96, 5) / 100
_SHRINKAGE = 0.3  # as so many examples' worth of loss for a squared weight
_SAME_MEANING = 0.75  # the share of two statements' examples that they have in common
_LEAST_EXAMPLES = 8
_LEAST_RIGHT = 4  # held-out cases or patches
_MOST_VIEWS = 2  # More views of an area teach more, but are no more proof.


def learn_probes(
    model: Model, claims: list[Claim], training: list[Patch], unseen: list[Patch], report: Report
) -> dict[str, Reading]:
    """Learn each statement's probe from the marks of `training`. The mask is not touched.

    The marks of `unseen` patches, which the model never trained on, only test the probes.
    """
    examples, tests = (
        _examples(model, sources_of(claims, own), report) for own in (training, unseen)
    )
    return fit_probes(examples, model.bank, tests) if examples else {}


def _examples(model: Model, sources: list[Source], report: Report) -> list[Example]:
    maker, rng = ExampleMaker(model), np.random.default_rng(0)
    examples: list[Example] = []
    true = np.array([np.any([c.truth == TRUE for c in source.claims], 0) for source in sources])
    step = max(1, len(sources) // _SPOILT_VIEWS)
    for done, source in enumerate(sources):
        report(Progress("Learning where the statements fit", done / len(sources)))
        is_rare = (true.sum(0)[true[done]] < _RARE).any()
        own: list[Example] = []
        for view in range(MORE_VIEWS):
            own += maker.examples(source, rng, restained=view > 0)
            is_mistaken = any(one.is_called and not source.patch.holds_tumor for one in own)
            if view + 1 >= VIEWS and not (is_rare or is_mistaken):
                break
        examples += own
        if done % step == 0:
            examples += maker.spoilt(source, done // step, rng)
    return examples


class _Table:
    """The cells of all examples, weighted so that each marked area counts alike."""

    def __init__(self, fitted: list[Example], tests: Sequence[Example]) -> None:
        examples = [*fitted, *tests]
        self.is_fitted = np.arange(len(examples)) < len(fitted)
        self.cells = np.concatenate([example.cells for example in examples])
        self.truth = np.array([example.truth for example in examples])
        counts = np.array([len(example.cells) for example in examples])
        self.owners = np.repeat(np.arange(len(examples)), counts)
        self.means = sparse.csr_array((1 / counts[self.owners], (self.owners, range(counts.sum()))))
        areas = [(one.patch.name, (one.truth == TRUE).tobytes(), one.is_called) for one in examples]
        views = Counter(areas)
        shares = np.array([min(1, _MOST_VIEWS / views[area]) for area in areas])
        self.weights = (shares / counts)[self.owners].astype(np.float32)
        cases = [f"{example.patch.source}/{example.patch.unit}" for example in examples]
        self.cases = np.unique(cases, return_inverse=True)[1]
        self.patches = np.unique([name for name, *_ in areas], return_inverse=True)[1]
        # In a trial, the many marks of one slide must not outvote all other cases.
        sizes = np.bincount(self.cases, shares)[self.cases]
        self.in_open = shares / np.sqrt(np.maximum(1, sizes / _MARKS_A_CASE))
        self.in_tumor = self.in_open * [example.is_called for example in examples]
        # A model seldom errs on its training data, but on new slides about half its regions do.
        self.is_false = is_false = np.array([not example.patch.holds_tumor for example in examples])
        boost = self.in_tumor @ ~is_false / max(1, self.in_tumor @ is_false)
        self.in_half_false = self.in_tumor * np.where(is_false, np.clip(boost, 1, _MOST_BOOST), 1)

    def counts_in_tumor(self, is_known: NDArray[np.bool_], is_mimic: bool) -> Floats:
        """How much each example counts in a statement's trial within predicted tumor."""
        seen = is_known * self.is_fitted * (self.in_half_false if is_mimic else self.in_tumor)
        say = 1 if is_mimic else np.where(self.is_false, _SAY_OF_BENIGN, 1)
        unseen = is_known * ~self.is_fitted * self.in_tumor * say
        factor = min(_MOST_UNSEEN_WEIGHT, _UNSEEN_SAY * seen.sum() / max(1, unseen.sum()))
        return np.asarray(seen + max(1, factor) * unseen)

    def folds(self) -> NDArray[np.intp]:
        """Give each example a fold for each statement, as (examples, statements).

        Cases stay whole, and those that a statement is true of are spread evenly. If it has too few
        for that, their patches are spread instead.
        """
        folds = np.tile(self.cases[:, None], self.truth.shape[1])
        for at, truth in enumerate(self.truth.T):
            own = np.unique(self.cases[(truth == TRUE) & self.is_fitted])
            is_own = np.isin(self.cases, own)
            units = self.cases if len(own) >= LEAST_CASES else self.patches
            folds[is_own, at] = np.unique(units[is_own], return_inverse=True)[1]
        return folds % FOLDS

    def regress(self, inputs: Floats, truth: NDArray[np.int8]) -> Floats:
        """Fit a logistic regression of the examples' `truth` on cells. The last row is the bias."""
        truth = np.where(self.is_fitted[:, None], truth, UNSURE)[self.owners]
        weights = torch.from_numpy((truth != UNSURE) * self.weights[:, None])
        values, wanted = torch.from_numpy(inputs), torch.from_numpy(truth == TRUE).float()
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


def fit_probes(
    examples: list[Example], bank: Bank, tests: Sequence[Example] = ()
) -> dict[str, Reading]:
    """Fit a probe for each statement that is true of some examples and false of others."""
    table = _Table(examples, tests)
    if len(set(table.cases[table.is_fitted])) <= FOLDS:
        return {}
    folds, held_out = table.folds(), np.zeros((len(table.cells), len(bank.statements)), np.float32)
    for fold in range(FOLDS):
        weights = table.regress(table.cells, np.where(folds == fold, np.int8(UNSURE), table.truth))
        held_out += (folds == fold)[table.owners] * (table.cells @ weights[:-1] + weights[-1])
    final, meanings = table.regress(table.cells, table.truth), _meanings(table, bank)
    is_test = ~table.is_fitted[table.owners]
    held_out[is_test] = table.cells[is_test] @ final[:-1] + final[-1]

    readings, least_shares = {}, Reader(bank).least_shares
    for at, statement in enumerate(bank.statements):
        truth = table.truth[:, at]
        taught = truth[table.is_fitted]
        if min((taught == TRUE).sum(), (taught == FALSE).sum()) < _LEAST_EXAMPLES:
            continue
        # Platt's scaling: on unseen cases, the logits are too sure of themselves.
        slope, offset = table.regress(held_out[:, at, None], truth[:, None])[:, 0]
        slope = max(0, slope)
        confidence = special.expit(slope * held_out[:, at] + offset)
        weights = slope * final[:, at]
        weights[-1] += offset
        is_known, cases = truth != UNSURE, len(set(table.cases[table.is_fitted][taught == TRUE]))
        units = table.cases if cases >= LEAST_CASES else table.patches
        wanted = WANTED_OF_A_MIMIC if statement.is_mimic else WANTED_RELIABILITY
        trial = _Trial(
            truth == TRUE, ~table.is_fitted, units, table.means, least_shares[at], wanted
        )
        in_tumor = table.counts_in_tumor(is_known, statement.is_mimic)
        odds = trial.odds(confidence, in_tumor)
        cut, reliability = trial.cut(confidence, is_known * table.is_fitted * table.in_open)
        tumor_cut, tumor_reliability = trial.cut(with_odds(confidence, odds), in_tumor)
        readings[statement.text] = Reading(
            packed_weights=Reading.pack(weights),
            cut=cut,
            reliability=reliability,
            tumor_cut=tumor_cut,
            tumor_reliability=tumor_reliability,
            tumor_odds=odds,
            auroc=round(auroc((table.means @ confidence)[is_known], truth[is_known]) or 0, 3),
            cases=cases,
            meaning=meanings[at],
        )
    return readings


class _Trial(NamedTuple):
    """One statement's held-out examples. How much each `counts` decides the setting."""

    is_true: NDArray[np.bool_]
    is_unseen: NDArray[np.bool_]
    """Whether the model itself never trained on its case. A cut must hold on those alone too."""
    units: NDArray[np.intp]
    """What was held out whole: cases, or else patches."""
    means: sparse.csr_array
    least_share: float
    wanted: float

    def odds(self, confidence: Floats, counts: Floats) -> float:
        """Return the factor on the odds that makes the confidence right on average."""
        factors = np.geomspace(1 / _MOST_ODDS, _MOST_ODDS, 41).tolist()
        weights, true = counts @ self.means, counts @ self.is_true
        return round(min(factors, key=lambda f: abs(weights @ with_odds(confidence, f) - true)), 3)

    def cut(self, confidence: Floats, counts: Floats) -> tuple[float | None, float | None]:
        """Return the lowest reliable cut and its reliability, or None and the best one reached."""
        tried = []
        for cut in _CUTS.tolist():
            is_shown = (self.means @ (confidence >= cut) >= self.least_share) & (counts > 0)
            if len(set(self.units[is_shown & self.is_true])) >= _LEAST_RIGHT:
                reliability = counts @ (is_shown & self.is_true) / (counts @ is_shown)
                unseen = counts * is_shown * self.is_unseen
                if np.count_nonzero(unseen) >= _LEAST_EXAMPLES:
                    reliability = min(reliability, unseen @ self.is_true / unseen.sum())
                tried.append(round(float(reliability), 3))
                # One more miss is counted, so that a few lucky examples are not enough.
                if reliability / (1 + 1 / is_shown.sum()) >= self.wanted:
                    return cut, tried[-1]
        return None, max(tried, default=None)


def _meanings(table: _Table, bank: Bank) -> list[int]:
    """For each statement, find the first that is true of much the same examples."""
    true = (table.truth == TRUE).astype(np.float32)
    both, apart = true.T @ true, true.T @ (1 - true)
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
