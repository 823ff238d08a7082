"""What an agent is told, cut to the room that its model has."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path

from kapso.brief.agent_report import latest_notes
from kapso.brief.attempts import Attempts
from kapso.brief.file_ranking import SCANNED_BYTES, FileRanking, expected_file, languages
from kapso.brief.provider import Reference
from kapso.brief.repo_memory import RepoMemory
from kapso.brief.safe_folder import SafeFolder
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment, Result
from kapso.text import clip, macros, one_line, printable
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.layout import DATA_DIR, EVALUATION_DIR

DEFAULT_LIMIT = 60_000
WRITTEN_EVALUATOR = f"{EVALUATION_DIR}/evaluate.py"

_ORDER = (
    "goal", "context", "rules", "data", "reference", "code", "others", "memory", "shelf", "parent",
    "tried", "advice", "answers",
)  # fmt: skip
_PLAIN_CODE = 2_000
"""A small model sees more than one file only if all of them are this short together."""
_MISSES = 20
_CARD, _PAGE, _ONE_TRY = 300, 900, 280
"""Characters for each."""
_DOCSTRING = re.compile(r'\A(?:#.*\n|\n)*"""(?s:(.*?))"""')


@dataclass(frozen=True)
class RenderedBrief:
    """A brief as one agent sees it."""

    text: str
    shown: tuple[str, ...]
    """The files that it holds whole and unredacted, most relevant first."""
    complete: bool
    """It holds all the editable code."""


@dataclass(frozen=True)
class Brief:
    """Costs nothing until it is rendered. `ContextManager` makes it."""

    goal: str
    context: str
    rules: EditRules
    redact: Callable[[str], str]
    worktree: Path
    files: Sequence[str]
    data_dir: Path | None = None
    hidden: Sequence[Path] = ()
    objective: str = ""
    evaluator: str | None = None
    evaluator_file: str | None = None
    parent: Result | None = None
    attempts: Attempts | None = None
    repo_memory: Callable[[], RepoMemory] | None = None
    answers: Sequence[str] = ()
    hints: Sequence[str] = ()
    consult: Callable[["Brief"], Sequence[Reference]] | None = None
    advice: str = ""
    invites_ranges: bool = False
    """The tuner takes part, so the agent is asked to declare constants. A small model is not."""
    wanted_metric: str | None = None
    """Set when the job is to write the evaluator."""
    limited_metrics: Sequence[str] = ()
    """What else that evaluator must print, for the constraints."""
    rejected: str | None = None

    def render(self, limit: int = DEFAULT_LIMIT, *, code: bool = True) -> str:
        """At most `limit` characters. Without `code`, files are named but not shown."""
        return self.page(limit, code_limit=limit if code else 0).text

    def page(
        self, limit: int, *, code_limit: int = DEFAULT_LIMIT, plain: bool = False
    ) -> RenderedBrief:
        """`plain` is for small models, which read slowly and repeat what they are shown."""
        return _Layout(self, limit, code_limit, plain).fill()

    @cached_property
    def references(self) -> Sequence[Reference]:
        """The lessons and wiki pages that bear on this experiment."""
        return self.consult(self) if self.consult else ()

    @cached_property
    def target(self) -> str:
        """The file that most likely needs the change. It may not exist yet."""
        if self.wanted_metric is not None:
            return WRITTEN_EVALUATOR
        return self.main_file or expected_file(self.evaluator_text)

    @cached_property
    def main_file(self) -> str | None:
        essential = filter(self.ranking.is_essential, self.ranking.editable())
        code = (path for path in essential if not path.startswith(("README", "requirements")))
        candidates = chain(code, self._other_subjects())
        return next((path for path in candidates if self.folder.text(path, 1024) is not None), None)

    def _other_subjects(self) -> Iterator[str]:
        """Code that has a score without any source, such as a prompt or a page, is still code."""
        if self.parent and self.parent.score is not None:
            yield from (path for path in self.files if not self.rules.refusal(path))

    @cached_property
    def folder(self) -> SafeFolder:
        return SafeFolder(self.worktree)

    @cached_property
    def data(self) -> SafeFolder | None:
        """Less what is hidden inside it, such as the holdout."""
        return SafeFolder(self.data_dir, self.hidden) if self.data_dir else None

    @cached_property
    def evaluator_text(self) -> str:
        return self.folder.text(self.evaluator_file or "", SCANNED_BYTES) or ""

    @cached_property
    def interface(self) -> str:
        """What the evaluator's docstring says that it calls, if it does."""
        docstring = _DOCSTRING.match(self.evaluator_text)
        return one_line(self.redact(docstring[1]), 600) if docstring and "(" in docstring[1] else ""

    @cached_property
    def ranking(self) -> FileRanking:
        # Whoever writes the evaluator may change none of the code, but has to see it.
        rules = self.rules if self.wanted_metric is None else EditRules(self.files)
        ranking = FileRanking(self.folder, self.files, rules)
        ranking.notice(self.goal, 16)
        ranking.notice(f"{self.evaluator or ''}\n{self.evaluator_text}", 8)
        ranking.notice(" ".join(self.attempts.winners_files()) if self.attempts else "", 4)
        ranking.notice(self.parent.diagnostics if self.parent else "", 2)
        ranking.notice(self.context, 1)
        ranking.notice_modules(f"{self.goal} {self.evaluator or ''}", 3)
        ranking.follow_imports()
        return ranking


class _Layout:
    """Gives out the room by priority; the parts are then printed in reading order."""

    def __init__(self, brief: Brief, limit: int, code_limit: int, plain: bool) -> None:
        self._brief = brief
        self._limit = self._room = limit
        self._code_room = code_limit
        self._plain = plain
        self._say = macros("kapso.brief", "plain.md.j2" if plain else "full.md.j2")
        self._parts: dict[str, list[str]] = {slot: [] for slot in _ORDER}
        self._offered: set[str] = set()
        self._shown: list[str] = []
        self._memory_share = 1.0

    def fill(self) -> RenderedBrief:
        brief = self._brief
        self._add_clipped("goal", brief.goal, self._limit // 2, lambda t: self._say.goal(brief, t))
        self._add_answers_and_advice()
        self._add("rules", self._rules())
        self._add_latest_attempt()
        self._add_main_file()
        self._add_clipped("context", brief.context, self._share(0.6, 600), self._say.context)
        self._add_references()
        self._add_history()
        self._add_memory()
        self._add_data()
        if not self._plain and brief.evaluator_file:
            self._add_file("reference", brief.evaluator_file, self._room // 3)
        complete = self._add_other_files()
        text = "\n\n".join(part for slot in _ORDER for part in self._parts[slot])
        return RenderedBrief(text, tuple(self._shown), complete)

    def _rules(self) -> str:
        brief = self._brief
        if brief.wanted_metric is not None:
            return str(self._say.evaluator_rules(brief, brief.wanted_metric))
        protected = one_line(", ".join(brief.rules.protected()), 300)
        has_blocks = "EVOLVE-BLOCK-START" in (brief.folder.text(brief.target, SCANNED_BYTES) or "")
        return str(self._say.rules(brief, protected, has_blocks))

    def _add_answers_and_advice(self) -> None:
        brief, say = self._brief, macros("kapso.brief", "always.md.j2")
        if brief.answers:
            share = (self._room * 3 // 4 - len(say.answers(""))) // len(brief.answers)
            replies = (clip(printable(each).strip() or "(done)", share) for each in brief.answers)
            self._place("answers", say.answers("\n".join(replies)).strip())
        self._add_clipped("advice", brief.advice, self._room // 2, say.advice)
        self._add_clipped("advice", "\n".join(brief.hints), self._room // 2, say.hints)

    def _add_latest_attempt(self) -> None:
        brief, share = self._brief, self._share(0.5, 300)
        self._add_clipped("tried", brief.rejected or "", min(share, 3000), self._say.rejected)
        if brief.attempts is None or (latest := brief.attempts.latest()) is None:
            return
        if self._plain:
            last_words = latest.diagnostics.strip().rpartition("\n")[2]
            reason = "" if latest.status == "scored" else f"{latest.reason or ''} {last_words}"
            self._add_clipped("tried", reason, share, self._say.rejected)
        else:
            self._add_clipped("tried", brief.attempts.lines()[0], share, self._say.tried)

    def _add_main_file(self) -> None:
        brief = self._brief
        if brief.rejected and not self._plain:
            self._add_file("code", WRITTEN_EVALUATOR, self._room // 2)
        if brief.main_file is None:
            self._add_interface()
        elif not self._add_file("code", brief.main_file, self._room):
            share = min(self._room // 2, self._code_room)
            text = brief.redact(brief.folder.text(brief.main_file, SCANNED_BYTES) or "")
            if start := text[:share].rpartition("\n")[0]:
                self._add_code("code", brief.main_file, start, whole=False)

    def _add_interface(self) -> None:
        """With no code yet, only the evaluator says what to write."""
        brief = self._brief
        if self._plain and brief.interface:
            return  # a small model heeds it only at the very end, in the request
        share = self._room * 3 // 4
        if brief.evaluator_file and not self._add_file("reference", brief.evaluator_file, share):
            text = brief.interface or brief.evaluator_text
            self._add_clipped("reference", text, self._share(0.5, 1500), self._say.interface)

    def _add_references(self) -> None:
        brief, before = self._brief, self._room

        def lines(kind: str, length: int) -> Iterator[str]:
            for each in brief.references:
                if each.kind == kind:
                    name = "" if self._plain else f"[{one_line(each.id)}] "
                    words = " ".join(brief.redact(printable(each.text)).split())
                    yield name + (words if len(words) <= length else f"{words[: length - 3]}...")

        self._add_lines("shelf", lines("card", _CARD), self._share(0.3, 320), self._say.cards)
        # Lessons take their room from the campaign's memory, so that the whole stays under 4 KB.
        self._memory_share = max(0.2, 1 - (before - self._room) / 1400)
        length = min(_PAGE, self._share(0.3, 300) - 100)
        self._add_lines("shelf", lines("page", length), self._share(0.4, 300), self._say.pages)

    def _add_history(self) -> None:
        brief, parent = self._brief, self._brief.parent
        if parent is not None and (brief.main_file is not None or not self._plain):
            reason = one_line(brief.redact(parent.reason or ""), 200)
            self._add("parent", self._say.parent(parent, reason))
            if not self._plain or parent.score is None:
                share = min(4000, self._share(0.3, 300))
                self._add_clipped("parent", parent.diagnostics, share, self._say.output)
        if self._plain or brief.attempts is None:
            return
        latest = brief.attempts.latest()
        if latest is not None and latest.score is None:
            share = min(1500, self._room // 5)
            self._add_clipped("tried", latest.diagnostics, share, self._say.output)
        lines = brief.attempts.lines()[latest is not None :]
        # Long advice takes its room from here, so that the whole stays under 4 KB.
        share = self._memory(max(400, 850 - len(brief.advice)), 3, least=_ONE_TRY)
        self._add_lines("tried", lines, share, self._say.earlier)

    def _add_memory(self) -> None:
        brief = self._brief
        if self._plain or brief.attempts is None:
            return
        notes = latest_notes(brief.attempts.history, brief.attempts.current, 4, brief.redact)
        self._add_lines("memory", notes, self._memory(400, 4), self._say.notes)
        if brief.repo_memory is not None:
            claims = brief.repo_memory().most_useful(set(brief.ranking.related()), 5)
            lines = (brief.redact(each.describe()) for each in claims)
            self._add_lines("memory", lines, self._memory(450, 4), self._say.claims)

    def _add_data(self) -> None:
        if self._brief.data is not None:
            lines = map(self._brief.redact, _describe_data(self._brief.data))
            self._add_lines("data", lines, min(400, self._room // 3), self._say.data)

    def _add_other_files(self) -> bool:
        """Whether all the editable code is now shown."""
        ranking = self._brief.ranking
        related = ranking.related()
        if self._plain:
            self._code_room = min(self._code_room, _PLAIN_CODE - (self._limit - self._room))
        missed = []
        for path in ranking.editable():
            share = self._room if ranking.is_essential(path) else min(self._room, 2000)
            if self._plain and path not in related and path not in self._offered:
                share = 0
            if not self._add_file("code", path, share):
                missed.append(path)
            if len(missed) == _MISSES:
                break
        if not self._plain:
            self._add_lines("others", missed, self._memory(250, 1), self._say.others)
            for path in related[:_MISSES]:
                self._add_file("reference", path, self._room // 4)
        return not any(map(ranking.is_essential, missed))

    def _add_file(self, slot: str, path: str, share: int) -> bool:
        """False if it is left out for want of room."""
        if path in self._offered:
            return True
        share = max(0, min(share, self._code_room))
        # A character takes up to four bytes, so a text that passes the check below is whole.
        text = self._brief.folder.text(path, 4 * share + 1024)
        if text is not None:
            safe = self._brief.redact(text)
            if len(text) > share or not self._add_code(slot, path, safe, whole=True):
                return False
            if safe == text:
                self._shown.append(path)
        self._offered.add(path)
        return True

    def _add_code(self, slot: str, path: str, text: str, *, whole: bool) -> bool:
        locked = self._brief.rules.refusal(path) is not None
        added = self._add(slot, self._say.file(path, text, languages(path)[0], whole, locked))
        self._code_room -= len(text) * added
        return added

    def _add_lines(
        self, slot: str, lines: Iterable[str], share: int, say: Callable[[str], str]
    ) -> None:
        kept = []
        for line in lines:
            if (share := share - len(line) - 1) < 0:
                break
            kept.append(line)
        if kept:
            self._add(slot, say("\n".join(kept)))

    def _add_clipped(self, slot: str, text: str, share: int, say: Callable[[str], str]) -> None:
        text = self._brief.redact(printable(text)).strip()
        share = min(share, self._room - len(say("")) - 2)
        if text := clip(text, share):
            self._add(slot, say(text))

    def _add(self, slot: str, part: str) -> bool:
        return self._place(slot, self._brief.redact(part.strip()))

    def _place(self, slot: str, part: str) -> bool:
        if not part or len(part) > self._room:
            return False
        self._parts[slot].append(part)
        self._room -= len(part) + 2
        return True

    def _memory(self, most: int, part_of_room: int, least: int = 0) -> int:
        return min(max(least, int(most * self._memory_share)), self._room // part_of_room)

    def _share(self, fraction: float, most_when_plain: int) -> int:
        share = int(self._room * fraction)
        return min(share, most_when_plain) if self._plain else share


def _describe_data(data: SafeFolder) -> list[str]:
    """A line for each of the first entries, then how the first text files begin."""
    with os.scandir(data.root) as entries:
        found = [entry.name + "/" * entry.is_dir() for entry in islice(entries, 1000)]
    shown = (name for name in found if not (name.startswith(".") or data.hides(name)))
    names = sorted(filter(str.isprintable, shown))
    lines = [f"{DATA_DIR}/{name}" for name in names[:6]]
    if len(names) > len(lines):
        lines.append("and more")
    for name in names[:6]:
        if head := data.text(name, 4096):
            lines += [f"{name} begins:", *(line[:120] for line in head.splitlines()[:2])]
    return lines


class ContextManager:
    def __init__(
        self,
        *,
        goal: str,
        context: str,
        rules: EditRules,
        history: History,
        redact: Callable[[str], str],
        data_dir: Path | None = None,
        hidden: Sequence[Path] = (),
    ) -> None:
        self._rules = rules
        self._history = history
        self._redact = redact
        self._brief = partial(
            Brief, goal=goal, context=context, redact=redact, data_dir=data_dir, hidden=hidden
        )

    def brief(
        self,
        experiment: Experiment,
        worktree: Path,
        files: Sequence[str],
        objective: Objective,
        *,
        evaluator: str | None,
        evaluator_file: str | None,
        repo_memory: Callable[[], RepoMemory] | None = None,
        answers: Sequence[str] = (),
        advice: str = "",
        consult: Callable[[Brief], Sequence[Reference]] | None = None,
        invites_ranges: bool = False,
    ) -> Brief:
        """`evaluator` is the command that scores, and `evaluator_file` its script.

        `answers` are the user's replies to this experiment's requests. They alone are not redacted,
        since a secret may be just what was asked for. `advice` is from the search strategy.
        """
        return self._brief(
            rules=self._rules,
            worktree=worktree,
            files=files,
            objective=objective.describe(),
            evaluator=evaluator,
            evaluator_file=evaluator_file,
            parent=self._history.results.get(experiment.parent),
            attempts=None
            if experiment.operator == "restart"
            else Attempts(self._history, experiment.id, self._redact),
            repo_memory=repo_memory,
            answers=answers,
            advice=advice,
            hints=[hint.text for hint in self._history.hints],
            consult=consult,
            invites_ranges=invites_ranges,
        )

    def evaluator_brief(
        self,
        worktree: Path,
        files: Sequence[str],
        *,
        metric: str,
        limited: Sequence[str] = (),
        rejected: str | None,
    ) -> Brief:
        """Asks for an evaluator. `rejected` says why the one in the worktree was refused."""
        return self._brief(
            rules=EditRules(writing_evaluator=True),
            worktree=worktree,
            files=files,
            wanted_metric=metric,
            limited_metrics=limited,
            rejected=rejected,
            hints=[hint.text for hint in self._history.hints],
        )
