"""`Tunables` finds what the tuner may change in each experiment's code.

It also refuses a launch in which the tuner is needed and has nothing to change.
"""

import math
import shlex
from collections.abc import Sequence

from pygit2.enums import FileMode

from kapso.agents.auto import HOW_TO_GET_A_MODEL
from kapso.agents.tuner.declarations import MARK
from kapso.agents.tuner.discovery import (
    EVERYTHING,
    Parameter,
    find_candidates,
    find_parameters,
    permitted,
    source_text,
)
from kapso.agents.tuner.saved_study import load_study
from kapso.campaign.context import CampaignContext
from kapso.campaign.setup.agent_selection import AgentSelection
from kapso.errors import AgentUnavailable, InputError
from kapso.formatting import table
from kapso.journal.records import EvaluatorSpec
from kapso.text import one_line, printable
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.repository import TreeEntry

_MOST_LISTED = 20
_HOW_TO_DECLARE = "declare a range in the code, as in `DEPTH = 4  # kapso: 1..64`"


class Tunables:
    """The constants that have a `kapso:` comment or match a `--tune` glob."""

    def __init__(self, context: CampaignContext, rules: EditRules) -> None:
        self._context, self._rules, self._history = context, rules, context.history
        self._goal, self._tune = context.launch.goal, context.launch.tune
        self._parameters: dict[int, list[Parameter]] = {}
        self._unmarked: set[TreeEntry] = set()
        self._exhausted: set[int] = set()
        self._studies_read: set[int] = set()
        self.problems: dict[int, str] = {}
        """By experiment: why a declaration in its code cannot be followed."""

    def check(self, selection: AgentSelection, commit: str) -> None:
        """Raise `InputError` if a glob matches nothing, or a lone tuner has nothing to change."""
        earlier, begun = self._context.journal.earlier_launch, bool(self._history.experiments)
        # An agent may have renamed what a glob matched, which must not keep a resume from going on.
        accepted = earlier.tune if earlier and begun else ()
        globs = [glob for glob in self._tune if glob not in accepted]
        if not globs and (begun or not selection.tunes_alone):
            return
        try:
            candidates = find_candidates(self._texts(commit), self._rules, self._goal)
        except AgentUnavailable as error:
            raise InputError(str(error)) from None
        for glob in globs:
            # An agent may yet write the constants that `*` stands for.
            if glob != EVERYTHING and not any(each.matches(glob) for each in candidates):
                cause = f"--tune {shlex.quote(glob)} matches no constant in the editable files."
                raise InputError(f"{cause}\n{_remedy(candidates)}")
        if selection.tunes_alone and not permitted(candidates, self._tune):
            raise InputError(
                "The tuner has nothing that it may change: it needs a `kapso:` comment or --tune.\n"
                f"{_remedy(candidates)}\n"
                f"To have a model edit the code instead, {HOW_TO_GET_A_MODEL}."
            )

    def check_and_announce(self, selection: AgentSelection) -> None:
        """Check the best code of an open campaign, and tell the user what the tuner may change."""
        context, best = self._context, self._history.best
        try:
            self.check(selection, context.history.commit_of(best))
        except InputError:
            context.journal.withdraw_resume()
            raise
        if not selection.runs_tuner:
            if self._tune:
                context.progress.say("--tune has no effect: this mode or agent runs no tuner.")
        elif parameters := self.parameters(best):
            labels = one_line(", ".join(each.label for each in parameters), 300)
            context.progress.say(table([("Tunable", labels)]))

    def parameters(self, experiment: int) -> list[Parameter]:
        """List what a study of this experiment's code would search."""
        origin = self._origin(experiment)
        if origin not in self._parameters:
            texts = self._texts(self._context.history.commit_of(origin), marked_only=not self._tune)
            try:
                self._parameters[origin] = find_parameters(
                    texts, self._rules, self._goal, self._tune
                )
            except AgentUnavailable as error:
                self._parameters[origin], self.problems[origin] = [], str(error)
                self._context.progress.notice(f"Experiment {origin} cannot be tuned. {error}")
        return self._parameters[origin]

    def can_tune(self, experiment: int) -> bool:
        """Say whether a study of this experiment's code has anything to try."""
        for id_ in self._history.submissions.keys() - self._studies_read:
            self._studies_read.add(id_)
            study = load_study(self._history, id_)
            if study and study.exhausted and study.tune == self._tune:
                self._exhausted |= {study.origin, self._history.experiments[id_].parent}
        return self._origin(experiment) not in self._exhausted and bool(self.parameters(experiment))

    def declares_more(self, experiment: int) -> bool:
        """Say whether it declares a constant or a range that the code before its idea did not."""
        now, before = (
            {
                (each.path, each.constant.name, each.constant.bounds, each.constant.choices)
                for each in self.parameters(id_)
                if each.is_declared
            }
            for id_ in (experiment, self._history.change_base(experiment))
        )
        return bool(now - before)

    def combinations(self, experiment: int) -> float:
        """Count the points that a study could try. A float or a guessed range gives infinity."""
        return math.prod(each.constant.count_values() for each in self.parameters(experiment))

    def _origin(self, experiment: int) -> int:
        """Return the experiment whose code the tuner studies when it is asked to tune this one.

        The tuner goes on with the study of the code that its own work began from.
        """
        study = load_study(self._history, experiment)
        return study.origin if study and study.tune == self._tune else experiment

    def _texts(self, commit: str, *, marked_only: bool = False) -> dict[str, str]:
        """Return the text of each of the commit's files in which constants can be found.

        With `marked_only`, only files with a declaration count, and each of the others is read just
        once in the campaign.
        """
        workspace, texts = self._context.workspace, {}
        for path, entry in workspace.files(commit).items():
            if entry.mode == FileMode.LINK or (marked_only and entry in self._unmarked):
                continue
            content = workspace.read(entry)
            if marked_only and MARK.encode() not in content:
                self._unmarked.add(entry)
            elif (text := source_text(path, content)) is not None:
                texts[path] = text
        return texts


def check_before_baseline(
    context: CampaignContext, selection: AgentSelection, spec: EvaluatorSpec | None
) -> None:
    """Refuse what `Tunables.check` would, before the evaluator has run or been written."""
    if spec and spec.starter:  # the program is not in its place yet
        return
    rules = (
        context.edit_rules(None, spec)
        if spec
        else EditRules(context.workspace.files(context.baseline))
    )
    Tunables(context, rules).check(selection, context.baseline)


def _remedy(candidates: Sequence[Parameter]) -> str:
    """List the constants that `--tune` could name, and say how to permit them."""
    if not candidates:
        return f"No constant was found in Python, JSON, YAML or TOML, so {_HOW_TO_DECLARE}."
    named = [each for each in candidates if each.name][:_MOST_LISTED]
    lines = [f"  {k.name} = {k.constant.value}  ({k.path}:{k.line})" for k in named]
    if more := len(candidates) - len(named):
        lines.append(f"  {more} {'more' if named else 'without a name'}")
    one = f"--tune {shlex.quote(named[0].name)} for one, or " if named else ""
    listing = printable("\n".join(lines))
    return (
        f"Candidates:\n{listing}\n"
        "The tuner keeps any value that scores better, so permit only those that are safe to "
        f"change. Pass {one}--tune '{EVERYTHING}' for all, or {_HOW_TO_DECLARE}."
    )
