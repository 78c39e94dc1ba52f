"""Opening napari with the panel, for `evseg view`."""

import gc

import napari

from napari_evseg.plugin.docks import show_panel
from napari_evseg.plugin.layers.sources import prepare_for_layers
from napari_evseg.plugin.panel import Panel


def launch(path: str | None) -> None:
    """Show a slide, a result or a cohort, or with None the sample, until the window is closed."""
    open_window().workspace.open(path)
    napari.run()


def open_window() -> Panel:
    panel = show_panel(napari.Viewer(title="napari-evseg"))
    prepare_for_layers()
    gc.freeze()  # Or each full collection walks napari's modules, and the window stalls.
    return panel
