"""The whole network, at any size."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import BACKGROUND, NO_OBJECT, TUMOR, Architecture
from src_models.encoders.vision import VisionEncoder
from src_models.network.decoder import MaskedDecoder, Prediction
from src_models.network.evidence import EvidenceRecalibration, SemanticQueryBooster, bank_score
from src_models.network.pixel_decoder import PixelDecoder

Restyle = Callable[[list[Tensor]], list[Tensor]]


class TextEmbeddings(NamedTuple):
    """Unit vectors, in the order of the bank."""

    templates: Tensor  # Eq. 6
    positive: Tensor
    negative: Tensor


class Seen(NamedTuple):
    """What the queries get to know of an image."""

    last: Tensor  # the encoder's last level, never restyled
    mask_features: Tensor
    maps: list[Tensor]


class Output(NamedTuple):
    predictions: list[Prediction]  # the last is the final one
    vectors: Tensor  # Eq. 15: (batch, queries, text width)
    attention: Tensor | None  # Eq. 11: (batch, queries, positive statements)
    mask_features: Tensor  # (batch, width, y / 4, x / 4)


class Head(nn.Module):
    """Everything that is trained, apart from the adapters."""

    def __init__(self, encoder_width: int, text: TextEmbeddings, sizes: Architecture) -> None:
        super().__init__()
        templates, text_width = text.templates.shape
        self.pixel_decoder = PixelDecoder(encoder_width, sizes)
        self.queries = nn.Parameter(torch.randn(sizes.queries, sizes.width))
        self.booster = (
            SemanticQueryBooster(encoder_width, text_width, templates, sizes)
            if sizes.booster
            else None
        )
        self.recalibration = (
            EvidenceRecalibration(text_width, sizes) if sizes.recalibration else None
        )
        self.decoder = MaskedDecoder(sizes)
        self.to_text = nn.Linear(sizes.width, text_width, bias=False)


class Segmenter(nn.Module):
    templates: Tensor
    positive: Tensor
    negative: Tensor

    def __init__(self, encoder: VisionEncoder, text: TextEmbeddings, sizes: Architecture) -> None:
        super().__init__()
        self.sizes = sizes
        self.encoder = encoder
        self.head = Head(encoder.width, text, sizes)
        for name, embeddings in text._asdict().items():
            self.register_buffer(name, embeddings.float(), persistent=False)

    def forward(self, images: Tensor, restyle: Restyle | None = None) -> Output:
        """Segment uint8 (batch, y, x, 3). `restyle` is training's feature perturbation, Eq. 22."""
        return self.decode(self.see(images, restyle))

    def see(self, images: Tensor, restyle: Restyle | None = None) -> Seen:
        features = self.encoder(images)
        restyled = restyle(features) if restyle else features
        return Seen(features[-1], *self.head.pixel_decoder(restyled, images.shape[1:3]))

    def decode(self, seen: Seen) -> Output:
        head = self.head
        queries = head.queries.expand(len(seen.last), -1, -1)
        attention = None
        if head.booster is not None:
            queries = head.booster(queries, seen.last, self.templates)  # Eqs. 7-10
        if head.recalibration is not None:
            queries, attention = head.recalibration(queries, self.positive)  # Eq. 11
        predictions, decoded = head.decoder(queries, seen.mask_features, seen.maps)  # Eq. 12
        vectors = F.normalize(head.to_text(decoded).float(), dim=-1)  # Eq. 15
        return Output(predictions, vectors, attention, seen.mask_features)

    def bank_scores(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """h+ and h- of Eq. 16."""
        temperature = self.sizes.bank_temperature
        return (
            bank_score(vectors, self.positive, temperature),
            bank_score(vectors, self.negative, temperature),
        )


def tumor_logit(prediction: Prediction) -> Tensor:
    """Its sigmoid is tumor's share of the two class scores: (batch, y / 4, x / 4)."""
    # In log space, since both scores underflow where no query claims a pixel.
    classes = prediction.classes.float().log_softmax(-1)[..., :NO_OBJECT, None, None]
    masks = F.logsigmoid(prediction.masks.float())[:, :, None]
    scores = (classes + masks).logsumexp(1)
    return scores[:, TUMOR] - scores[:, BACKGROUND]
