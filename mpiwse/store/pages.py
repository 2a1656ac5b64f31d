"""What the HTML pages share. Each needs no other file, and runs no script."""

from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2


def page_template(path: Path, **filters: Callable[[Any], str]) -> jinja2.Template:
    """It may include `head.html`, and has the filter `data_url` for the bytes of a PNG or the text of an SVG."""
    loader = jinja2.FileSystemLoader([path.parent, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(filters, data_url=_data_url)
    return environment.get_template(path.name)


def _data_url(image: bytes | str) -> str:
    kind, data = ("png", image) if isinstance(image, bytes) else ("svg+xml", image.encode())
    return f"data:image/{kind};base64,{b64encode(data).decode()}"
