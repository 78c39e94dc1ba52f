"""A model that keeps another model's mask, and gives an encoder's features beside it."""

from dataclasses import replace

import torch

from src_models.adapters.checked import CheckedModel
from src_models.evseg.evidence.scoring import Scorer
from src_models.evseg.inference.devices import choose_devices, note_on
from src_models.features.encoders import Encoder
from src_models.features.network import TokenNetwork, choose_precision, tiles_at_once
from src_models.features.projection import fit_projection, project
from src_models.spec import ModelSpec, Prediction, SegmentationModel, tumor_probability
from src_models.windows import Floats, Pixels, upsample


class WithFeatures(CheckedModel):
    """A loaded segmenter with an encoder. `spec` is that of `Encoder.added_to`.

    The segmenter's probabilities, familiarity and queries are passed on as they are. The probes of
    its statements are dropped, since they were fitted to its own features.
    """

    def __init__(
        self,
        segmenter: SegmentationModel,
        spec: ModelSpec,
        encoder: Encoder,
        device: str | None,
        precision: str,
        scorer: Scorer | None,
    ) -> None:
        super().__init__(segmenter, spec)
        place, self._tiling = choose_devices(device)[0], encoder.tiling(spec)
        self.device_type, self.device_note = place.type, self.device_note or note_on(device)
        self.precision, self.asked_precision = choose_precision(precision, place), precision
        self.batch_size = max(1, tiles_at_once(self._tiling.side, place) // self._tiling.across**2)
        self.scorer = scorer and replace(scorer, bank=scorer.bank.with_readings({}))
        self._tokens_of = TokenNetwork(encoder, place, self.precision)
        self._projection = fit_projection(encoder, self._tokens_of)

    def predict(self, windows: Pixels) -> Floats:
        """The segmenter's tumor probability of each pixel. The encoder is not run for this."""
        prediction = self._thread.submit(self.model.segment, windows).result()
        return upsample(tumor_probability(self.spec, prediction), self.window)

    def _run(self, reads: list[Pixels]) -> Prediction:
        assert self.spec.features
        (windows, detail), (across, side) = reads, self._tiling
        tiles = torch.tensor(detail).view(-1, across, side, across, side, 3).transpose(2, 3)
        tokens = self._tokens_of(tiles.flatten(0, 2)).unflatten(0, (-1, across, across))
        joined = tokens.transpose(2, 3).flatten(1, 2).flatten(2, 3)  # (windows, y, x, width)
        features = project(joined, self._projection, self.spec.features.side)
        return replace(self.model.segment(windows), features=features.numpy())
