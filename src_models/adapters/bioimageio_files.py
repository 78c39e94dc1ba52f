"""The files of a bioimage.io package: in a zip, in a folder, or downloaded from the zoo by name.

The library fetches whatever a description names, even to validate it. So it is shown only local
files, and the few downloads that a model needs are made here.
"""

import hashlib
import re
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import platformdirs

from src_models.errors import EvsegError
from src_models.support.downloads import download
from src_models.support.trust import ModelFile

ZOO = "bioimage.io/"
DESCRIPTIONS = "rdf.yaml", "bioimageio.yaml"
_RUN_WITH = "inputs", "outputs", "weights"


class PackageFiles:
    """A package's validated `description`, and the files that it names."""

    def __init__(self, location: str) -> None:
        from bioimageio import spec

        self.location, self._urls = location, dict[str, str]()
        self._path, self._url = Path(location), ""
        if location.startswith(ZOO) and not self._path.exists():
            self._fetch_description(spec.settings.collection_http_pattern)
        self._path.stat()
        opened = spec.utils.open_bioimageio_yaml(self._path.absolute())
        self.content: dict[str, Any] = {
            key: self._with_local_sources(value) if key in _RUN_WITH else value
            for key, value in opened.content.items()
        }
        digest = hashlib.sha256(opened.unparsed_content.encode()).hexdigest()
        self.own_file = ModelFile(f"{location}/{opened.original_file_name}", digest, runs_code=True)
        """The description itself, which counts as code if it says what to call."""
        if str(self.content.get("format_version")).startswith(("0.3", "0.4")):
            raise EvsegError(
                f"{location}: states no resolution, for which its old format has no place. Run "
                "`bioimageio update-format` on it, and give its axes x and y a scale and a unit."
            )
        if any(tensor.get("output_of") for tensor in self.content.get("inputs", ())):
            raise ValueError("it takes the output of another model, and not a picture")
        context = spec.ValidationContext(
            root=opened.original_root, perform_io_checks=False, log_warnings=False
        )
        self.description: Any = spec.build_description(self.content, context=context)
        for error in self.description.validation_summary.errors:
            place = ".".join(map(str, error.loc))
            raise ValueError(f"it is no valid bioimage.io package: {place}: {error.msg}")
        if self.description.type != "model":
            raise ValueError(f"it is a bioimage.io {self.description.type}, and not a model")

    def fetch(self, entry: Any, *, runs_code: bool = False) -> ModelFile:
        """Download a file of the description if need be, and check it against its checksum."""
        name, place = str(entry.source), entry.source.absolute()
        if self._url and not place.exists():
            if not place.resolve().is_relative_to(self._path.resolve()):
                raise ValueError(f"its file {name} lies outside the package")
            url = self._urls.get(name) or urljoin(self._url, quote(name))
            download(url, place, f"{self.location}/{name}", entry.sha256 and str(entry.sha256))
        if not place.exists():
            raise EvsegError(
                f"{self.location}: lacks {self._urls.get(name, name)}. Download the whole package, "
                "or make one with `bioimageio package`."
            )
        with place.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        if entry.sha256 and str(entry.sha256) != digest:
            raise ValueError(f"{name} does not match its checksum")
        return ModelFile(f"{self.location}/{name}", digest, runs_code)

    def _fetch_description(self, url_pattern: str) -> None:
        name = self.location.removeprefix(ZOO)
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"a name in the zoo looks like {ZOO}affable-shark")
        self._url = url_pattern.format(bioimageio_id=name)
        cache = platformdirs.user_cache_path("napari-evseg", appauthor=False)
        self._path = cache / "bioimageio" / name
        description = self._path / DESCRIPTIONS[0]
        # A description that was refused came with no other file, and may have been mended since.
        if not description.exists() or not set(self._path.iterdir()) - {description}:
            download(self._url, description, self.location)

    def _with_local_sources(self, content: Any) -> Any:
        """Return a copy of YAML content in which each file's URL is replaced by the file's name."""
        if isinstance(content, list):
            return list(map(self._with_local_sources, content))
        if not isinstance(content, dict):
            return content
        content = {key: self._with_local_sources(value) for key, value in content.items()}
        if isinstance(url := content.get("source"), str) and "://" in url:
            path = PurePosixPath(urlsplit(url).path.removesuffix("/content"))  # As Zenodo has it
            content["source"], self._urls[path.name] = path.name, url
        return content
