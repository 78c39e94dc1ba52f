"""The whole network and its one forward pass, which training and inference share."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import BACKGROUND, NO_OBJECT, TUMOR, Architecture
from src_models.evseg.encoders.vision import VisionEncoder
from src_models.evseg.network.decoder import MaskedDecoder, Prediction
from src_models.evseg.network.dense import DenseHead, joined_tokens
from src_models.evseg.network.evidence import (
    EvidenceRecalibration,
    SemanticQueryBooster,
    bank_score,
)
from src_models.evseg.network.pixel_decoder import STRIDES, PixelDecoder

Restyle = Callable[[list[Tensor]], list[Tensor]]

_MOST_QUERY_LOGIT = 4


class TextEmbeddings(NamedTuple):
    """The bank's texts as unit vectors, in the bank's order."""

    templates: Tensor  # Eq. 6
    positive: Tensor
    negative: Tensor


class NetworkOutput(NamedTuple):
    """All that one forward pass gives."""

    predictions: list[Prediction]  # before the first decoder layer, and after each
    vectors: Tensor  # Eq. 15: (batch, queries, text width)
    attention: Tensor | None  # Eq. 11: (batch, queries, positive statements)
    mask_features: Tensor  # (batch, width, y / 4, x / 4)
    dense: Tensor | None  # the dense head's logits (batch, y / 4, x / 4)
    tokens: Tensor | None  # `joined_tokens`, if there is a dense head or `always_gives_tokens`

    @property
    def prediction(self) -> Prediction:
        """The last decoder layer's prediction, which is the network's answer."""
        return self.predictions[-1]


class Head(nn.Module):
    """Everything that is trained, apart from the adapters."""

    def __init__(self, encoder_width: int, text: TextEmbeddings, sizes: Architecture) -> None:
        super().__init__()
        templates, text_width = text.templates.shape
        self.dense = DenseHead(len(STRIDES) * encoder_width) if sizes.dense_share else None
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
    """The vision encoder, the head, and the embeddings of the bank's texts."""

    templates: Tensor
    positive: Tensor
    negative: Tensor
    always_gives_tokens = False

    def __init__(self, encoder: VisionEncoder, text: TextEmbeddings, sizes: Architecture) -> None:
        super().__init__()
        self.sizes = sizes
        self.encoder = encoder
        self.head = Head(encoder.width, text, sizes)
        for name, embeddings in text._asdict().items():
            self.register_buffer(name, embeddings.float(), persistent=False)

    def forward(self, images: Tensor, restyle: Restyle | None = None) -> NetworkOutput:
        """Segment uint8 (batch, y, x, 3). `restyle` is training's feature perturbation, Eq. 22."""
        return self.decode(self.encoder(images), (images.shape[1], images.shape[2]), restyle)

    def decode(
        self, features: list[Tensor], size: tuple[int, int], restyle: Restyle | None = None
    ) -> NetworkOutput:
        """Run the head on the encoder's `features` of images of `size`."""
        head = self.head
        mask_features, maps = head.pixel_decoder(restyle(features) if restyle else features, size)
        queries = head.queries.expand(len(mask_features), -1, -1)
        attention = None
        if head.booster is not None:
            queries = head.booster(queries, features[-1], self.templates)  # Eqs. 7-10
        if head.recalibration is not None:
            queries, attention = head.recalibration(queries, self.positive)  # Eq. 11
        predictions, decoded = head.decoder(queries, mask_features, maps)  # Eq. 12
        vectors = F.normalize(head.to_text(decoded).float(), dim=-1)  # Eq. 15
        needs_tokens = head.dense is not None or self.always_gives_tokens
        tokens = joined_tokens(features) if needs_tokens else None
        dense = None if head.dense is None else head.dense(tokens, size)
        return NetworkOutput(predictions, vectors, attention, mask_features, dense, tokens)

    def dense_logit(self, images: Tensor) -> Tensor:
        """The tumor logits of the dense head alone, without running the queries."""
        assert self.head.dense is not None
        return self.head.dense(joined_tokens(self.encoder(images)), images.shape[1:3])

    def bank_scores(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """How well each vector fits the positive and the negative statements: h+, h- of Eq. 16."""
        temperature = self.sizes.bank_temperature
        return (
            bank_score(vectors, self.positive, temperature),
            bank_score(vectors, self.negative, temperature),
        )


def tumor_logit(prediction: Prediction) -> Tensor:
    """The queries' tumor logit: (batch, y / 4, x / 4).

    Its sigmoid is tumor's share of the two class scores. A class's score is the sum over the
    queries of their probability of that class times their mask.
    """
    # In log space, since both scores underflow where no query claims a pixel.
    classes = prediction.classes.float().log_softmax(-1)[..., :NO_OBJECT, None, None]
    masks = F.logsigmoid(prediction.masks.float())[:, :, None]
    scores = (classes + masks).logsumexp(1)
    return scores[:, TUMOR] - scores[:, BACKGROUND]


def mixed_logit(prediction: Prediction, dense: Tensor | None, dense_share: float) -> Tensor:
    """The tumor logit of the queries and the dense head together."""
    queries = tumor_logit(prediction)
    if dense is None:
        return queries
    # One query's class holds for a whole window, so it may not outvote a sure dense head.
    return queries.clamp(-_MOST_QUERY_LOGIT, _MOST_QUERY_LOGIT).lerp(dense, dense_share)
