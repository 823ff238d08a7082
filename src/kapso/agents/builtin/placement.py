"""This module decides which file each part of a reply is for, and makes the changes."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from posixpath import basename, splitext

from kapso.agents.builtin.edits import PendingChanges, check_complete, relative_path, replace_once
from kapso.agents.builtin.reply import CodeBlock, ParsedReply, SearchReplace, UnusableReply
from kapso.brief.brief import Brief
from kapso.brief.file_ranking import FileKind, file_kind, languages
from kapso.workspace.layout import EVALUATION_DIR

_DEFINITION = re.compile(
    r"(?:(?:export|async|pub) )*(?:def|class|function|func|fn|struct) (\w+)"
    r"|(?!(?:assert|await|del|elif|for|if|raise|return|while|with) )"
    r"(?:[\w:<>*&]+ ){1,4}[*&]?(\w+)\([^;]*(?:\{|$)"
)
_SETTING = re.compile(r"""^(?:const |let |var |[ {]*")?(\w+)"? ?[:=]""", re.MULTILINE)
_TERMINAL_SESSION = re.compile(r"\s*(\$ |>>> |(python3?|pip3?|uv|pytest|npm|cd) [^=(])")
_NOT_FILES = ("bash", "sh", "shell", "console", "output", "diff", "patch")


def apply_reply(reply: ParsedReply, brief: Brief, shown: Sequence[str]) -> list[str]:
    """Write the reply's blocks and edits to the worktree, and return the files that changed.

    `shown` lists the files that the model saw whole. If this raises `UnusableReply`, no file has
    changed.
    """
    return _Placement(reply, brief, shown).apply()


class _Placement:
    """Places the parts of one reply. The candidates are the brief's target and the shown files."""

    def __init__(self, reply: ParsedReply, brief: Brief, shown: Sequence[str]) -> None:
        self._parts = reply.parts
        self._brief = brief
        self._shown = shown
        self._changes = PendingChanges(brief.folder)
        others = [f"{EVALUATION_DIR}/requirements.txt"] if brief.writes_evaluator else shown
        self._known = list(dict.fromkeys([brief.target, *others]))

    def apply(self) -> list[str]:
        edits = [part for part in self._parts if isinstance(part, SearchReplace)]
        blocks = [part for part in self._parts if isinstance(part, CodeBlock)]
        files = self._whole_files(blocks, guess=not edits)
        if not files and not edits:
            raise UnusableReply(f"The reply has no code for {self._brief.target} or another file.")
        for path, text in files.items():
            self._overwrite(path, text)
        for edit in edits:
            path = self._resolve(edit.path) if edit.path else self._file_to_edit(edit)
            text = replace_once(path, self._changes.read(path), edit.search, edit.replace)
            self._changes.write(path, text)
        return self._changes.save()

    def _whole_files(self, blocks: Sequence[CodeBlock], *, guess: bool) -> dict[str, str]:
        """Return the new text of each file. With `guess`, blocks without a name count too."""
        alone = sum(not _is_terminal_session(block) for block in blocks) <= 1
        by_file: dict[str, list[CodeBlock]] = {}
        for block in blocks:
            path = self._named_file(block) or (
                self._guess_file(block, alone=alone) if guess else None
            )
            if path and not _is_usage_example(block, path, self._changes.read(path)):
                by_file.setdefault(path, []).append(block)
        return {
            path: _choose_block(path, self._changes.read(path), some)
            for path, some in by_file.items()
        }

    def _named_file(self, block: CodeBlock) -> str | None:
        if self._brief.writes_evaluator and "from kapso_referee import" in block.text:
            return self._brief.target
        return self._resolve(block.path) if block.path else None

    def _guess_file(self, block: CodeBlock, *, alone: bool) -> str | None:
        """Return the file that an unnamed block most resembles, or None if that is unclear.

        `alone` says that the reply has no other block that could be a file.
        """
        mention = self._resolve(block.mention) if block.mention else None
        fitting = [path for path in self._known if _fits_language(block, path)]
        editable = [path for path in fitting if not self._brief.rules.refusal(path)]
        overlaps = {path: _overlap(self._changes.read(path), block.text) for path in editable}
        most = max(overlaps.values(), default=0)
        likely = [path for path in editable if overlaps[path] == most]
        for path in fitting:
            if not most and path not in editable and _quotes(block, self._changes.read(path)):
                return path if path == mention else None
        if mention in likely:
            return mention
        if mention and not (alone and likely) and self._is_new_file(block, mention):
            return mention
        if not most and not block.language:
            likely = [path for path in likely if path == self._brief.target]
        if len(likely) != 1:
            return None
        # With no name in common, the block must be the only thing that the file can be.
        is_first_code = block.language and not self._changes.read(likely[0]).strip()
        return likely[0] if most or alone or is_first_code or _definitions(block.text) else None

    def _is_new_file(self, block: CodeBlock, path: str) -> bool:
        if (
            path in self._brief.files
            or self._brief.rules.refusal(path)
            or not _fits_language(block, path)
        ):
            return False
        if file_kind(path) is FileKind.SOURCE:
            return bool(block.language and _definitions(block.text))
        return file_kind(path) is FileKind.SETTINGS

    def _resolve(self, name: str) -> str:
        """Return the path that `name` means: a file in the brief, unless the root has its own."""
        path = relative_path(name, self._brief.folder)
        namesakes = [known for known in self._known if known.endswith(f"/{path}")]
        return namesakes[0] if len(namesakes) == 1 and path not in self._brief.files else path

    def _file_to_edit(self, edit: SearchReplace) -> str:
        """Return the one file in which an unnamed edit matches, or else the brief's target."""
        editable = [path for path in self._known if not self._brief.rules.refusal(path)]
        matching = []
        for path in editable:
            with suppress(UnusableReply):
                replace_once(path, self._changes.read(path), edit.search, edit.replace)
                matching.append(path)
        if len(matching) > 1:
            raise UnusableReply(f"An edit fits {' and '.join(matching[:3])}. Name its file.")
        return matching[0] if matching else self._brief.target

    def _overwrite(self, path: str, text: str) -> None:
        """Replace a whole file, unless that loses code that the model left out or never saw."""
        old = self._changes.read(path)
        if old.strip() and not self._brief.rules.refusal(path):
            if path not in self._shown and not self._brief.writes_evaluator:
                raise UnusableReply(f"You have not seen all of {path}. Use SEARCH/REPLACE on it.")
            if not text.strip():
                raise UnusableReply(f"The code block for {path} is empty.")
            check_complete(path, old, text)
        # A first line that names the file was taken for a label; keep it if the file has it.
        heading = old.partition("\n")[0]
        if heading.lstrip("#/ ") in (path, basename(path)) and not text.startswith(heading):
            text = f"{heading}\n{text}"
        self._changes.write(path, text)


def _fits_language(block: CodeBlock, path: str) -> bool:
    return not block.language or block.language in languages(path)


def _is_terminal_session(block: CodeBlock) -> bool:
    return block.language in _NOT_FILES or bool(_TERMINAL_SESSION.match(block.text))


def _quotes(block: CodeBlock, text: str) -> bool:
    """Return whether most of the block's lines are from `text`."""
    lines = {line.strip() for line in block.text.split("\n")} - {""}
    return 2 * len(lines & {line.strip() for line in text.split("\n")}) > len(lines)


def _choose_block(path: str, old: str, blocks: Sequence[CodeBlock]) -> str:
    """Return the text of the last block that changes the file and is most like it."""

    def preference(block: CodeBlock) -> tuple[int, ...]:
        overlap, changes = _overlap(old, block.text), block.text.split() != old.split()
        return (bool(block.path), overlap > 0, changes, bool(_definitions(block.text)), overlap)

    best = max(reversed(blocks), key=preference)
    if not best.path:
        _check_not_an_excerpt(path, old, best.text)
    return best.text


def _is_usage_example(block: CodeBlock, path: str, old: str) -> bool:
    """Return whether the block shows how to run or use the file, and is not the file."""
    if not block.text.strip():
        return not block.path
    if file_kind(path) is FileKind.PROSE or "sh" in languages(path):
        return False
    if _is_terminal_session(block):
        return True
    if block.path:
        return False
    module = re.escape(splitext(basename(path))[0])
    if re.search(rf"^(from|import) {module}\b", block.text, re.MULTILINE):
        return True
    return not _definitions(block.text) and bool(_calls(block.text) & _definitions(old))


def _check_not_an_excerpt(path: str, old: str, new: str) -> None:
    """Raise `UnusableReply` if `new` looks like only some of the definitions of `old`."""
    had, has = _definitions(old), _definitions(new)
    lost = sorted(had - has)
    words = Counter(re.findall(r"\w+", new))
    # A name that is called, and that no other line could define or import.
    undefined = [name for name in lost if words[name] == new.count(f"{name}(") > 0]
    if had & has and (len(lost) > 2 * len(has) or set(undefined) & _calls(new)):
        raise UnusableReply(f"That is only a part of {path}: {lost[0]} is missing. Send all of it.")


def _definitions(text: str) -> set[str]:
    """Return the names of the top-level functions and classes, in any common language."""
    found = (_DEFINITION.match(line[:300]) for line in text.split("\n"))
    return {match[1] or match[2] for match in found if match}


def _calls(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w.])(\w+)\(", text))


def _overlap(old: str, new: str) -> int:
    """Count the functions and classes that both texts define, or variables if `old` has none."""
    if had := _definitions(old):
        return len(had & _definitions(new))
    return len(set(_SETTING.findall(old)) & set(_SETTING.findall(new)))
