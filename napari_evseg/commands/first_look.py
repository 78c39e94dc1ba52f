"""What `evseg view` does where no window can open: the sample's mask as a web page."""

import warnings

import platformdirs

from napari_evseg import sample
from napari_evseg.api.exporting import export
from napari_evseg.api.reporting import run_with_bar
from napari_evseg.api.segmenting import segment
from napari_evseg.commands.printing import print_outcome, print_warnings
from napari_evseg.example.mark import TITLE
from napari_evseg.results.library import path_by_name
from src_models.errors import writing
from src_models.support.progress import with_downloads
from src_models.support.terminal import say


def show_first_look() -> None:
    """Segment the sample and write its page. The result is kept, so the next time is quick."""
    folder = platformdirs.user_data_path("napari-evseg", appauthor=False) / "first-look"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with run_with_bar(with_downloads("Opening", sample.open_sample), "The sample") as slide:
        say(f"Segmenting the {TITLE if slide.is_example else 'sample, a breast carcinoma'}.")
        page = folder / ("drawn-example.html" if slide.is_example else "sample.html")
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always", UserWarning)
            result = segment(slide, path_by_name(folder, slide), progress=True)
        with warnings.catch_warnings(action="ignore"):  # The export would repeat them.
            export(result, page, slide=slide, overwrite=True, progress=True)
    print_warnings(str(warning.message) for warning in heard if warning.filename == __file__)
    print_outcome(f"{result.path}: {result.summary()}")
    print(f"Open this page in a browser: {page}")
