"""This module builds the report as one HTML file, which may run its own script and load nothing."""

import json
from base64 import b64encode
from hashlib import sha256
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from kapso.errors import InputError

_ASSETS = Path(__file__).with_name("assets")
_STYLES = ("base", "overview", "explorer")
_SCRIPTS = ("common", "verdict", "chart", "tree", "diff", "inspector", "sections", "main")


def page(data: dict[str, Any]) -> str:
    """Return the HTML. Without `details` in the data, it is the live page, which asks for them."""
    style, script = _joined(_STYLES, "css"), _joined(_SCRIPTS, "js")
    policy = (
        f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return Template(_joined(("page",), "html")).substitute(
        policy=policy if "details" in data else f"{policy}; connect-src 'self'",
        title=escape(data["verdict"]["title"]),
        style=style,
        script=script,
        # With no "<" in it, no text can end the element or open a comment.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def save(html: str, file: Path) -> Path:
    """Write the page to `file`, and return that. Raises `InputError` if it cannot."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Name another file.") from None
    return file


def _joined(names: tuple[str, ...], suffix: str) -> str:
    return "\n".join((_ASSETS / f"{name}.{suffix}").read_text(encoding="utf-8") for name in names)


def _digest(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"
