"""A brief is the prompt that an agent gets for one experiment. This module builds it.

`ContextManager` makes a `Brief` for each experiment. The `Brief` only gathers the material; no file
is read until an agent calls `render` or `fit` with the size that its model can take. The wording
is in `templates/`: `full.md.j2`, or `plain.md.j2` for small models.

A brief holds the goal, the rules, the code, what has been tried and learned, and what the user and
the search strategy have to say. `_SECTIONS` lists these in the order in which they are printed.

To cut a brief to size, `_Layout.fill` adds the parts in another order, the most important first:

1. the goal, the user's replies and hints, the strategy's advice, and the rules;
2. the latest attempt, and the file that most likely needs the change;
3. the user's context, lessons and wiki pages, the parent's score and the earlier attempts;
4. other agents' notes and claims, a preview of the data, the evaluator, and the other files.

Each part may take a share of the characters that are left. Text that exceeds its share loses its
middle, and a list loses its last lines. A file is shown whole or not at all, except that the main
file may be shown by its start. Secrets are redacted before anything is cut.
"""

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
"""The most characters in a brief for a model with a large context."""
WRITTEN_EVALUATOR = f"{EVALUATION_DIR}/evaluate.py"
"""Where an agent writes the evaluator when the user has none."""

_SECTIONS = (
    "goal",
    "context",  # from the user
    "rules",
    "data",  # a preview of the data folder
    "supporting_code",  # the evaluator, and other related files
    "code",  # the editable files
    "omitted_files",  # the names of those that did not fit
    "memory",  # other agents' notes, and their claims about the repository
    "references",  # lessons from earlier campaigns, and wiki pages
    "parent",  # the score and output of the code that this experiment starts from
    "attempts",
    "advice",  # from the search strategy, then the user's hints
    "answers",  # the user's replies to this experiment's requests
)
_PLAIN_BRIEF_CHARACTERS = 2_000
"""A small model sees further files only as long as its brief stays about this short."""
_CARD_CHARACTERS, _PAGE_CHARACTERS, _ATTEMPT_CHARACTERS = 300, 900, 280
_MOST_OMITTED_FILES = 20
_DOCSTRING = re.compile(r'\A(?:#.*\n|\n)*"""(?s:(.*?))"""')


@dataclass(frozen=True)
class RenderedBrief:
    """A brief's text after it was cut to size, and which code that text holds."""

    text: str
    shown: tuple[str, ...]
    """The files that it holds whole and unredacted, most relevant first."""
    complete: bool
    """Whether it holds all the editable code."""


@dataclass(frozen=True)
class Brief:
    """The material for one experiment's prompt.

    Files are read, and lessons looked up and journaled as shown, only when it is rendered.
    """

    goal: str
    context: str
    rules: EditRules
    redact: Callable[[str], str]
    worktree: Path
    files: Sequence[str]
    data_dir: Path | None = None
    hidden: Sequence[Path] = ()
    """Paths that the agent must not see, such as a holdout inside `data_dir`."""
    objective: str = ""
    evaluator: str | None = None
    """The command that scores the code."""
    evaluator_file: str | None = None
    """The script that this command runs."""
    tests: str | None = None
    """The command whose tests must pass."""
    parent: Result | None = None
    """The result of the code that the experiment starts from."""
    attempts: Attempts | None = None
    """None for an agent that should not see what was tried, as after a `restart`."""
    repo_memory: Callable[[], RepoMemory] | None = None
    answers: Sequence[str] = ()
    """The user's replies. They alone are not redacted, since the request may be for a secret."""
    hints: Sequence[str] = ()
    """What the user has said while watching the campaign."""
    consult: Callable[["Brief"], Sequence[Reference]] | None = None
    """Looks up the `references`."""
    advice: str = ""
    """The direction that the search strategy gives."""
    invites_ranges: bool = False
    """Whether to ask the agent to declare constants for the tuner. A small model is never asked."""

    # These are set only when the agent's job is to write the evaluator.
    wanted_metric: str | None = None
    """The metric that the evaluator must print."""
    limited_metrics: Sequence[str] = ()
    """What else it must print, for the constraints."""
    rejected: str | None = None
    """Why the evaluator that is in the worktree was refused."""

    def render(self, limit: int = DEFAULT_LIMIT, *, code: bool = True) -> str:
        """Return the prompt, in at most `limit` characters. Without `code`, it only names files."""
        return self.fit(limit, code_limit=limit if code else 0).text

    def fit(
        self, limit: int, *, code_limit: int = DEFAULT_LIMIT, plain: bool = False
    ) -> RenderedBrief:
        """Cut the brief to `limit` characters, of which at most `code_limit` are code.

        `plain` gives the short form for small models, which read slowly and repeat what they see.
        """
        return _Layout(self, limit, code_limit, plain).fill()

    @property
    def writes_evaluator(self) -> bool:
        """Whether the agent's job is to write the evaluator, and not to improve the code."""
        return self.wanted_metric is not None

    @cached_property
    def references(self) -> Sequence[Reference]:
        """The lessons and wiki pages that are relevant to this experiment."""
        return self.consult(self) if self.consult else ()

    @cached_property
    def target(self) -> str:
        """The file that most likely needs the change. It may not exist yet."""
        if self.writes_evaluator:
            return WRITTEN_EVALUATOR
        return self.main_file or expected_file(self.evaluator_text)

    @cached_property
    def main_file(self) -> str | None:
        """The most relevant editable text file, or None if there is no code yet."""
        essential = filter(self.ranking.is_essential, self.ranking.editable())
        paths: Iterable[str] = (
            p for p in essential if not p.startswith(("README", "requirements"))
        )
        if self.parent and self.parent.score is not None:
            # What has a score without any source code, such as a prompt or a page, counts as code.
            paths = chain(paths, (path for path in self.files if not self.rules.refusal(path)))
        return next((path for path in paths if self.folder.text(path, 1024) is not None), None)

    @cached_property
    def folder(self) -> SafeFolder:
        """The worktree, for reading and writing without following links."""
        return SafeFolder(self.worktree)

    @cached_property
    def data(self) -> SafeFolder | None:
        """The user's data folder, without the `hidden` paths."""
        return SafeFolder(self.data_dir, self.hidden) if self.data_dir else None

    @cached_property
    def evaluator_text(self) -> str:
        """The source of the evaluator's script. It is empty if there is none."""
        return self.folder.text(self.evaluator_file or "", SCANNED_BYTES) or ""

    @cached_property
    def interface(self) -> str:
        """The evaluator's docstring, if that names the functions which the evaluator calls."""
        docstring = _DOCSTRING.match(self.evaluator_text)
        return one_line(self.redact(docstring[1]), 600) if docstring and "(" in docstring[1] else ""

    @cached_property
    def ranking(self) -> FileRanking:
        """The files by relevance. A mention in the goal counts most, then one in the evaluator."""
        # An agent that writes the evaluator may change none of the code, but has to see it.
        rules = EditRules(self.files) if self.writes_evaluator else self.rules
        ranking = FileRanking(self.folder, self.files, rules)
        ranking.add_mentions(self.goal, 16)
        ranking.add_mentions(f"{self.evaluator or ''}\n{self.evaluator_text}", 8)
        ranking.add_mentions(" ".join(self.attempts.winners_files()) if self.attempts else "", 4)
        ranking.add_mentions(self.parent.diagnostics if self.parent else "", 2)
        ranking.add_mentions(self.context, 1)
        ranking.add_module_mentions(f"{self.goal} {self.evaluator or ''}", 3)
        ranking.follow_imports()
        return ranking


class ContextManager:
    """Makes the briefs of one campaign. It manages a model's context, and is not for `with`."""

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
        self._new_brief = partial(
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
        tests: str | None = None,
        repo_memory: Callable[[], RepoMemory] | None = None,
        answers: Sequence[str] = (),
        advice: str = "",
        consult: Callable[[Brief], Sequence[Reference]] | None = None,
        invites_ranges: bool = False,
    ) -> Brief:
        """Make the brief that asks for better code. The fields of `Brief` explain the keywords."""
        attempts = Attempts(self._history, experiment.id, self._redact)
        return self._new_brief(
            rules=self._rules,
            worktree=worktree,
            files=files,
            objective=objective.describe(),
            evaluator=evaluator,
            evaluator_file=evaluator_file,
            tests=tests,
            parent=self._history.results.get(experiment.parent),
            attempts=None if experiment.operator == "restart" else attempts,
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
        """Make the brief that asks for an evaluator which prints `metric` and those in `limited`.

        `rejected` says why the evaluator in the worktree was refused, if this is another try.
        """
        return self._new_brief(
            rules=EditRules(writing_evaluator=True),
            worktree=worktree,
            files=files,
            wanted_metric=metric,
            limited_metrics=limited,
            rejected=rejected,
            hints=[hint.text for hint in self._history.hints],
        )


class _Layout:
    """Cuts one brief to size. A `share` is the most characters that one part may take."""

    def __init__(self, brief: Brief, limit: int, code_limit: int, plain: bool) -> None:
        self._brief = brief
        self._plain = plain
        self._template = macros("kapso.brief", "plain.md.j2" if plain else "full.md.j2")
        self._limit = limit
        self._left = limit  # characters
        self._code_left = code_limit
        self._sections: dict[str, list[str]] = {section: [] for section in _SECTIONS}
        self._handled: set[str] = set()  # the files that were added, or are not text
        self._shown: list[str] = []
        self._memory_scale = 1.0  # lessons lower it

    def fill(self) -> RenderedBrief:
        """Add the parts, the most important first, and join them in the order of `_SECTIONS`."""
        brief, template = self._brief, self._template
        self._add_clipped("goal", brief.goal, self._limit // 2, partial(template.goal, brief))
        self._add_answers_and_advice()
        self._add_rules()
        self._add_latest_attempt()
        self._add_main_file()
        self._add_clipped("context", brief.context, self._share(0.6, 600), template.context)
        self._add_references()
        self._add_parent()
        if brief.attempts and not self._plain:
            self._add_earlier_attempts(brief.attempts)
            self._add_memory(brief.attempts)
        if brief.data:
            preview = map(brief.redact, _describe_data(brief.data))
            self._add_lines("data", preview, min(400, self._left // 3), template.data)
        if brief.evaluator_file and not self._plain:
            self._add_file("supporting_code", brief.evaluator_file, self._left // 3)
        complete = self._add_other_files()
        text = "\n\n".join(chain.from_iterable(self._sections.values()))
        return RenderedBrief(text, tuple(self._shown), complete)

    def _add_answers_and_advice(self) -> None:
        brief, template = self._brief, macros("kapso.brief", "always.md.j2")
        if brief.answers:
            share = (self._left * 3 // 4 - len(template.answers(""))) // len(brief.answers)
            replies = (clip(printable(each).strip() or "(done)", share) for each in brief.answers)
            self._add("answers", template.answers("\n".join(replies)), redact=False)
        self._add_clipped("advice", brief.advice, self._left // 2, template.advice)
        self._add_clipped("advice", "\n".join(brief.hints), self._left // 2, template.hints)

    def _add_rules(self) -> None:
        brief = self._brief
        if brief.writes_evaluator:
            self._add("rules", self._template.evaluator_rules(brief, brief.wanted_metric))
            return
        protected = one_line(", ".join(brief.rules.protected()), 300)
        has_blocks = "EVOLVE-BLOCK-START" in (brief.folder.text(brief.target, SCANNED_BYTES) or "")
        self._add("rules", self._template.rules(brief, protected, has_blocks))

    def _add_latest_attempt(self) -> None:
        """Add how the latest attempt went. A small model hears only of a failure."""
        brief, template, share = self._brief, self._template, self._share(0.5, 300)
        self._add_clipped("attempts", brief.rejected or "", min(share, 3000), template.rejected)
        if brief.attempts is None or (latest := brief.attempts.latest()) is None:
            return
        if not self._plain:
            self._add_clipped("attempts", brief.attempts.lines()[0], share, template.tried)
        elif latest.status != "scored":
            last_line = latest.diagnostics.strip().rpartition("\n")[2]
            reason = f"{latest.reason or ''} {last_line}"
            self._add_clipped("attempts", reason, share, template.rejected)

    def _add_main_file(self) -> None:
        """Add the main file, or its start if it does not fit."""
        brief = self._brief
        if brief.rejected and not self._plain:
            self._add_file("code", WRITTEN_EVALUATOR, self._left // 2)
        if brief.main_file is None:
            self._add_interface()
        elif not self._add_file("code", brief.main_file, self._left):
            share = min(self._left // 2, self._code_left)
            text = brief.redact(brief.folder.text(brief.main_file, SCANNED_BYTES) or "")
            if start := text[:share].rpartition("\n")[0]:
                self._add_code("code", brief.main_file, start, whole=False)

    def _add_interface(self) -> None:
        """Add the evaluator or its docstring. With no code yet, only that says what to write."""
        brief, section = self._brief, "supporting_code"
        if self._plain and brief.interface:
            return  # A small model heeds it only at the very end, where the agent puts it.
        share = self._left * 3 // 4
        if brief.evaluator_file and not self._add_file(section, brief.evaluator_file, share):
            text = brief.interface or brief.evaluator_text
            self._add_clipped(section, text, self._share(0.5, 1500), self._template.interface)

    def _add_references(self) -> None:
        """Add the lesson cards, then the wiki pages."""
        brief, template, before = self._brief, self._template, self._left

        def lines(kind: str, length: int) -> Iterator[str]:
            for each in brief.references:
                if each.kind == kind:
                    name = "" if self._plain else f"[{one_line(each.id)}] "
                    words = " ".join(brief.redact(printable(each.text)).split())
                    yield name + (words if len(words) <= length else f"{words[: length - 3]}...")

        cards = lines("card", _CARD_CHARACTERS)
        self._add_lines("references", cards, self._share(0.3, 320), template.cards)
        # Lessons take their room from the campaign's memory, so that both stay under 4 KB.
        self._memory_scale = max(0.2, 1 - (before - self._left) / 1400)
        pages = lines("page", min(_PAGE_CHARACTERS, self._share(0.3, 300) - 100))
        self._add_lines("references", pages, self._share(0.4, 300), template.pages)

    def _add_parent(self) -> None:
        """Add the score of the code that the experiment starts from, and what its run printed."""
        brief, parent = self._brief, self._brief.parent
        if parent is None or (self._plain and brief.main_file is None):
            return
        reason = one_line(brief.redact(parent.reason or ""), 200)
        self._add("parent", self._template.parent(parent, reason))
        if not self._plain or parent.score is None:
            share = min(4000, self._share(0.3, 300))
            self._add_clipped("parent", parent.diagnostics, share, self._template.output)

    def _add_earlier_attempts(self, attempts: Attempts) -> None:
        """Add the latest attempt's output if it failed, then a line for each other attempt."""
        latest = attempts.latest()
        if latest and latest.score is None:
            share = min(1500, self._left // 5)
            self._add_clipped("attempts", latest.diagnostics, share, self._template.output)
        others = attempts.lines()[1:] if latest else attempts.lines()
        # Long advice takes its room from here, so that the whole stays under 4 KB.
        most = max(400, 850 - len(self._brief.advice))
        share = self._memory_share(most, divisor=3, least=_ATTEMPT_CHARACTERS)
        self._add_lines("attempts", others, share, self._template.earlier)

    def _add_memory(self, attempts: Attempts) -> None:
        """Add other agents' notes, and their claims about the repository that still hold."""
        brief, template = self._brief, self._template
        notes = latest_notes(attempts.history, attempts.current, 4, brief.redact)
        self._add_lines("memory", notes, self._memory_share(400, divisor=4), template.notes)
        if brief.repo_memory:
            claims = brief.repo_memory().most_useful(set(brief.ranking.related()), 5)
            lines = (brief.redact(each.describe()) for each in claims)
            self._add_lines("memory", lines, self._memory_share(450, divisor=4), template.claims)

    def _add_other_files(self) -> bool:
        """Fill the rest with files, and return whether all the editable code is then shown."""
        ranking = self._brief.ranking
        related = ranking.related()
        if self._plain:
            used = self._limit - self._left
            self._code_left = min(self._code_left, _PLAIN_BRIEF_CHARACTERS - used)
        omitted = []
        for path in ranking.editable():
            share = self._left if ranking.is_essential(path) else min(self._left, 2000)
            if self._plain and path not in related:
                share = 0
            if not self._add_file("code", path, share):
                omitted.append(path)
            if len(omitted) == _MOST_OMITTED_FILES:
                break
        if not self._plain:
            share = self._memory_share(250, divisor=1)
            self._add_lines("omitted_files", omitted, share, self._template.others)
            for path in related[:_MOST_OMITTED_FILES]:
                self._add_file("supporting_code", path, self._left // 4)
        return not any(map(ranking.is_essential, omitted))

    def _add_file(self, section: str, path: str, share: int) -> bool:
        """Add a whole file, once. Return False only if it is left out for lack of room."""
        if path in self._handled:
            return True
        share = max(0, min(share, self._code_left))
        # A character takes up to four bytes, so a text that passes the check below is whole.
        text = self._brief.folder.text(path, 4 * share + 1024)
        if text is not None:
            redacted = self._brief.redact(text)
            if len(text) > share or not self._add_code(section, path, redacted, whole=True):
                return False
            if redacted == text:
                self._shown.append(path)
        self._handled.add(path)
        return True

    def _add_code(self, section: str, path: str, text: str, *, whole: bool) -> bool:
        """Add `text` in a code fence under the file's name, and return whether it fitted."""
        read_only = self._brief.rules.refusal(path) is not None
        part = self._template.file(path, text, languages(path)[0], whole, read_only)
        if added := self._add(section, part):
            self._code_left -= len(text)
        return added

    def _add_lines(
        self, section: str, lines: Iterable[str], share: int, macro: Callable[[str], str]
    ) -> None:
        """Add the first of `lines` that fit in `share`, worded by the template's `macro`."""
        kept = []
        for line in lines:
            if (share := share - len(line) - 1) < 0:
                break
            kept.append(line)
        if kept:
            self._add(section, macro("\n".join(kept)))

    def _add_clipped(
        self, section: str, text: str, share: int, macro: Callable[[str], str]
    ) -> None:
        """Add `text`, shortened in the middle to `share`, and worded by the template's `macro`."""
        text = self._brief.redact(printable(text)).strip()
        share = min(share, self._left - len(macro("")) - 2)
        if text := clip(text, share):
            self._add(section, macro(text))

    def _add(self, section: str, part: str, *, redact: bool = True) -> bool:
        """Add `part` if it fits whole, and return whether it did."""
        part = self._brief.redact(part.strip()) if redact else part.strip()
        if not part or len(part) > self._left:
            return False
        self._sections[section].append(part)
        self._left -= len(part) + 2  # with the blank line after it
        return True

    def _share(self, fraction: float, most_when_plain: int) -> int:
        """Return that fraction of the characters left, or less for a small model."""
        share = int(self._left * fraction)
        return min(share, most_when_plain) if self._plain else share

    def _memory_share(self, most: int, *, divisor: int, least: int = 0) -> int:
        """Return `most`, lowered if lessons took room, and to 1/`divisor` of what is left."""
        return min(max(least, int(most * self._memory_scale)), self._left // divisor)


def _describe_data(data: SafeFolder) -> list[str]:
    """Return a line for each of the first entries, then how the first text files begin."""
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
