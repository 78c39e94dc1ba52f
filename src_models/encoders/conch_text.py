"""CONCH's text tower, run on the layers of a stock CLIP text model."""

from pathlib import Path

import pooch
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import CLIPTextConfig, CLIPTextModel

from src_models.encoders.checkpoint import Checkpoint, fill_module
from src_models.encoders.structure import blocks_of, count_blocks, fill_block
from src_models.encoders.trunks import HEAD_WIDTH
from src_models.errors import EvsegError, cause_of

TOKENIZER_NAME = "conch_byte_level_bpe_uncased.json"
TOKENIZER_URL = (
    "https://raw.githubusercontent.com/mahmoodlab/CONCH/141cc09c7d4ff33d8eda562bd75169b457f71a62"
    f"/conch/open_clip_custom/tokenizers/{TOKENIZER_NAME}"
)
TOKENIZER_SHA256 = "a3861e67c64d32670eb6725a8e52d7dbdd2a06646a4a3c7463052ae7110760fb"
CONTEXT = 127
_BLOCK_NAMES = {
    "qkv": "attn.in_proj_{}",
    "output": "attn.out_proj.{}",
    "expand": "mlp.c_fc.{}",
    "contract": "mlp.c_proj.{}",
    "norm1": "ln_1.{}",
    "norm2": "ln_2.{}",
}


class ConchText:
    """Turns a list of texts into CONCH's embeddings, which are not yet normalised."""

    def __init__(self, checkpoint: Checkpoint, tokenizer: Path | None) -> None:
        self.state = {key: value.float() for key, value in checkpoint.tensors("text.").items()}
        hidden, width = self.state["transformer.resblocks.0.mlp.c_fc.weight"].shape
        config = CLIPTextConfig(
            hidden_size=width,
            intermediate_size=hidden,
            num_hidden_layers=count_blocks(self.state, "transformer.resblocks."),
            num_attention_heads=width // HEAD_WIDTH,
            hidden_act="gelu",
            layer_norm_eps=1e-5,
        )
        self.blocks = blocks_of(CLIPTextModel(config).eval())
        for index, block in enumerate(self.blocks):
            prefix = f"transformer.resblocks.{index}."
            fill_block(block, self.state, {role: prefix + n for role, n in _BLOCK_NAMES.items()})
        self.norm = nn.LayerNorm(width)
        fill_module(self.norm, self.state, "ln_final")
        self.tokenizer = _read_tokenizer(tokenizer or _find_tokenizer(checkpoint.folder))

    def __call__(self, texts: list[str]) -> Tensor:
        ids = torch.tensor([encoding.ids for encoding in self.tokenizer.encode_batch(texts)])
        summary = self.state["cls_emb"].expand(len(ids), 1, -1)
        states = torch.cat([self.state["token_embedding.weight"][ids], summary], dim=1)
        states = states + self.state["positional_embedding"]
        visible = torch.ones(len(ids), 1, CONTEXT + 1, CONTEXT + 1, dtype=torch.bool).tril()
        # As CONCH was trained: the summary token sees the text and the first pad, and not itself.
        visible[:, 0, -1] = torch.arange(CONTEXT + 1) <= (ids != 0).sum(1, keepdim=True)
        mask = torch.zeros(visible.shape).masked_fill(~visible, -torch.inf)
        for block in self.blocks:
            states = block(states, attention_mask=mask)
        pooled: Tensor = self.norm(states[:, -1])
        return pooled @ self.state["text_projection"]


def _find_tokenizer(folder: Path) -> Path:
    if (folder / TOKENIZER_NAME).exists():
        return folder / TOKENIZER_NAME
    try:
        cache = pooch.os_cache("napari-evseg")
        return Path(pooch.retrieve(TOKENIZER_URL, TOKENIZER_SHA256, TOKENIZER_NAME, cache))
    except (OSError, ValueError) as error:
        raise EvsegError(
            f"{TOKENIZER_URL}: CONCH's tokenizer could not be downloaded ({cause_of(error)}). "
            f"Fetch it another way and put it in {folder}, or name it as `tokenizer` in the recipe."
        ) from error


def _read_tokenizer(path: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises the base class.
        raise EvsegError(
            f"{path}: is not a tokenizer ({cause_of(error)}). Give CONCH's {TOKENIZER_NAME}."
        ) from error
    tokenizer.enable_truncation(CONTEXT)
    tokenizer.enable_padding(length=CONTEXT, pad_id=0)
    return tokenizer
