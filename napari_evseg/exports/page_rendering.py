"""Filling a page's template. A page holds its own style and script, and can load nothing else."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

_TEMPLATES = Path(__file__).with_name("templates")


def render(page: str, /, **values: Any) -> str:
    """Fill `<page>.html`. Of all scripts, only `<page>.js` may run in it."""
    script = (_TEMPLATES / f"{page}.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = _environment().get_template(f"{page}.html")
    return template.render(values, script=script, script_digest=digest)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
