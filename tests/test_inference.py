"""The fast forms of the network against the plain one."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import synthetic
import torch

import napari_evseg as evseg
from src_models.config import Architecture
from src_models.evseg.bundle import CALIBRATION
from src_models.evseg.inference import onnx_blocks
from src_models.evseg.inference.eight_bits import (
    has_eight_bits,
    measure_ranges,
    read_calibration,
    write_calibration,
)
from src_models.evseg.inference.lean import FusedEncoder, LeanNetwork
from src_models.evseg.inference.model import describe_queries
from src_models.evseg.inference.predictor import Predictor
from src_models.evseg.network.decoder import Prediction
from src_models.evseg.network.segmenter import Segmenter, TextEmbeddings, tumor_logit
from src_models.evseg.weights import load_encoder, load_network
from src_models.support.devices import Lanes, choose_devices

x86 = pytest.mark.skipif(not has_eight_bits(), reason="8-bit products need an x86 CPU")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU")
CUDA = [pytest.mark.cuda, needs_cuda]
DEVICES = ["cpu", pytest.param("cuda:all", marks=CUDA)]


@pytest.fixture(scope="module")
def windows():
    layouts = (synthetic.random_layout(np.random.default_rng(seed), 64) for seed in range(9))
    return np.stack([synthetic.paint(kinds) for kinds in layouts])


@pytest.fixture(scope="module")
def expected(model, windows):
    return Predictor(load_network(model.bundle), model.config).predict(windows)


@pytest.mark.parametrize(
    "parts", [{}, {"dense_share": 0.8}, {"booster": False, "recalibration": False}]
)
@torch.no_grad()
def test_the_lean_network_gives_the_last_prediction_and_leaves_the_plain_one_alone(
    model, windows, parts
):
    torch.manual_seed(0)
    sizes = Architecture(width=32, queries=6, pixel_layers=1, decoder_layers=4, booster_top_k=2)
    text = TextEmbeddings(*(torch.randn(count, 24) for count in (16, 9, 5)))
    network = Segmenter(load_encoder(model.config), text, sizes.model_copy(update=parts)).eval()
    images = torch.tensor(windows)
    plain, lean = network(images), LeanNetwork(network)(images)
    torch.testing.assert_close(lean.prediction, plain.prediction, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(lean.vectors, plain.vectors, atol=1e-4, rtol=0)
    torch.testing.assert_close(lean.dense, plain.dense, atol=0, rtol=0)
    torch.testing.assert_close(network(images), plain, atol=0, rtol=0)


@torch.no_grad()
def test_a_query_that_claims_nothing_gets_no_mask_whatever_its_batch(model):
    decoder = LeanNetwork(load_network(model.bundle)).head.decoder
    width = model.config.architecture.width
    queries, pixels = torch.randn(2, 6, width), torch.randn(2, width, 4, 4)
    classes = torch.zeros(2, 6, 3)
    classes[0, 4:, 2] = classes[1, 5, 2] = 12
    masks = decoder.draw_last_masks(queries, classes, pixels)
    assert (masks.sigmoid().amax((2, 3)) == 0).tolist() == (classes[..., 2] > 0).tolist()
    torch.testing.assert_close(
        decoder.draw_last_masks(queries[:1], classes[:1], pixels[:1]), masks[:1]
    )
    every = Prediction(classes, decoder.draw_masks(queries, pixels).clamp(min=-3))
    kept = Prediction(classes, torch.where(masks < -1e3, masks, every.masks))
    torch.testing.assert_close(tumor_logit(kept), tumor_logit(every), atol=1e-3, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-3), ("bf16", 0.02), ("auto", 0.02)])
def test_each_precision_gives_the_plain_networks_mask(
    model, windows, expected, device, precision, error
):
    loaded = evseg.load_model(model.bundle.folder, device=device, precision=precision)
    predicted = loaded.predict(windows)
    assert np.abs(predicted - expected).mean() < error
    assert ((predicted > 0.5) == (expected > 0.5)).mean() > 0.99
    assert loaded.predict(windows[:0]).shape == (0, 64, 64)


def in_8_bits(linear, ranges):
    """What a quantised layer stands for, in plain arithmetic."""
    gain, offset, codes, scales, bias = onnx_blocks.quantise_linear(linear, *ranges)
    return lambda values: (
        scales * ((gain * values + offset).round().clamp(0, 255) @ codes.T.float()) + bias
    )


@torch.no_grad()
def test_8_bit_products_cope_with_a_few_huge_channels():
    torch.manual_seed(0)
    linear, values = torch.nn.Linear(64, 48), torch.randn(2, 500, 64)
    values[..., :3] = 40 * values[..., :3] + 300
    linear.weight[:, :3] /= 40
    flat = values.flatten(0, 1)
    quick = in_8_bits(linear, (flat.amin(0), flat.amax(0), flat.mean(0)))
    assert (quick(values) - linear(values)).std() < 0.05 * linear(flat).std(0).mean()
    assert torch.equal(quick(values[:1, :7]), quick(values)[:1, :7])


@x86
@pytest.mark.parametrize("activation", onnx_blocks.ACTIVATIONS)
@torch.no_grad()
def test_onnx_runtime_gives_what_the_quantised_layers_stand_for(model, windows, activation):
    plain = load_network(model.bundle).encoder
    plain.vit.config.hidden_act = activation
    images, ours, theirs = (
        torch.tensor(windows),
        FusedEncoder.of(plain, 64),
        FusedEncoder.of(plain, 64),
    )
    ranges = measure_ranges(ours, images)
    theirs.blocks = onnx_blocks.OnnxBlocks(
        onnx_blocks.build_graph(theirs.blocks, ranges), spare_threads=1
    )
    for name, layer in ours.named_modules():
        if name in ranges:
            layer.forward = in_8_bits(layer, ranges[name])
    for wanted, got in zip(ours(images), theirs(images), strict=True):
        assert (wanted - got).std() < 1e-3 * wanted.std()


@x86
def test_8_bits_are_the_default_only_after_they_passed(tmp_path, model, windows, expected):
    folder = shutil.copytree(model.bundle.folder, tmp_path / "model")
    quick = evseg.load_model(folder, device="cpu", precision="int8")
    assert np.array_equal(quick.infer(windows)[3:4], quick.infer(windows[3:4]))
    calibration = read_calibration(quick.bundle)
    assert calibration.trial.agreement > 99
    assert "8-bit products agree" in (folder / "README.md").read_text()
    for trial, default in (((99, 0.3), "int8"), ((98.9, 0), "fp32"), ((100, 0.31), "fp32")):
        write_calibration(quick.bundle, calibration.ranges, *trial)
        assert evseg.load_model(folder, device="cpu").precision == default

    content = (folder / CALIBRATION).read_bytes()
    (folder / CALIBRATION).write_bytes(content[:-4] + b"oops")
    with pytest.raises(evseg.EvsegError, match=r"calibration\.safetensors: is damaged"):
        evseg.load_model(folder)
    (folder / CALIBRATION).unlink()
    assert evseg.load_model(folder, device="cpu").precision == "fp32"
    with pytest.raises(evseg.EvsegError, match="has no calibration"):
        evseg.load_model(folder, device="cpu", precision="int8")


@pytest.mark.parametrize("device", DEVICES)
def test_the_batch_halves_until_it_fits(model, windows, expected, device):
    loaded = evseg.load_model(model.bundle.folder, device=device, precision="fp32")
    loaded.batch_size, room = 8, 3

    def run(replica, batch, run=loaded._run):
        if len(batch) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(replica, batch)

    loaded._run = run
    assert np.abs(loaded.predict(windows) - expected).mean() < 1e-3
    assert loaded.batch_size == 2
    room = 0
    with pytest.raises(evseg.EvsegError, match="too little memory for one window"):
        loaded.predict(windows)


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_model_gives_the_same(model, windows, expected, device, monkeypatch):
    if device == "cpu":  # Traced, but not built: that takes minutes, and a C++ compiler.
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    loaded = evseg.load_model(model.bundle.folder, device=device, precision="fp32", compile=True)
    assert np.abs(loaded.predict(windows) - expected).mean() < 1e-3


def test_every_replica_works_and_the_users_threads_stay_as_they_were(four_threads):
    before = torch.get_num_threads()
    lanes, together = Lanes(["first", "second"]), threading.Barrier(2)
    answers = lanes.map(lambda name, _: (together.wait(9), name, torch.get_num_threads())[1:], "ab")
    assert sorted(answers) == [(name, max(1, before // 2)) for name in ("first", "second")]
    with ThreadPoolExecutor(1) as fresh:
        assert fresh.submit(torch.get_num_threads).result() == before == torch.get_num_threads()


def test_devices_are_listed_with_commas():
    assert choose_devices("cpu, cpu") == [torch.device("cpu")]
    with pytest.raises(evseg.EvsegError, match="cuda:99"):
        choose_devices("cpu,cuda:99")


@pytest.mark.cuda
@needs_cuda
def test_a_slide_on_every_gpu_equals_one_on_the_cpu(tmp_path, model, slide_path):
    results = [
        evseg.segment(
            slide_path,
            tmp_path / f"{number}.zarr",
            model=evseg.load_model(model.bundle.folder, device=device, precision="fp32"),
        )
        for number, device in enumerate(("cpu", "cuda:all"))
    ]
    assert synthetic.iou(*(result.mask[0].compute() for result in results)) > 0.995


@x86
def test_the_8_bit_graph_is_built_once_and_again_if_damaged(tmp_path, model, windows, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    builds, build = [], onnx_blocks.build_graph
    monkeypatch.setattr(onnx_blocks, "build_graph", lambda *a: builds.append(1) or build(*a))
    load = partial(evseg.load_model, model.bundle.folder, device="cpu", precision="int8")
    built, cached = load().infer(windows), load().infer(windows)
    assert (len(builds), built.tobytes()) == (1, cached.tobytes())
    (graph,) = tmp_path.glob("graphs/*")
    graph.write_bytes(graph.read_bytes()[:-9] + b"different")
    assert (load().infer(windows).tobytes(), len(builds)) == (built.tobytes(), 2)


def test_a_gpu_that_cannot_compute_gives_way_to_the_cpu_with_a_note(model, monkeypatch):
    def ones(*shape, device=None, ones=torch.ones, **options):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr("src_models.support.devices._gpu_name", lambda: "cuda")
    loaded = evseg.load_model(model.bundle.folder)
    assert loaded.device.type == "cpu"
    assert "no kernel image" in loaded.device_note
    with pytest.raises(evseg.EvsegError, match="cuda: this device cannot be used"):
        evseg.load_model(model.bundle.folder, device="cuda")


def test_queries_are_described_on_a_lane(model, windows):
    threads = []
    hook = model.network.register_forward_hook(
        lambda *_: threads.append(threading.current_thread().name)
    )
    assert len(describe_queries(model, windows[0])) == 6
    hook.remove()
    assert [name[:10] for name in threads] == ["evseg-lane"]
