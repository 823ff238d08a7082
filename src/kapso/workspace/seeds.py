"""These functions recognise random seeds in source code. To change one is luck, not progress."""

import re
from functools import lru_cache

from kapso.journal.units import words

_SEED_WORDS = frozenset(["seed", "seeds", "reseed", "srand", "srand48", "srandom"])
_GENERATOR = re.compile(
    r"(?:random|rng|prng)(?:state|key)?$|defaultrng$|^(?:mt19937(?:64)?|pcg64|newsource|mulberry32)$"
)
_NO_SEED = frozenset(["n", "num", "count", "size", "length", "len", "rate", "ratio", "fraction"])

_TOKEN = re.compile(
    r"""(?P<comment>(?:\#(?!\s*(?:define|include|if|el|endif|undef|pragma)|[\[!])|//)[^\n]*
                    |/\*.*?(?:\*/|\Z))
        |"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.){0,200}'
        |\n[ \t]*|\w+(?:(?<=\d)\.\d+)?|\S""",
    re.VERBOSE | re.DOTALL,
)
_LITERAL = re.compile(r"\d[\w.]*|None|null|nil|[\"']\d+[\"']")
_TYPE = re.compile(
    r"u?int\d*(?:_t)?|[ui](?:32|64|size)|number|long|Optional|Final|None|default|type"
)
_BETWEEN = frozenset("=:({-|")


@lru_cache(maxsize=4096)
def is_seed_name(name: str) -> bool:
    """Say whether `name` is that of a seed.

    `SPLIT_SEED` and `random_state` are; `n_seeds` and `speed` are not.
    """
    parts = words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    if _NO_SEED.intersection(parts):
        return False
    if _SEED_WORDS.intersection(part.rstrip("0123456789") for part in parts):
        return True
    joined = "".join(parts)
    return joined.endswith(("seed", "randomstate", "rngstate", "prngkey", "rngkey"))


def only_seeds_changed(before: str, after: str) -> bool:
    """Say whether the texts differ only in the values of seeds, comments and blank lines aside.

    Texts that do not differ at all give False.
    """
    old, new = _tokens(before), _tokens(after)
    if old == new or _masked(old) != _masked(new):
        return False
    # `//` starts a comment in C and divides in Python, where what follows it matters.
    return _divisions(before) == _divisions(after)


def _tokens(text: str) -> list[str]:
    """Split source code in any usual language into tokens, without comments and blank lines."""
    tokens: list[str] = []
    for match in _TOKEN.finditer("\n" + text.removeprefix("\ufeff").replace("\r\n", "\n") + "\n"):
        if match["comment"]:
            continue
        if match[0][0] == "\n" and tokens and tokens[-1][0] == "\n":
            tokens.pop()
        tokens.append(match[0])
    return tokens


def _masked(tokens: list[str]) -> list[str]:
    """Return the tokens without the literals that follow the name of a seed or a generator."""
    kept: list[str] = []
    open_brackets: int | None = None  # None: not in a seed's value.
    for previous, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if open_brackets is not None and _LITERAL.fullmatch(token):
            continue
        kept.append(token)
        if _starts_seed(token, previous, following):
            open_brackets = int(token.strip("\"'").startswith("--"))
        elif open_brackets is not None:
            open_brackets = _inside_value(token, previous, open_brackets)
    return kept


def _starts_seed(token: str, previous: str, following: str) -> bool:
    """Say whether `token` names a seed or a generator, so that a seed's value may follow."""
    name = token.strip("\"'")
    if len(name) > 60 or " " in name:
        return False
    is_called = following == "(" or name.lower() == "rng"
    builds_generator = (
        is_called and name != "random" and _GENERATOR.search(name.replace("_", "").lower())
    )
    return is_seed_name(name) or bool(builds_generator) or previous.startswith("mt19937")


def _inside_value(token: str, previous: str, open_brackets: int) -> int | None:
    """Return how many brackets are open in a seed's value after `token`. None ends the value."""
    if token == "[":
        return None if is_seed_name(previous) else open_brackets + 1  # An index is no seed.
    if token == "]":
        return max(0, open_brackets - 1)
    if token == "," or token[0] == "\n":
        return open_brackets or None
    return open_brackets if token in _BETWEEN or _TYPE.fullmatch(token) else None


def _divisions(text: str) -> list[str]:
    """Return what follows each `//` in the text, unless it looks like a language such as C."""
    if re.search(r"[;{]\s*?$", text, re.MULTILINE) and not re.search(
        r"^(?:def|import|from) ", text, re.M
    ):
        return []
    code = (line.partition("#")[0].strip() for line in text.splitlines())
    return ["".join(line.partition("//")[2].split()) for line in code if line.find("//") > 0]
