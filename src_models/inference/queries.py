"""Every decoder query of one window, for those who want to look inside."""

from typing import Any

import torch

from src_models.config import CLASS_NAMES
from src_models.inference.model import Model
from src_models.windows import Pixels


def describe_queries(model: Model, window: Pixels) -> list[dict[str, Any]]:
    """Each query's class, mask, vector and attention as plain data, the largest mask first."""
    return model.on_a_lane(lambda: _describe(model, window))


@torch.no_grad()
def _describe(model: Model, window: Pixels) -> list[dict[str, Any]]:
    with model.at_precision():
        output = model.network(torch.tensor(window[None], device=model.device))
    classes = output.prediction.classes[0].float().softmax(-1)
    masks = output.prediction.masks[0].float().sigmoid()
    drawn = classes[:, :-1].sum(-1) * masks.mean((1, 2))
    return [
        {
            "query": query,
            "class": CLASS_NAMES[classes[query].argmax()],
            "confidence": classes[query].max().item(),
            "mask": (masks[query] * 255).round().byte().tolist(),
            "vector": output.vectors[0, query].tolist(),  # Eq. 15
            "attention": None if output.attention is None else output.attention[0, query].tolist(),
        }
        for query in drawn.argsort(descending=True).tolist()
    ]
