"""Giving a finished model's statements their readings on its feature map."""

from pathlib import Path

import numpy as np

from src_models.evidence.bank import Reading
from src_models.inference.model import Model
from src_models.support.progress import Progress, Report
from training.data.patch import Patch
from training.evidence.claims import TRUE, read_claims
from training.evidence.examples import Example, ExampleMaker, sources_of
from training.evidence.fitting import fit_readings

VIEWS, VIEWS_OF_THE_RARE = 3, 8
"""How often each source is looked at. All views but the first get another lab's stain."""
_RARE = 16  # sources that a statement is true of


def learn_readings(
    model: Model, patches: list[Patch], records: Path, report: Report
) -> dict[str, Reading]:
    """Learn from the marks of `patches` how to read each statement. The mask is not touched."""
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
    return fit_readings(examples, model.bank) if examples else {}
