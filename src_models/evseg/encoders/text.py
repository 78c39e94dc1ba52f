"""Embedding texts. A bundle stores its bank's embeddings, so only new texts need this."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from src_models.evseg.encoders.checkpoint import Checkpoint

MAX_TOKENS = 256
_BATCH = 32

TextEncoder = Callable[[list[str]], Tensor]


def has_text_tower(checkpoint: Checkpoint) -> bool:
    return checkpoint.layout in ("conch", "keep", "clip")


@torch.no_grad()
def embed_texts(source: str, texts: Sequence[str], tokenizer: Path | None = None) -> Tensor:
    """A unit vector for each text: (len(texts), text width).

    `source` is a folder or a hub id, which may end in @ and a commit. `tokenizer` is the file of
    CONCH's tokenizer, which is not on the hub.
    """
    name, _, revision = (source, "", "") if Path(source).is_dir() else source.partition("@")
    checkpoint = Checkpoint.find(name, revision or None)
    with checkpoint.loading():
        if checkpoint.layout == "conch":
            from src_models.evseg.encoders.conch_and_keep import ConchText

            encode: TextEncoder = ConchText(checkpoint, tokenizer)
        else:
            encode = {"keep": _keep, "clip": _clip}.get(checkpoint.layout, _sentences)(checkpoint)
        batches = [encode(list(texts[at : at + _BATCH])) for at in range(0, len(texts), _BATCH)]
    return F.normalize(torch.cat(batches).float(), dim=-1)


def _tokens(tokenizer: Any, texts: list[str], limit: int = MAX_TOKENS) -> Any:
    return tokenizer(texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")


def _sentences(checkpoint: Checkpoint) -> TextEncoder:
    model = checkpoint.pretrained(transformers.AutoModel)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder)
    takes_first = checkpoint.json("1_Pooling/config.json").get("pooling_mode_cls_token", False)

    def encode(texts: list[str]) -> Tensor:
        tokens = _tokens(tokenizer, texts)
        states: Tensor = model(**tokens).last_hidden_state
        real: Tensor = tokens["attention_mask"][..., None]
        return states[:, 0] if takes_first else (states * real).sum(1) / real.sum(1)

    return encode


def _clip(checkpoint: Checkpoint) -> TextEncoder:
    model = checkpoint.pretrained(transformers.CLIPModel)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder)
    limit = model.config.text_config.max_position_embeddings
    return lambda texts: model.text_projection(
        model.text_model(**_tokens(tokenizer, texts, limit)).pooler_output
    )


def _keep(checkpoint: Checkpoint) -> TextEncoder:
    config = transformers.BertConfig(**checkpoint.json("config.json")["text_config"])
    model = transformers.BertModel(config).eval()  # type: ignore[no-untyped-call]
    state = checkpoint.tensors("text.")
    model.load_state_dict({name: state[name] for name in model.state_dict()})
    tokenizer = transformers.BertTokenizer.from_pretrained(checkpoint.folder)
    return lambda texts: model(**_tokens(tokenizer, texts)).pooler_output
