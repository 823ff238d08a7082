"""This module reads the text and YAML files that users write, within limits on their size."""

import os
from typing import Any

import yaml

from kapso.errors import InputError

MAX_TEXT_CHARACTERS = 1_000_000
MAX_YAML_VALUES, MAX_YAML_DEPTH, MAX_YAML_DIGITS = 20_000, 50, 100


def read_yaml(path: str | os.PathLike[str], what: str, example: str) -> dict[Any, Any]:
    """Return the mapping in a YAML file, or raise `InputError`.

    For the error messages, `what` says what kind of file it is, and `example` is a valid line.
    """
    text = read_user_text(path, what)
    try:
        written = yaml.load(text, _StrictLoader) or {}
    # PyYAML lets Python's own errors through for values such as 2027-13-45 and `!!bool x`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(written, dict):
        raise InputError(f"{path} must hold keys with values, such as `{example}`.")
    return written


def read_user_text(path: str | os.PathLike[str], what: str) -> str:
    """Return a UTF-8 file's text, or raise an `InputError` that calls the file `what`."""
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_CHARACTERS + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the {what} {path}: {error.strerror}. Check the path."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(
            f"The {what} {path} has over {MAX_TEXT_CHARACTERS:,} characters. Shorten it."
        )
    return text


class _StrictLoader(yaml.SafeLoader):
    """A safe loader that also refuses huge documents and repeated keys.

    YAML lets a repeated key silently replace the first, and with it perhaps a budget.
    """

    _depth = _values = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._depth, self._values = self._depth + 1, self._values + 1
        _check_size(self._values, self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        """Check the size with aliases expanded: a few can stand for billions of values."""
        waiting, seen, characters = [(node, 1)], 0, 0
        while waiting:
            inner, depth = waiting.pop()
            _check_size((seen := seen + 1) + len(waiting), depth, characters)
            if isinstance(inner, yaml.MappingNode):
                waiting += [(part, depth + 1) for pair in inner.value for part in pair]
            elif isinstance(inner, yaml.SequenceNode):
                waiting += [(part, depth + 1) for part in inner.value]
            elif inner.tag.endswith(":int") and len(inner.value) > MAX_YAML_DIGITS:
                raise ValueError(f"a number has over {MAX_YAML_DIGITS} digits. Put it in quotes.")
            else:
                characters += len(inner.value)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is set twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _check_size(values: int, depth: int, characters: int = 0) -> None:
    if values > MAX_YAML_VALUES or depth > MAX_YAML_DEPTH or characters > MAX_TEXT_CHARACTERS:
        raise yaml.YAMLError(
            f"with its aliases it has over {MAX_YAML_VALUES:,} values, {MAX_YAML_DEPTH} levels or "
            f"{MAX_TEXT_CHARACTERS:,} characters. Make it smaller."
        )
