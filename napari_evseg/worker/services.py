"""What the worker can do. Each service yields plain data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import shapely

from napari_evseg.cohorts.failures import clear_failure
from napari_evseg.engine.preparation import check_output, provenance_for
from napari_evseg.engine.run import run_engine
from napari_evseg.results.library import SUFFIX, path_by_settings, results_of, slide_of
from napari_evseg.retraining.plan import Plan
from napari_evseg.retraining.running import run_plan
from napari_evseg.slides.resampling import Resampled
from napari_evseg.slides.slide import Slide
from napari_evseg.store.provenance import Provenance, SlideIdentity
from napari_evseg.store.store import is_result, read_provenance
from napari_evseg.worker.ready_model import ReadyModel
from napari_evseg.worker.ready_slide import ReadySlide
from src_models.bundles.bundle import open_bundle
from src_models.errors import EvsegError
from src_models.support.progress import Progress, converted, with_downloads
from src_models.windows import Box, pad_to_window

if TYPE_CHECKING:
    from src_models.inference.model import Model

Controls = dict[str, Any]
"""What the client may change while a request runs: `cancel`, and `view`."""
Events = Iterator[dict[str, Any]]


class Services:
    def __init__(self) -> None:
        self._model, self._ready = ReadyModel(), ReadySlide()
        self._slide: Slide | None = None
        self._queried: SlideIdentity | None = None

    def prepare_model(self, _: Controls, model: str, device: str | None) -> Events:
        yield {"download": self._model.prepare(model, device)}

    def prepare_slide(
        self, _: Controls, slide: str, series: int | None, pixel_size: tuple[float, float]
    ) -> Events:
        preparing = self._ready.prepare((slide, series), (pixel_size[0], pixel_size[1]))
        return converted(preparing, asdict)

    def release_slide(self, _: Controls) -> Events:
        self._ready.release()
        yield {}

    def segment(
        self,
        controls: Controls,
        slide: str,
        pixel_size: tuple[float, float],
        model: str,
        folder: str,
        shown: str | None,
        region: str | None,
        threshold: float | None,
        detect_tissue: bool,
        series: int | None = None,
        frame: str | None = None,
        device: str | None = None,
    ) -> Events:
        """Goes on with the `shown` result, or one in `folder`, if it has these settings.

        Another result takes over the corrections of the one that was last in use.
        `frame` is the fingerprint of the slide as it is turned on screen.
        """
        opened = yield from converted(self._ready.take((slide, series)), asdict)
        with ExitStack() as stack:
            stack.callback(self._ready.keep, (slide, series), opened)
            stack.enter_context(self._model.running())
            opened = opened.in_frame_of(frame) if frame else opened
            opened.pixel_size = pixel_size[0], pixel_size[1]
            check_output(Path(folder, f"{opened.fingerprint[:8]}{SUFFIX}"))
            loading = with_downloads("Loading the model", partial(self._model.load, model, device))
            loaded = yield from converted(loading, asdict)
            yield asdict(Progress("Starting", note=loaded.device_note))
            out, corrected = _place_result(opened, loaded, detect_tissue, Path(folder), shown)
            events = run_engine(
                opened,
                out,
                loaded,
                region=shapely.from_wkb(region),
                threshold=threshold,
                detect_tissue=detect_tissue,
                corrections=corrected,
                view=lambda: Box(*controls["view"]) if controls.get("view") else None,
            )
            for event in stack.enter_context(closing(events)):
                yield asdict(event) | {"result": str(out), "device": str(loaded.device)}
            clear_failure(out.parent, opened.path, opened.series)

    def queries(self, _: Controls, result: str, slides: list[str], x: float, y: float) -> Events:
        """The queries of the window whose centre is nearest to a point in the result's pixels."""
        provenance = read_provenance(Path(result))
        bundle = open_bundle(provenance.model.source)
        if bundle.fingerprint != provenance.model.fingerprint:
            raise EvsegError(
                f"{bundle.folder}: is no longer the model that made this result. Segment again."
            )
        image = Resampled(self._slide_of(Path(result), provenance, slides), provenance.settings.mpp)
        grid = provenance.grid
        extent = grid.extent(Box.cell(*grid.nearest(y, x)))
        window = pad_to_window(image.read(extent)[0], grid.window)
        model = self._model.for_queries(bundle)
        from src_models.inference.queries import describe_queries

        yield {"extent": asdict(extent), "queries": describe_queries(model, window)}

    def embed(self, _: Controls, encoder: str, text: str) -> Events:
        def work() -> list[float]:
            with self._model.loading:
                from src_models.encoders.text import embed_texts

                return embed_texts(encoder, [text])[0].tolist()

        embedding = yield from converted(with_downloads("Loading the text encoder", work), asdict)
        yield {"embedding": embedding}

    def train(self, _: Controls, plan: dict[str, Any]) -> Events:
        return run_plan(Plan.model_validate(plan))

    def _slide_of(self, result: Path, provenance: Provenance, elsewhere: list[str]) -> Slide:
        """The last one stays open, since a flat image takes seconds to decode."""
        slide, wanted = self._slide, provenance.slide
        if not slide or self._queried != wanted:
            slide = self._slide = slide_of(result, elsewhere)
            self._queried = wanted
        if slide is None:
            raise EvsegError(f"{wanted.path}: is not there any more. Open the slide.")
        return slide


def _place_result(
    slide: Slide, model: Model, detect_tissue: bool, folder: Path, shown: str | None
) -> tuple[Path, Path | None]:
    """The result to write, and the one whose corrections it takes over."""
    wanted = provenance_for(Resampled(slide, model.mpp), model, detect_tissue)
    known = [Path(shown)] if shown and is_result(Path(shown)) else []
    known = [path for path in known if read_provenance(path).slide.matches(slide)]
    known += results_of(folder, slide)
    fitting = (path for path in known if not read_provenance(path).difference(wanted))
    out = next(fitting, None) or path_by_settings(folder, slide, wanted)
    return out, known[0] if known and known[0] != out else None
