"""The time of TIAToolbox's own tumor model at its own settings, in seconds a mm2 of tissue.

TIATOOLBOX_ENVIRONMENT/bin/python benchmarks/tiatoolbox_model.py SLIDE --tissue-mm2 AREA

The weights are random, which takes as long as the real ones and needs no download.
"""

import argparse
import tempfile
import time
from pathlib import Path
from pydoc import locate

from tiatoolbox import rcParam
from tiatoolbox.models import IOSegmentorConfig, SemanticSegmentor

MODEL = "fcn_resnet50_unet-bcss"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--tissue-mm2", type=float, required=True)
    arguments = parser.parse_args()
    rcParam["torch_compile_mode"] = "disable"
    described = rcParam["pretrained_model_info"][MODEL]
    architecture = described["architecture"]
    model = locate(f"tiatoolbox.models.architecture.{architecture['class']}")(
        **architecture["kwargs"]
    )
    config = IOSegmentorConfig(**described["ioconfig"]["kwargs"])
    print(config)
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        SemanticSegmentor(model.eval(), batch_size=1, verbose=False).run(
            [arguments.slide],
            patch_mode=False,
            ioconfig=config,
            save_dir=Path(scratch, "out"),
            output_type="zarr",
        )
        seconds = time.perf_counter() - started
    print(f"{seconds:.0f} s, {seconds / arguments.tissue_mm2:.0f} s a mm2")


if __name__ == "__main__":
    main()
