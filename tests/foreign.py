"""Other people's models, in their own formats. Each calls the dark purple of `synthetic` tumor.

They give each pixel, or each patch, the class of the nearest of `synthetic.COLOURS`.
"""

import hashlib
import json
import shutil

import numpy as np
import synthetic
from scipy import ndimage, special

from src_models.spec import ModelSpec, Prediction

CLASSES = "background", "stroma", "tumor"
MEAN, STD = np.array([0.7, 0.6, 0.7]), np.array([0.2, 0.25, 0.15])
WINDOW = 64
_COLOURS, _SHARPNESS = synthetic.COLOURS / 255, 30
WEIGHT = (2 * _SHARPNESS * _COLOURS * STD).astype(np.float32)
BIAS = (_SHARPNESS * (2 * _COLOURS @ MEAN - (_COLOURS**2).sum(1))).astype(np.float32)
"""They turn pixels that are normalised by MEAN and STD into the logits of CLASSES."""


def pictures(count, side=WINDOW):
    layouts = (synthetic.random_layout(np.random.default_rng(seed), side) for seed in range(count))
    return np.stack([synthetic.paint(kinds) for kinds in layouts])


def logits_of(windows):
    """What the ONNX network gives for uint8 windows, as (n, 3, y, x)."""
    blurred = ndimage.uniform_filter((windows / 255 - MEAN) / STD, (1, 3, 3, 1), mode="constant")
    return np.moveaxis(blurred @ WEIGHT.T + BIAS, 3, 1).astype(np.float32)


def probabilities_of(windows):
    return special.softmax(logits_of(windows), 1)


class OwnModel:
    """A user's Python object."""

    spec = ModelSpec(name="own", fingerprint="1", classes=CLASSES, mpp=synthetic.MPP, window=WINDOW)

    def segment(self, windows):
        return Prediction(probabilities_of(windows))


def write_network(path, *, channels_last=False, per_patch=False, rim=0, external=False):
    """A 3 x 3 convolution in ONNX, for images of any size. It leaves out a `rim` of 0 or 1."""
    import onnx
    from onnx import helper, numpy_helper

    kernel = np.tile(WEIGHT[..., None, None] / 9, (3, 3))
    steps = [("Conv", ["kernel", "bias"], {"pads": [1 - rim] * 4})]
    shape = ["n", "y", "x", 3] if channels_last else ["n", 3, "y", "x"]
    if per_patch:
        steps.append(("ReduceMean", [], {"axes": [2, 3], "keepdims": 0}))
    elif channels_last:
        steps = [
            ("Transpose", [], {"perm": [0, 3, 1, 2]}),
            *steps,
            ("Transpose", [], {"perm": [0, 2, 3, 1]}),
        ]
    nodes = [
        helper.make_node(kind, [f"value{at}", *constants], [f"value{at + 1}"], **options)
        for at, (kind, constants, options) in enumerate(steps)
    ]
    answer = ["n", 3] if per_patch else [size if size == 3 else None for size in shape]
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("value0", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(f"value{len(nodes)}", onnx.TensorProto.FLOAT, answer)],
        [numpy_helper.from_array(kernel, "kernel"), numpy_helper.from_array(BIAS, "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    data = {"location": f"{path.name}.data", "size_threshold": 0}
    onnx.save(model, path, save_as_external_data=external, **data)
    return path


def write_onnx(path, network=None, **changes):
    """A bare ONNX file with its settings beside it. A setting of None is left out."""
    settings = {"mpp": synthetic.MPP, "window": WINDOW, "classes": CLASSES, "activation": "softmax"}
    settings |= {"mean": MEAN.tolist(), "std": STD.tolist(), **changes}
    lines = (f"{key} = {json.dumps(value)}" for key, value in settings.items() if value is not None)
    path.with_suffix(".toml").write_text("\n".join(lines))
    return write_network(path, **network or {})


def write_bioimageio(path, change=None, **network):
    """A three-class package with ONNX weights, as a folder or, by its suffix, a zip.

    `change(description, folder)` may alter it before the checksums are taken.
    """
    folder = path.with_suffix("")
    folder.mkdir(parents=True)
    write_network(folder / "weights.onnx", **network)
    picture, rim = pictures(1), network.get("rim", 0)
    np.save(folder / "input.npy", np.moveaxis(picture, 3, 1).astype(np.float32))
    inside = slice(rim, WINDOW - rim)
    np.save(folder / "output.npy", probabilities_of(picture)[..., inside, inside])

    def tensor(name, channels, size):
        space = {"type": "space", "unit": "micrometer", "scale": synthetic.MPP}
        axes = [{"type": "batch"}, {"type": "channel", "channel_names": list(channels)}]
        axes += [space | {"id": axis, "size": size(axis)} for axis in "yx"]
        return {"id": name, "axes": axes, "test_tensor": {"source": f"{name}.npy"}}

    taken = tensor("input", ("red", "green", "blue"), lambda _: WINDOW)
    normal = {"axis": "channel", "mean": (255 * MEAN).tolist(), "std": (255 * STD).tolist()}
    taken["preprocessing"] = [{"id": "fixed_zero_mean_unit_variance", "kwargs": normal}]
    like_input = {"tensor_id": "input", "offset": -2 * rim}
    given = tensor("output", CLASSES, lambda axis: like_input | {"axis_id": axis})
    given["postprocessing"] = [{"id": "softmax", "kwargs": {"axis": "channel"}}]
    description = {
        "type": "model",
        "format_version": "0.5.6",
        "name": "Three colours",
        "description": "It tells glass, stroma and tumor by their colours.",
        "license": "BSD-3-Clause",
        "inputs": [taken],
        "outputs": [given],
        "weights": {"onnx": {"source": "weights.onnx", "opset_version": 17}},
    }
    if change:
        change(description, folder)
    for weights in description["weights"].values():
        if (file := folder / weights["source"].rpartition("/")[2]).exists():
            weights.setdefault("sha256", hashlib.sha256(file.read_bytes()).hexdigest())
    (folder / "rdf.yaml").write_text(json.dumps(description, indent=1))  # JSON is YAML too.
    if path.suffix == ".zip":
        shutil.make_archive(folder, "zip", folder)
        shutil.rmtree(folder)
    return path


def torch_network():
    """The network of `write_network`, in torch."""
    import torch

    network = torch.nn.Conv2d(3, 3, 3, padding=1).requires_grad_(False)
    network.weight[:] = torch.tensor(WEIGHT[..., None, None] / 9)
    network.bias[:] = torch.tensor(BIAS)
    return network


def write_traced(path, network):
    import torch

    torch.jit.save(torch.jit.trace(network.eval(), torch.zeros(1, 3, 32, 32)), path)


def write_wsinfer(folder, size=32, **changes):
    """A traced classifier of patches of 64 microns, which it takes at `size` pixels a side."""
    from torch import nn

    folder.mkdir(parents=True)
    network = nn.Sequential(torch_network(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    write_traced(folder / "torchscript_model.pt", network)
    config = {
        "spec_version": "1.0",
        "architecture": "resnet34",
        "num_classes": 3,
        "class_names": ["Other", "Stroma", "Tumor"],
        "patch_size_pixels": 64,
        "spacing_um_px": 1.0,
        "transform": [
            {"name": "Resize", "arguments": {"size": size}},
            {"name": "ToTensor"},
            {"name": "Normalize", "arguments": {"mean": MEAN.tolist(), "std": STD.tolist()}},
        ],
    }
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder
