"""Where text meets the queries: Eqs. 7 to 11 and 16."""

import math

from torch import Tensor, nn

from src_models.config import Architecture
from src_models.network.layers import Attention, as_tokens


class SemanticQueryBooster(nn.Module):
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
        visual = self.to_text(as_tokens(feature))  # Eq. 7: (batch, tokens, text width)
        affinity = visual @ templates.T  # Eq. 8: (batch, tokens, templates)
        gathered = self.aggregate(templates[affinity.topk(self.top_k).indices].mean(-2))
        return self.attend(queries, affinity, gathered)

    def attend(self, queries: Tensor, affinity: Tensor, gathered: Tensor) -> Tensor:
        similar = self.similarity(affinity)  # Eq. 9
        queries = self.attend_similarity(queries, queries, similar, similar)  # Eq. 10
        boosted: Tensor = self.attend_aggregate(queries, queries, gathered, gathered)
        return boosted


class EvidenceRecalibration(nn.Module):
    """Eq. 11."""

    def __init__(self, text_width: int, sizes: Architecture) -> None:
        super().__init__()
        self.strength = sizes.recalibration_weight
        self.from_text = nn.Linear(text_width, sizes.width)
        self.attention = nn.MultiheadAttention(sizes.width, sizes.heads, batch_first=True)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, queries: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
        """The new queries, and their attention (batch, queries, positive statements)."""
        memory = self.from_text(positive).expand(len(queries), -1, -1)
        context, attention = self.attention(queries, memory, memory)
        return self.norm(queries + self.strength * context), attention


def bank_score(vectors: Tensor, bank: Tensor, temperature: float) -> Tensor:
    """Eq. 16: the log-mean-exp of the cosines between unit `vectors` and a bank."""
    return temperature * ((vectors @ bank.T / temperature).logsumexp(-1) - math.log(len(bank)))
