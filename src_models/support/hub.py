"""Folders of model files, from disk or the Hugging Face hub. What is cached needs no network."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_session, snapshot_download
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from src_models.errors import EvsegError, cause_of
from src_models.support.downloads import byte_counter, check_may_download

constants.HF_HUB_DISABLE_TELEMETRY = True  # In case another plugin imported it before we were.
_PATIENCE_SECONDS = 10
_CONFIG = "config.json"


def fetch(
    source: str,
    attempts: Sequence[list[str]],
    is_complete: Callable[[Path], bool],
    revision: str | None = None,
) -> Path:
    """The folder of `source`, which is a path or a hub id.

    Each of `attempts` is a list of file patterns. They are tried in turn, first in the cache and
    then on the hub, until the folder `is_complete`.
    """
    if Path(source).is_dir():
        return Path(source)
    if not _is_hub_id(source):
        raise EvsegError(
            f"{source}: is neither a folder nor a Hugging Face id (owner/name). Check the path."
        )
    for offline in (True, False):
        if not offline:
            check_may_download(source)
            _check_reachable(source)
        for patterns in attempts:
            try:
                folder = _snapshot(source, revision, patterns, offline)
            except Exception as error:  # The hub client passes on its HTTP library's own errors.
                if offline:
                    continue
                raise EvsegError(
                    f"{source}: is not a folder, and could not be downloaded ({cause_of(error)}). "
                    "Check the name, the connection and the disk. If the model is gated, ask for "
                    f"access at https://huggingface.co/{source} and run `hf auth login`."
                ) from error
            if is_complete(Path(folder)):
                return Path(folder)
    raise EvsegError(
        f"{source}: lacks the files that such a model needs. See https://huggingface.co/{source}."
    )


def fetch_config(source: str) -> dict[str, Any]:
    """The `config.json` of a folder or a hub id, which tells its kind before any large download.

    It is empty if a folder has none, or if it cannot be read.
    """
    folder = fetch(source, [[_CONFIG]], lambda found: (found / _CONFIG).exists())
    try:
        config = json.loads((folder / _CONFIG).read_bytes())
    except (OSError, ValueError):
        return {}
    return config if isinstance(config, dict) else {}


def _check_reachable(source: str) -> None:
    """Ask once. The download itself would try again for half a minute."""
    try:
        get_session().head(constants.ENDPOINT, timeout=_PATIENCE_SECONDS, follow_redirects=False)
    except Exception as error:  # The hub client passes on its HTTP library's own errors.
        raise EvsegError(
            f"{source}: is not on this machine, and could not be downloaded, since the Hugging "
            "Face hub cannot be reached. Check the connection. Or run `evseg download` on a "
            "machine that is online, copy the folder that it names, and set HF_HUB_CACHE to the "
            "copy."
        ) from error


def _snapshot(source: str, revision: str | None, patterns: list[str], offline: bool) -> str:
    get = partial(snapshot_download, source, revision=revision, allow_patterns=patterns)
    if offline:
        return str(get(local_files_only=True))
    with byte_counter(source) as counter:
        return str(get(tqdm_class=counter))


def _is_hub_id(source: str) -> bool:
    try:
        validate_repo_id(source)
    except HFValidationError:
        return False
    return "/" in source
