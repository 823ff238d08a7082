"""This module reads, writes and merges a card's Markdown file.

The file has front matter, a title, free text, and the ledger as a table.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from kapso.errors import InputError
from kapso.lessons.cards import Card, Header, LedgerEntry
from kapso.text import printable

MOST_BYTES = 2_000_000
_LONGEST_HEADER, _MOST_NESTING = 20_000, 200
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*", re.MULTILINE)
_NESTING = re.compile(r"[\[{]|[-?] (?=[-?] )")
_TITLE = re.compile(r"^#[^\S\n]+(\S.*)", re.MULTILINE)
_EVIDENCE = re.compile(r"^##[^\S\n]Evidence[^\S\n]*$", re.MULTILINE)
_SUMMARY = re.compile(r"Status: \w+\. Reliability: [\d.]+ \([\w ]+\)\.")
_RULE = re.compile(r"[-:| ]+")
_COLUMNS = tuple(LedgerEntry.model_fields)

T = TypeVar("T")


class BrokenCard(InputError):
    """A card's file cannot be read."""


def parse(id_: str, content: bytes, place: str) -> Card:
    """Read a card from its file's content. Raises `BrokenCard`, which names it as `place`."""
    try:
        if len(content) > MOST_BYTES:
            raise ValueError(f"it has over {MOST_BYTES:,} bytes")
        return _parse(id_, printable(content.decode("utf-8-sig")).lstrip())
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text"
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'][:2]))}: {first['msg'].lower()}"
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        problem = " ".join(str(error).split())[:300]
    raise BrokenCard(f"The card {place} is broken: {problem}. Mend it, or restore it with git.")


def render(card: Card) -> str:
    """Return the text of a card's file."""
    fields = {"kind": card.header.kind, "expects": card.header.expects}
    given = fields | card.header.model_dump(exclude_defaults=True)
    flow = None if any(isinstance(value, list | dict) for value in given.values()) else False
    front = yaml.safe_dump(given, sort_keys=False, default_flow_style=flow, allow_unicode=True)
    record = card.track_record
    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, card.ledger)] if card.ledger else []
    parts = (
        "\n".join(["---", *card.comments, f"{front}---"]),
        f"# {card.title}",
        card.body,
        "## Evidence",
        f"Status: {card.status}. Reliability: {record.reliability:.2f} ({record.describe()}).",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        card.notes,
    )
    return "\n\n".join(filter(None, parts)) + "\n"


def merge(base: Card | None, ours: Card, theirs: Card) -> Card:
    """Merge two versions of a card, field by field.

    The ledgers are joined, and where both sides wrote, both texts are kept.
    """
    base = base or Card(ours.id, Header(), "")
    fields = _merge_value(*(card.header.model_dump() for card in (base, ours, theirs)))
    title = theirs.title if theirs.title != base.title else ours.title
    rival = f"Also titled: {ours.title}" if ours.title not in (title, base.title) else ""
    notes = _merge_text(base.notes, ours.notes, theirs.notes)
    return replace(
        ours,
        header=Header.model_validate(fields),
        title=title,
        body=_merge_text(base.body, ours.body, theirs.body),
        ledger=tuple(_merge_list(base.ledger, ours.ledger, theirs.ledger)),
        notes=f"{notes}\n\n{rival}".strip(),
        comments=tuple(_merge_list(base.comments, ours.comments, theirs.comments)),
    )


def _parse(id_: str, text: str) -> Card:
    front = _FRONT_MATTER.match(text)
    if text.startswith("---") and not front:
        raise ValueError("its front matter is not closed by a line of ---")
    if re.search(r"^<{7} ", text, re.MULTILINE):
        raise ValueError("it has the marks of a git conflict")
    rest = text[front.end() :] if front else text
    if not (title := _TITLE.search(rest)):
        raise ValueError("it has no title, a line that begins with `# `")
    body, *evidence = _EVIDENCE.split(rest[: title.start()] + rest[title.end() :], maxsplit=1)
    ledger, notes = _read_evidence("".join(evidence))
    source = front[1] if front else ""
    header = _read_header(source)
    own = str(header.model_dump()) if "#" in source else ""
    comments = (c.rstrip() for c in _COMMENT.findall(source) if c.split("'")[0][:12] not in own)
    return Card(id_, header, title[1].strip(), body.strip(), ledger, notes, tuple(comments))


def _read_header(source: str) -> Header:
    if len(source) > _LONGEST_HEADER or len(_NESTING.findall(source)) > _MOST_NESTING:
        raise ValueError("its front matter is too long or too deeply nested")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    if "&" in source and any(isinstance(t, yaml.AliasToken) for t in yaml.scan(source, loader)):
        raise ValueError("its front matter has a YAML alias")
    fields = yaml.load(source, loader) or {}
    if not isinstance(fields, dict):
        raise ValueError("its front matter must hold keys with values")
    return Header.model_validate({key: v for key, v in fields.items() if v is not None})


def _read_evidence(section: str) -> tuple[tuple[LedgerEntry, ...], str]:
    """Split the evidence section into the ledger and a person's notes.

    The ledger is the first table with its columns.
    """
    ledger, notes, in_ledger = [], [], False
    for line in section.split("\n"):
        cells = [cell.strip() for cell in line.strip().removeprefix("|").split("|")]
        is_row = line.lstrip().startswith("|")
        if is_row and cells[0] == _COLUMNS[0]:
            in_ledger = True
        elif is_row and in_ledger:
            ledger += [] if _RULE.fullmatch(line.strip()) else [_entry(cells)]
        elif not _SUMMARY.fullmatch(line.strip()):
            in_ledger = in_ledger and not line.strip()
            notes.append(line)
    return tuple(ledger), "\n".join(notes).strip()


def _entry(cells: list[str]) -> LedgerEntry:
    if len(cells) < len(_COLUMNS) or any(cells[len(_COLUMNS) :]):
        raise ValueError(f"the ledger's row for {cells[0]} must have {len(_COLUMNS)} cells")
    fields = {name: cell or None for name, cell in zip(_COLUMNS, cells, strict=False)}
    return LedgerEntry.model_validate(fields | {"values": json.loads(fields["values"] or "{}")})


def _cells(entry: LedgerEntry) -> list[str]:
    values = json.dumps(entry.values).replace("|", r"\u007c") if entry.values else None
    fields = entry.model_dump() | {"values": values}
    return ["" if fields[name] is None else str(fields[name]) for name in _COLUMNS]


def _merge_value(base: Any, ours: Any, theirs: Any) -> Any:
    if theirs in (base, ours) or ours == base:
        return ours if theirs == base else theirs
    if isinstance(ours, dict) and isinstance(theirs, dict):
        sides = (base or {}, ours, theirs)
        merged = {key: _merge_value(*(side.get(key) for side in sides)) for key in theirs | ours}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(ours, list) and isinstance(theirs, list):
        return _merge_list(base or [], ours, theirs)
    return theirs or ours


def _merge_list(base: Sequence[T], ours: Sequence[T], theirs: Sequence[T]) -> list[T]:
    """Join two lists, without the items of `base` that either side removed."""
    old, own, their = ({repr(item): item for item in side} for side in (base, ours, theirs))
    dropped = old.keys() - (own.keys() & their.keys())
    return [item for key, item in (their | own).items() if key not in dropped]


def _merge_text(base: str, ours: str, theirs: str) -> str:
    if base in (ours, theirs):
        return ours if theirs == base else theirs
    paragraphs = (text.split("\n\n") for text in (base, ours, theirs))
    return "\n\n".join(_merge_list(*paragraphs)).strip()
