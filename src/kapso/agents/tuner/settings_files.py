"""This module finds the constants in JSON, TOML and YAML. A file that does not parse has none."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import yaml

from kapso.agents.tuner.constants import Constant, Role, constant_at

_TOKEN = re.compile(
    r"""
    \"\"\"(?:\\.|[^\\])*?\"{3,5} | '''.*?'{3,5} | "(?:\\.|[^"\\])*" | '[^']*'
    | \#[^\n]* | [\w.+-]+ | \S | \n
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass
class _Container:
    """An object, table or list that `_scan` is inside."""

    name: str
    index: int | None = None
    """The position of the item being read, or None if this is not a list."""
    key: str = ""

    def item_name(self) -> str:
        if self.index is None:
            return f"{self.name}.{self.key}".strip(".")
        return f"{self.name}[{self.index}]"


def json_constants(text: str) -> Iterator[Constant]:
    """Yield the numbers and booleans of a JSON document."""
    return _scan(text, ":") if _parses(json.loads, text) else iter(())


def toml_constants(text: str) -> Iterator[Constant]:
    """Yield the numbers and booleans of a TOML document."""
    return _scan(text, "=") if _parses(tomllib.loads, text) else iter(())


def yaml_constants(text: str) -> Iterator[Constant]:
    """Yield the unquoted numbers and booleans of a YAML file."""
    try:
        pending = [(document, "") for document in yaml.compose_all(text, yaml.SafeLoader)]
    except (yaml.YAMLError, RecursionError):
        return
    seen = set()  # an alias leads to a node a second time, or round in a circle
    while pending:
        node, name = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if not isinstance(node, yaml.ScalarNode):
            pending.extend(reversed(_yaml_items(node, name)))
        elif not node.style:
            # Measured from the end, since the start mark takes in an anchor or a tag.
            end = node.end_mark.index
            if constant := constant_at(text, end - len(node.value), end, name, Role.SETTING):
                yield constant


def _yaml_items(node: yaml.Node, name: str) -> list[tuple[yaml.Node, str]]:
    if isinstance(node, yaml.SequenceNode):
        return [(item, f"{name}[{index}]") for index, item in enumerate(node.value)]
    named = [(key.value, item) for key, item in node.value if isinstance(key, yaml.ScalarNode)]
    return [(item, f"{name}.{key}".lstrip(".")) for key, item in named]


def _parses(load: Callable[[str], object], text: str) -> bool:
    try:
        load(text)
    except (ValueError, RecursionError):
        return False
    return True


def _scan(text: str, assignment: str) -> Iterator[Constant]:
    """Walk valid JSON or TOML by tokens, since their own parsers do not say where a value is."""
    stack = [_Container("")]
    run: list[re.Match[str]] = []  # the tokens of one key, one value or one table header
    for token in _TOKEN.finditer(f"{text}\n"):
        top, mark = stack[-1], token[0]
        if mark == assignment:
            top.key, run = _joined(run), []
        elif mark in ("[", "]") and assignment == "=" and len(stack) == 1 and not top.key:
            top.name, run = _joined(run) or top.name, []
        elif mark in ("[", "{"):
            stack.append(_Container(top.item_name(), 0 if mark == "[" else None))
        elif mark in (",", "]", "}") or (mark == "\n" and len(stack) == 1):
            span = (run[0].start(), run[-1].end()) if run else (0, 0)
            if constant := constant_at(text, *span, top.item_name(), Role.SETTING):
                yield constant
            top.key, top.index, run = "", None if top.index is None else top.index + 1, []
            if mark in "]}":
                stack.pop()
        elif mark[0] not in "#\n":
            run.append(token)


def _joined(tokens: list[re.Match[str]]) -> str:
    return "".join(token[0].strip("\"'") for token in tokens)
