"""The sample slide: a frozen breast carcinoma section by Andersson et al., Nat Commun 2021."""

from __future__ import annotations

import logging
import os
import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TYPE_CHECKING

from napari_evseg.slides.example.mark import TITLE
from napari_evseg.slides.location import cache_folder
from src_models.errors import EvsegError, cause_of
from src_models.support.downloads import byte_counter
from src_models.support.progress import LISTENER, Progress
from src_models.support.terminal import say

if TYPE_CHECKING:
    from napari_evseg.slides.slide import Slide

NAME = "BT10737_D2_HE.jpg"
URL = (
    "https://raw.githubusercontent.com/almaan/her2st/85df7411b987a7dec3feff9718b869a7a82091ec"
    f"/data/ST-imgs/B/B4/{NAME}"
)
SHA256 = "3cb165614ce2a13426381e450220dccac980cc9bda6a90fb041c28ca0e2c753d"
MPP = 0.69
FOLDER_VARIABLE = "EVSEG_SAMPLE_DIR"
HOW_TO_GET = (
    f"The sample could not be downloaded, so this is a {TITLE}. To get the real sample, run "
    f"`evseg download sample` where GitHub can be reached, and set {FOLDER_VARIABLE} to its folder."
)
SILENT_SECONDS, PATIENT_SECONDS = 4.0, 15.0
"""How long a first look waits for the next bytes of the sample, and for all of them."""


def fetch_sample() -> Path:
    """Return the sample's file, and download it (4 MB) unless it is there already."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    folder = _folder()
    try:
        if not _is_there():
            with byte_counter("the sample") as counter:
                pooch.retrieve(URL, SHA256, NAME, folder, progressbar=counter(total=1, unit="B"))
    except (OSError, ValueError) as error:
        raise EvsegError(
            f"{NAME}: the sample could not be downloaded ({cause_of(error)[:100]}). "
            f"Check the connection, or save {URL} in {folder}."
        ) from error
    return folder / NAME


def open_sample() -> Slide:
    """Open the sample. If it cannot be downloaded within seconds, open the drawn example."""
    from napari_evseg.slides.opening import open_slide

    if _is_there() or _arrives_soon():
        return open_slide(_folder() / NAME, mpp=MPP)
    from napari_evseg.slides.example.drawing import cached_example

    say(HOW_TO_GET)
    return open_slide(cached_example())


def _folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or cache_folder()).expanduser()


def _is_there() -> bool:
    import pooch

    file = _folder() / NAME
    return os.access(file, os.R_OK) and pooch.file_hash(str(file)) == SHA256


def _arrives_soon() -> bool:
    """Start downloading the sample, and return whether it arrives in time.

    A firewall that drops packets stalls the name lookup, and then each address in turn. No timeout
    covers all that, so the download runs on a thread that is left behind. If it is only slow, it
    goes on there, and serves the next start.
    """
    listener, started = LISTENER.get(), time.monotonic()
    last_heard, is_awaited = started, True
    download: Future[bool] = Future()

    def hear(event: Progress) -> None:
        nonlocal last_heard
        last_heard = time.monotonic()
        if listener and is_awaited:
            listener(event)

    def fetch() -> None:
        LISTENER.set(hear)
        try:
            fetch_sample()
            download.set_result(True)
        except EvsegError:
            download.set_result(False)

    threading.Thread(target=fetch, daemon=True).start()
    while not download.done():
        left = min(last_heard + SILENT_SECONDS, started + PATIENT_SECONDS) - time.monotonic()
        if left <= 0:
            break
        wait([download], left)
    is_awaited = False
    if listener:
        listener(Progress("Opening the sample", 1))
    return download.done() and download.result()
