"""Pictures, slides and encoders that are small enough to make in a test."""

import string

import numpy as np
import tifffile
from PIL import Image

GLASS, STROMA, TUMOR = 0, 1, 2
COLOURS = np.array([(243, 242, 244), (228, 150, 190), (85, 45, 135)])
MPP = 2.0
# Where glass and stroma end: mixed patches, and those of nearly one kind.
SHARES = (0.25, 0.6), (0, 0.02), (0.5, 0.5), (0.02, 0.99), (0, 0.5), (0, 0), (0.9, 1)

RECIPE = """
encoder = '{encoder}'
text_encoder = '{text}'
window = 64
stride = 48
mpp = 2.0
blending = "ramp"
[architecture]
lora_rank = 2
lora_alpha = 4
width = 32
heads = 2
queries = 6
pixel_layers = 1
pixel_feedforward = 32
decoder_layers = 1
decoder_feedforward = 32
[schedule]
steps = 100
warmup_steps = 5
batch_size = 4
accumulation = {accumulation}
learning_rate = {learning_rate}
clip_norm = 1
precision = "fp32"
validations = 1
checkpoint_seconds = {checkpoint_seconds}
[loss]
points = {points}
pixel = 10
style = {style}
grounding = {grounding}
[augmentation]
photometric = 0
quarter_turns = 1
mosaic = {mosaic}
[data]
validation = 0.2
"""


def write_recipe(path, encoders, **changes):
    values = {"accumulation": 1, "learning_rate": 4e-3, "checkpoint_seconds": 30, "points": 0}
    values |= {"style": 0, "mosaic": 0, "grounding": "false", **encoders, **changes}
    path.write_text(RECIPE.format(**values))
    return path


def paint(kinds, seed=0):
    """A picture of a map of glass, stroma and tumor."""
    grain = np.random.default_rng(seed).integers(-14, 15, kinds.shape, np.int16) * (kinds > GLASS)
    return (COLOURS.astype(np.int16)[kinds] + grain[..., None]).astype(np.uint8)


def layout(height, width, stroma=(), tumor=()):
    """Boxes are top, left, bottom, right."""
    kinds = np.zeros((height, width), np.uint8)
    for kind, boxes in ((STROMA, stroma), (TUMOR, tumor)):
        for top, left, bottom, right in boxes:
            kinds[top:bottom, left:right] = kind
    return kinds


def random_layout(rng, side=96, shares=(0.25, 0.6)):
    field = Image.fromarray(rng.normal(size=(3, 3)).astype(np.float32))
    smooth = np.asarray(field.resize((side, side), Image.Resampling.BICUBIC))
    return np.digitize(smooth, np.quantile(smooth, shares)).astype(np.uint8)


def write_patches(root, organs=("colon", "lung"), count=10, side=96, shares=SHARES):
    rng = np.random.default_rng(0)
    for organ in organs:
        for kind in ("image", "mask"):
            (root / organ / kind).mkdir(parents=True)
        for number in range(count):
            kinds = random_layout(rng, side, shares[number % len(shares)])
            Image.fromarray(paint(kinds, number)).save(root / organ / "image" / f"{number}.png")
            mask = Image.fromarray((kinds == TUMOR).astype(np.uint8))
            mask.save(root / organ / "mask" / f"{number}.png")
    return root


def write_slide(path, pixels, mpp=1.0, downsamples=(1, 4), **options):
    """A tiled pyramidal TIFF, which OpenSlide reads."""
    options = {"tile": (256, 256), "compression": "zlib", "metadata": None} | options
    with tifffile.TiffWriter(path) as tiff:
        for factor in downsamples:
            level = np.asarray(Image.fromarray(pixels).reduce(factor))
            if mpp is not None:
                y, x = 1e4 / (np.broadcast_to(mpp, 2) * factor)
                options |= {"resolution": (round(x), round(y)), "resolutionunit": "CENTIMETER"}
            tiff.write(level, photometric="rgb", subfiletype=int(factor > 1), **options)
    return path


def spoil_tile(path, index, page=0):
    with tifffile.TiffFile(path) as tiff:
        offset, size = tiff.pages[page].dataoffsets[index], tiff.pages[page].databytecounts[index]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * size)


def write_vocabulary(folder):
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    (folder / "vocab.txt").write_text("\n".join(words))
    return len(words)


def write_encoders(root):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2}
    vision = transformers.Dinov2Config(**sizes, num_hidden_layers=2, patch_size=8, image_size=64)
    transformers.Dinov2Model(vision).save_pretrained(root / "vision")
    (root / "text").mkdir()
    text = transformers.BertConfig(
        **sizes,
        num_hidden_layers=1,
        intermediate_size=32,
        vocab_size=write_vocabulary(root / "text"),
        initializer_range=0.5,
    )
    transformers.BertModel(text).save_pretrained(root / "text")
    return {"encoder": root / "vision", "text": root / "text"}


def iou(first, second):
    first, second = np.asarray(first, bool), np.asarray(second, bool)
    return (first & second).sum() / (first | second).sum()
