"""These functions check for optional dependencies, and tell the user how to install them."""

from importlib.util import find_spec

from kapso.errors import InputError

MODULES = {
    "local": ("xllamacpp", "gguf", "huggingface_hub"),
    "knowledge": ("onnxruntime", "tokenizers", "huggingface_hub"),
    "research": ("trafilatura", "ddgs"),
}
"""The modules of each extra that changes what Kapso does by default."""


def installed(*modules: str) -> bool:
    """Return whether all of `modules` are installed, without importing them."""
    return all(map(find_spec, modules))


def install_command(extra: str) -> str:
    """Return the command that installs `extra`."""
    return f'pip install ".[{extra}]"'


def remedy(extra: str) -> str:
    """Return a sentence that tells the user how to install `extra`."""
    return f"In Kapso's source folder, run: {install_command(extra)}"


def lacking(extra: str, purpose: str) -> str:
    """Return a message that says that `purpose` needs `extra`, and how to install it."""
    return f"{purpose} needs the `{extra}` extra. {remedy(extra)}"


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raise `InputError`, with the install command, unless all of `modules` are installed."""
    if not installed(*modules):
        raise InputError(lacking(extra, purpose))
