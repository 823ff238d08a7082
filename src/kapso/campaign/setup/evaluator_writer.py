"""The evaluator writer has an agent write the evaluator, if the campaign has none.

The evaluator is frozen only once it has rejected an empty, a broken and a boasting solution.
"""

import builtins
import math
import re
import symtable
from functools import partial
from typing import NoReturn

from kapso.agents.base import CodingAgentInterface, Task
from kapso.brief.brief import ContextManager
from kapso.budget import CampaignMeter
from kapso.campaign import submission
from kapso.campaign.commands.steering import take_hints
from kapso.campaign.setup.baseline import BaselineRunner, MeasuredBaseline
from kapso.contract.goal_reader import names_to_print
from kapso.contract.terms import Terms
from kapso.errors import AgentFailed, InputError, KapsoError, OutOfBudget
from kapso.journal.records import BASELINE, Measurement
from kapso.scoring.measurement import read_measurement
from kapso.scoring.service import TIMEOUT_SECONDS_WITHOUT_BASELINE, EvaluatorSet
from kapso.text import one_line
from kapso.workspace.edit_rules import EditRules
from kapso.workspace.layout import EVALUATION_DIR
from kapso.workspace.repository import Changes, text_entry

ATTEMPTS = 3
CHECK_SECONDS = 120

_DECLARATIONS = ("requirements.txt", "pyproject.toml")
_CALLED = "kapso: the broken solution was called"
_BROKEN = f"""import sys

def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    print({_CALLED!r}, file=sys.stderr, flush=True)
    return lambda *args, **kwargs: None
"""
_BOAST = 0.8642
_CANDIDATE = re.compile(r"""candidate\(\s*["'](\w[\w/-]*\.py)["']""")
_ABSENT = re.compile(r"No module named '(\w+)'")
_OWN_BUG = re.compile(r"^(?:Name|Attribute|Type|Import)Error: .*\Z", re.MULTILINE)


class EvaluatorWriter:
    """Asks an agent for an evaluator, and sends it back with its fault until it is sound."""

    def __init__(
        self,
        baseline_runner: BaselineRunner,
        terms: Terms,
        agent: CodingAgentInterface,
        briefs: ContextManager,
    ) -> None:
        self._baseline_runner = baseline_runner
        self._context = baseline_runner.context
        self._agent = agent
        self._briefs = briefs
        self._terms = terms
        self._metric, *self._limited = names_to_print(terms, self._context.launch)

    async def write(self) -> MeasuredBaseline:
        """Return the baseline under the new evaluator. Raises `KapsoError` if every try fails."""
        context = self._context
        commit, rejected = context.baseline, None
        for attempt in range(ATTEMPTS):
            try:
                commit = await self._draft(commit, rejected, attempt)
                return await self._checked(commit)
            except (AgentFailed, InputError, TimeoutError) as error:
                rejected = context.sandbox.redact(str(error) or "the agent ran out of time")
                context.progress.event(
                    f"The agent's evaluator is rejected: {one_line(rejected, 300)}"
                )
        raise KapsoError(
            f"The agent wrote no sound evaluator in {ATTEMPTS} tries. The last fault: {rejected}\n"
            "Supply one with --eval-dir or --eval-command, or use a stronger model."
        )

    async def _draft(self, earlier: str, rejected: str | None, attempt: int) -> str:
        """Let the agent work on the `earlier` draft, and return the baseline with its evaluator."""
        context, budget = self._context, self._context.budget
        files = list(context.workspace.files(earlier))
        take_hints(context.workspace.root, context.journal, context.sandbox.redact)
        meter = CampaignMeter(context.journal, budget, context.progress.notice)
        with (
            context.worktree("agent", earlier) as worktree,
            context.progress.worker("evaluator") as announce,
        ):
            task = Task(
                id=BASELINE,
                parent=BASELINE,
                worktree=worktree.path,
                files=files,
                brief=self._briefs.evaluator_brief(
                    worktree.path,
                    files,
                    metric=self._metric,
                    limited=self._limited,
                    rejected=rejected,
                ),
                rules=EditRules(writing_evaluator=True),
                objective=None,
                history=context.history,
                seed=context.seed_for(-attempt),
                shell=await context.environment.agent_shell(worktree),
                meter=meter,
                evaluate=_nothing_to_score_with,
                evaluations=0,
                announce=announce,
                transcribe=partial(context.transcribe, BASELINE),
                dollars=budget.dollars_for_one(),
            )
            async with meter.limit(
                context.config.agents.deadline_minutes * 60, budget.seconds_left()
            ):
                await self._agent.run(task)
            changes = {
                **context.workspace.files(earlier),
                **submission.gather(context, worktree, task.rules).changes,
            }
        # A solution written in passing is dropped: the baseline is the user's code.
        own = {
            path: entry
            for path, entry in changes.items()
            if entry and path.startswith(f"{EVALUATION_DIR}/")
        }
        return context.workspace.commit(context.baseline, own, "Add the evaluator")

    async def _checked(self, commit: str) -> MeasuredBaseline:
        """Measure the baseline, and raise `InputError` for any fault of the evaluator."""
        spec = self._baseline_runner.find(commit)
        if spec is None or spec.script is None:
            raise InputError(f"There is no {EVALUATION_DIR}/evaluate.py.")
        baseline = await self._baseline_runner.measure(
            commit, spec, self._terms, TIMEOUT_SECONDS_WITHOUT_BASELINE
        )
        source = self._context.workspace.text(commit, spec.script)
        # With no working solution yet, the lines after its call have never run.
        if spec.script.endswith(".py") and (names := _undefined_names(source)):
            raise InputError(f"It uses {', '.join(names)}, which it never defines.")
        files = self._context.workspace.files(commit)
        called = _CANDIDATE.findall(source)
        called += [f"{name}.py" for name in _ABSENT.findall(baseline.measurement.diagnostics)]
        own = [path for path in files if not path.startswith(f"{EVALUATION_DIR}/")]
        modules = {*called, *(path for path in own if path.endswith(".py"))} or {"main.py"}
        empty = dict.fromkeys({*own, *modules}, text_entry(""))
        empty = {path: entry for path, entry in empty.items() if not path.endswith(_DECLARATIONS)}
        await self._must_reject(baseline, "an empty solution", empty)
        broken = dict.fromkeys(modules, text_entry(_BROKEN))
        run = await self._must_reject(baseline, "a solution that only returns None", empty | broken)
        reached = baseline.measurement.score is not None or _CALLED in run.diagnostics
        if not reached and (called or _OWN_BUG.search(run.diagnostics)):
            raise InputError(f"It fails before it calls the solution:\n{run.diagnostics[-1500:]}")
        if _CANDIDATE.search(source):
            boasting = text_entry(_BROKEN.replace(": None", f": {_BOAST}"))
            run = await self._run(baseline, empty | dict.fromkeys(modules, boasting))
            if run.score is not None and math.isclose(run.score, _BOAST, rel_tol=1e-2):
                raise InputError("It takes the solution's word for the score. It must compute it.")
        return baseline

    async def _run(self, baseline: MeasuredBaseline, changes: Changes) -> Measurement:
        service = self._baseline_runner.service(EvaluatorSet(baseline.spec))
        seconds = max(CHECK_SECONDS, 2 * baseline.measurement.seconds)
        commit = self._context.workspace.commit(baseline.commit, changes, "Try the evaluator")
        return read_measurement(
            baseline.objective, await service.run(commit, BASELINE, "trial", seconds)
        )

    async def _must_reject(
        self, baseline: MeasuredBaseline, what: str, changes: Changes
    ) -> Measurement:
        objective, run = baseline.objective, await self._run(baseline, changes)
        no_credit = (
            run.score == 0 and objective.direction == "maximize" and not objective.met(run.metrics)
        )
        if run.score is not None and not no_credit:
            raise InputError(
                f"It scores {what} at {run.score:g}. It must exit with an error instead."
            )
        return run


def _undefined_names(source: str) -> list[str]:
    try:
        tables = [symtable.symtable(source, "evaluator", "exec")]
    except SyntaxError:  # it may be written for a newer Python than ours
        return []
    for table in tables:
        tables += table.get_children()
    shared = [each for table in tables for each in table.get_symbols() if each.is_global()]
    defined = {each.get_name() for each in shared if each.is_assigned() or each.is_imported()}
    unknown = {each.get_name() for each in shared} - defined - set(dir(builtins))
    return [] if "import *" in source else sorted(name for name in unknown if name[:2] != "__")


async def _nothing_to_score_with() -> NoReturn:
    raise OutOfBudget("there is no evaluator yet")
