"""This module reads declarations, which are comments such as `// kapso: 1..64` in any language."""

import io
import re
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from kapso.agents.tuner.constants import Bounds, Constant, Role, read_number
from kapso.errors import AgentUnavailable

MARK = "kapso:"

_COMMENT = re.compile(r"(?:<!--|//|/\*|\(\*|--|[#;%!])[ \t]{0,8}kapso:")
_COMMENT_END = re.compile(r"\*/|\*\)|-->|\s(?:#|//|--)\s")
_STRING = r""""(?:\\.|[^"\\])*"|'[^']*'"""
_CHOICE = re.compile(rf"\s*({_STRING}|[^\s|\"']+)\s*(?:\|(?=.)|$)")
_RANGE = re.compile(r"([^\s.]+(?:\.[^\s.]+)?|\.[^\s.]+)\s*\.\.\s*(\S+)(\s+log)?")
_NUMBER = re.compile(
    r"(?<![\w.])(?:(?<![)\]])-)?(?:\d[\d_]*(?:\.(?!\.)\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
    r"(?=(?:[uUlLfF]{1,3}|[iuf]\d+|[iu]size)?(?![\w.]))"
)
_NAME = re.compile(r"(?<!\w)[A-Za-z_]\w*")
_FORMS = "Write `kapso: 1..64`, `kapso: 1e-5..1 log`, `kapso: 8 | 16 | 32` or `kapso: fixed`."


@dataclass
class Declarations:
    """What the `kapso:` comments of one file say."""

    constants: list[Constant] = field(default_factory=list)
    fixed: list[range] = field(default_factory=list)
    """The stretches of text that `kapso: fixed` tells the tuner to leave alone."""


def read_declarations(path: str, text: str) -> Declarations:
    """Read a file's declarations. Raises `AgentUnavailable`, with the line, for a faulty one."""
    found = Declarations()
    for line_number, declaration, span in _comments(path, text):
        try:
            if declaration == "fixed":
                found.fixed.append(span)
            else:
                found.constants.append(_declared(declaration, text[span.start : span.stop], span))
        except ValueError as error:
            raise AgentUnavailable(
                f"{path}:{line_number}: cannot follow `kapso: {declaration}`: {error}. {_FORMS}"
            ) from None
    return found


def _comments(path: str, text: str) -> Iterator[tuple[int, str, range]]:
    """Yield each declaration's line number and text, and the span of the code that it is about.

    That code is before the comment, or else on the next line.
    """
    if MARK not in text:
        return
    commented = _python_comment_lines(text) if path.endswith(".py") else None
    lines = list(re.finditer(r"^.*$", f"{text}\n", re.MULTILINE))
    for number, line in enumerate(lines, 1):
        comment = _COMMENT.search(line[0])
        if comment and (commented is None or number in commented):
            declaration = _COMMENT_END.split(line[0][comment.end() :])[0].strip()
            span = range(line.start(), line.start() + comment.start())
            if not _NAME.search(code := line[0][: comment.start()]) and not _NUMBER.search(code):
                span = range(*lines[number].span())
            yield number, declaration, span


def _python_comment_lines(text: str) -> set[int]:
    """Return the lines with real comments, so that a string is not taken for a declaration."""
    lines = set()
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT:
                lines.add(token.start[0])
    return lines


def _declared(declaration: str, code: str, span: range) -> Constant:
    """Return the constant in `code` that the declaration is about. Raises `ValueError`."""
    if "|" in declaration:
        choices = _read_choices(declaration)
        literal = _find_choice(code, choices)
        start, end = span.start + literal.start(), span.start + literal.end()
        return Constant(start, end, _name(code, literal), literal[0], Role.DECLARED, choices)
    bounds = _read_bounds(declaration)
    literal, value = _find_number(code, bounds)
    start, end = span.start + literal.start(), span.start + literal.end()
    return Constant(start, end, _name(code, literal), value, Role.DECLARED, bounds=bounds)


def _read_choices(declaration: str) -> tuple[str, ...]:
    choices, position = [], 0
    while choice := _CHOICE.match(declaration, position):
        choices.append(choice[1])
        position = choice.end()
    if position < len(declaration) or len(set(choices)) < 2:
        raise ValueError("choices are two or more different values with `|` between them")
    return tuple(dict.fromkeys(choices))


def _find_choice(code: str, choices: tuple[str, ...]) -> re.Match[str]:
    longest_first = "|".join(map(re.escape, sorted(choices, key=len, reverse=True)))
    literals = list(re.finditer(rf"(?<![\w.-])(?:{longest_first})(?![\w.])", code))
    if not literals:
        raise ValueError("the line holds none of the choices, spelled as they are here")
    return literals[-1]


def _read_bounds(declaration: str) -> Bounds:
    match = _RANGE.fullmatch(declaration)
    low, high = (read_number(match[1]), read_number(match[2])) if match else (None, None)
    if not match or low is None or high is None:
        raise ValueError("it is neither a range of two numbers nor a list of choices")
    if low >= high:
        raise ValueError("the low end must be below the high end")
    if match[3] and low <= 0:
        raise ValueError("a log range must be above zero")
    return Bounds(low, high, log=bool(match[3]))


def _find_number(code: str, bounds: Bounds) -> tuple[re.Match[str], int | float]:
    """Find the last number within the bounds. It stays an integer only if both bounds are."""
    for literal in reversed(list(_NUMBER.finditer(code))):
        value = read_number(literal[0])
        if value is not None and bounds.low <= value <= bounds.high:
            whole = all(isinstance(number, int) for number in (value, bounds.low, bounds.high))
            return literal, value if whole else float(value)
    raise ValueError("the line holds no number within that range")


def _name(code: str, literal: re.Match[str]) -> str:
    """Return the last name before the value, skipping a type as in `let depth: usize = 4`."""
    before = code[: literal.start()]
    if "=" in before:
        before = re.split(r"(?<!:):(?!:)", before.rpartition("=")[0].rpartition(",")[2])[0]
    return str(next(reversed(_NAME.findall(before)), ""))
