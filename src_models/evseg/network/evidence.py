"""Where text meets the queries: Eqs. 7 to 11 and 16."""

import math

from torch import Tensor, nn

from src_models.config import Architecture
from src_models.evseg.network.layers import Attention, as_tokens


class SemanticQueryBooster(nn.Module):
    """Eqs. 7 to 10: tells the queries which templates each part of the image resembles."""

    def __init__(
        self, encoder_width: int, text_width: int, templates: int, sizes: Architecture
    ) -> None:
        super().__init__()
        self.top_k = min(sizes.booster_top_k, templates)
        self.to_text = nn.Linear(encoder_width, text_width)
        self.similarity = nn.Linear(templates, sizes.width)
        self.aggregate = nn.Linear(text_width, sizes.width)
        self.attend_similarity = Attention(sizes.width, sizes.heads)
        self.attend_aggregate = Attention(sizes.width, sizes.heads)

    def forward(self, queries: Tensor, feature: Tensor, templates: Tensor) -> Tensor:
        affinity, gathered = self.match_templates(as_tokens(feature), templates)
        similar = self.similarity(affinity)  # Eq. 9
        queries = self.attend_similarity(queries, queries, similar, similar)  # Eq. 10
        boosted: Tensor = self.attend_aggregate(queries, queries, gathered, gathered)
        return boosted

    def match_templates(self, tokens: Tensor, templates: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's affinity to every template, and the projected mean of its best templates."""
        visual = self.to_text(tokens)  # Eq. 7: (batch, tokens, text width)
        affinity = visual @ templates.T  # Eq. 8: (batch, tokens, templates)
        return affinity, self.aggregate(templates[affinity.topk(self.top_k).indices].mean(-2))


class EvidenceRecalibration(nn.Module):
    """Eq. 11: moves each query towards the positive statements that it attends to."""

    def __init__(self, text_width: int, sizes: Architecture) -> None:
        super().__init__()
        self.strength = sizes.recalibration_weight
        self.from_text = nn.Linear(text_width, sizes.width)
        self.attention = nn.MultiheadAttention(sizes.width, sizes.heads, batch_first=True)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, queries: Tensor, positive: Tensor) -> tuple[Tensor, Tensor | None]:
        """The new queries, and their attention (batch, queries, positive statements)."""
        context, attention = self.read_statements(queries, positive)
        return self.norm(queries + self.strength * context), attention

    def read_statements(self, queries: Tensor, positive: Tensor) -> tuple[Tensor, Tensor | None]:
        """What each query gathers from the statements, and its attention to them."""
        memory = self.from_text(positive).expand(len(queries), -1, -1)
        return self.attention(queries, memory, memory)


def bank_score(vectors: Tensor, bank: Tensor, temperature: float) -> Tensor:
    """Eq. 16: the log-mean-exp of the cosines between unit `vectors` and a bank."""
    return temperature * ((vectors @ bank.T / temperature).logsumexp(-1) - math.log(len(bank)))
