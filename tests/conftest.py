import hashlib
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import synthetic
from filelock import FileLock
from known_masks import draw_probability
from typer.testing import CliRunner

import napari_evseg as evseg
from napari_evseg.cli import app

# The readers and stored results are also tested on a Python that has neither torch nor Qt.
pytest_plugins = ["screen"] if find_spec("qtpy") else []


def pytest_configure():
    # Tests run side by side, and weights repeat exactly only with as many threads.
    os.environ["OMP_NUM_THREADS"] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share their module's fixtures go to one process, so that each is made once."""
    for item in items:
        definitions = item._fixtureinfo.name2fixturedefs.values()
        is_sharing = any(found[-1].scope == "module" for found in definitions)
        has_group = "qtbot" in item.fixturenames or item.get_closest_marker("xdist_group")
        if is_sharing and not has_group:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture
def four_threads():
    import torch

    torch.set_num_threads(4)
    yield
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Tests leave the user's results and settings alone, and share the model cache."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        if find_spec("huggingface_hub"):
            from huggingface_hub import constants

            patch.setenv("HF_HOME", constants.HF_HOME)
        for kind in ("DATA", "CONFIG", "CACHE", "STATE"):
            patch.setenv(f"XDG_{kind}_HOME", str(home / kind.lower()))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("EVSEG_TEST_DATA"):
        pytest.skip("EVSEG_TEST_DATA does not name the real slides and patches")
    return Path(os.environ["EVSEG_TEST_DATA"])


@pytest.fixture(scope="session")
def kept(pytestconfig):
    """Makes a folder once for all test processes, and keeps it until the models' code changes."""
    torch = pytest.importorskip("torch")
    root = pytestconfig.rootpath
    sources = [*root.glob("src_models/**/*.py"), *root.glob("training/**/*.py")]
    sources += [*root.glob("training/recipes/*"), Path(synthetic.__file__), Path(__file__)]
    code = b"".join(path.read_bytes() for path in sorted(sources)) + torch.__version__.encode()
    home = pytestconfig.cache.mkdir(hashlib.sha256(code).hexdigest()[:12])

    def once(name, make):
        with FileLock(home / f"{name}.lock"):
            if not (done := home / f"{name}.done").exists():
                shutil.rmtree(home / name, ignore_errors=True)
                make(home / name)
                done.touch()
        return home / name

    return once


@pytest.fixture(scope="session")
def encoders(kept):
    root = kept("encoders", synthetic.write_encoders)
    return {"encoder": root / "vision", "text": root / "text"}


@pytest.fixture(scope="session")
def patches(tmp_path_factory):
    return synthetic.write_patches(tmp_path_factory.mktemp("patches"))


@pytest.fixture(scope="session")
def recipe(tmp_path_factory, encoders):
    # Mosaics teach the slides' straight borders. Without them, how well it does depends on the CPU.
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    return synthetic.write_recipe(path, encoders, mosaic=0.5)


@pytest.fixture(scope="session")
def model(tmp_path_factory, kept, patches, recipe):
    """The real network, tiny, trained to call dark purple tumor. Windows are 64 px at 2 microns."""

    def train(folder):
        evseg.train(patches, folder / "tiny", recipe=recipe, mpp=synthetic.MPP, device="cpu")

    own = tmp_path_factory.mktemp("model")
    shutil.copytree(kept("model", train), own, dirs_exist_ok=True)
    return evseg.load_model(own / "tiny", device="cpu")


@pytest.fixture(scope="session")
def kinds():
    """Two sections with a tumor each, one of them in the far corner."""
    stroma = [(60, 80, 520, 600), (700, 1000, 1001, 1403)]
    return synthetic.layout(1001, 1403, stroma, [(160, 200, 400, 440), (840, 1200, 1001, 1403)])


@pytest.fixture(scope="session")
def slide_path(tmp_path_factory, kinds):
    return synthetic.write_slide(
        tmp_path_factory.mktemp("slide") / "case.tif", synthetic.paint(kinds)
    )


@pytest.fixture(scope="session")
def result(tmp_path_factory, slide_path, model):
    """Shared: copy it before changing it."""
    return evseg.segment(
        slide_path, tmp_path_factory.mktemp("result") / "case.ome.zarr", model=model
    )


@pytest.fixture(scope="session")
def foreign_result(tmp_path_factory, slide_path):
    """Shared. Its model has the classes background, stroma and tumor, and gives nothing else."""
    from foreign import OwnModel

    from napari_evseg.engine.run import run_engine
    from src_models.interface import load_model

    out = tmp_path_factory.mktemp("foreign") / "case.ome.zarr"
    with evseg.open_slide(slide_path) as slide:
        list(run_engine(slide, out, load_model(OwnModel())))
    return evseg.open_result(out)


@pytest.fixture
def copy(tmp_path, result):
    return evseg.open_result(shutil.copytree(result.path, tmp_path / "copy.ome.zarr"))


@pytest.fixture
def drawn(tmp_path, model):
    """Makes a result that holds any mask, on a blank slide."""

    def make(mask, slide=None):
        if slide is None:
            blank = synthetic.paint(synthetic.layout(*np.multiply(mask.shape, 2)))
            slide = synthetic.write_slide(tmp_path / "blank.tif", blank)
        made = evseg.segment(slide, tmp_path / "drawn.ome.zarr", model=model)
        draw_probability(made.path, mask.astype(np.uint8) * 200)
        return made

    return make


@pytest.fixture
def cli():
    def run(*arguments, status=0):
        outcome = CliRunner().invoke(app, [str(one) for one in arguments], catch_exceptions=False)
        assert outcome.exit_code == status, outcome.output
        return outcome

    return run
