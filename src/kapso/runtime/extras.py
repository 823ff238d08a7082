"""Optional dependencies: a missing one gives one line with the install command."""

from importlib.util import find_spec

from kapso.errors import InputError

MODULES = {
    "local": ("xllamacpp", "gguf", "huggingface_hub"),
    "knowledge": ("onnxruntime", "tokenizers", "huggingface_hub"),
    "research": ("trafilatura", "ddgs"),
}
"""Of the extras that change what Kapso does by default."""


def installed(*modules: str) -> bool:
    """Without importing them."""
    return all(map(find_spec, modules))


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]"'


def remedy(extra: str) -> str:
    return f"In Kapso's source folder, run: {install_command(extra)}"


def lacking(extra: str, purpose: str) -> str:
    return f"{purpose} needs the `{extra}` extra. {remedy(extra)}"


def require(extra: str, purpose: str, *modules: str) -> None:
    if not installed(*modules):
        raise InputError(lacking(extra, purpose))
