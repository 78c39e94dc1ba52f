"""The speed on a GPU: of `evseg segment` with the starter, and of the paper's architecture.

python benchmarks/gpu.py [--device cuda] [--compile]

The command is timed from the start of Python on. The paper's architecture runs at 448 px with
random weights, through our engine and in the paper's own way.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
import typer
from big_slide import write_big_slide
from timing import measure

import napari_evseg as evseg
from src_models.config import Architecture, EncoderSpec, ModelConfig
from src_models.evseg.bundle import CONFIG, EVIDENCE, STARTER, WEIGHTS, open_bundle
from src_models.evseg.encoders.checkpoint import Checkpoint
from src_models.evseg.encoders.vision import load_vision_encoder
from src_models.evseg.network.segmenter import Segmenter, TextEmbeddings
from src_models.evseg.weights import load_network, write_weights

WINDOW, STRIDE, MPP, TEXT_WIDTH = 448, 368, 0.5, 512
ALONE_SECONDS = 5


def write_paper_model(folder: Path) -> Path:
    vit = transformers.ViTModel(transformers.ViTConfig(image_size=WINDOW), add_pooling_layer=False)
    vit.save_pretrained(folder / "encoder")
    checkpoint, sizes = Checkpoint.find(str(folder / "encoder")), Architecture()
    encoder, bank = load_vision_encoder(checkpoint, WINDOW), open_bundle(STARTER).bank
    encoder.add_adapters(sizes.lora_rank, sizes.lora_alpha)
    counts = (len(getattr(bank, kind)) for kind in TextEmbeddings._fields)
    text = TextEmbeddings(*(F.normalize(torch.randn(count, TEXT_WIDTH)) for count in counts))
    write_weights(Segmenter(encoder, text, sizes), bank, folder / WEIGHTS, half=False)
    bank.write(folder / EVIDENCE)
    spec = EncoderSpec(vision=checkpoint.source, sha256=checkpoint.sha256(), text="none")
    windows = {"window": WINDOW, "stride": STRIDE, "mpp": MPP}
    ModelConfig(architecture=sizes, encoder=spec, source_organs=(), **windows).write(
        folder / CONFIG
    )
    return folder


@torch.no_grad()
def papers_way(folder: Path, device: torch.device) -> float:
    """Windows a second in fp32, one at a time, with no reading or writing."""
    network = load_network(open_bundle(folder)).to(device)
    window, ticks = torch.randint(256, (1, WINDOW, WINDOW, 3)).byte(), []
    while len(ticks) < 2 or ticks[-1] - ticks[0] < ALONE_SECONDS:
        network(window.to(device)).prediction.masks.cpu()
        ticks.append(time.perf_counter())
    return (len(ticks) - 1) / (ticks[-1] - ticks[0])


def time_the_starter(slide: Path, device: str) -> None:
    out = slide.with_name("starter.ome.zarr")
    arguments = "segment", slide, "--out", out, "--device", device
    seconds, peak_gb, _ = measure([sys.executable, "-m", "napari_evseg", *arguments])
    area = evseg.open_result(out).tissue_area_mm2
    print(f"evseg segment with the starter: {area:.0f} mm2 in {seconds:.1f} s, {peak_gb:.2f} GB")


def main(
    device: str = "cuda", compile: bool = False, side: int = 100_000, copies: int = 16
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_paper_model(Path(scratch))
        slide = write_big_slide(folder / "slide.tif", side, copies)
        time_the_starter(slide, device)
        model = evseg.load_model(folder, device=device, compile=compile)
        baseline = papers_way(folder, model.device)
        model.predict(torch.zeros(model.batch_size, WINDOW, WINDOW, 3).byte().numpy())
        sampler = None
        if model.device.type == "cuda" and shutil.which("nvidia-smi"):
            query = "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"
            command = ["nvidia-smi", f"--id={model.device.index}", *query]
            sampler = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        started = time.perf_counter()
        result = evseg.segment(slide, folder / "result.zarr", model=model, progress=True)
        rate = result.segmented_windows / (time.perf_counter() - started)
        print(f"{model.device}, {model.precision}: {rate:.1f} windows a second")
        print(f"The paper's way: {baseline:.1f} a second, so ours is {rate / baseline:.1f} times")
        if sampler:
            sampler.terminate()
            print(f"GPU busy: {statistics.mean(map(int, sampler.communicate()[0].split())):.0f}%")


if __name__ == "__main__":
    typer.run(main)
