"""The diagnosis reruns a failed baseline, and refuses a campaign that could score nothing."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Literal

from kapso.campaign.context import CampaignContext
from kapso.campaign.diagnosis.denials import Denials, remedy_for_nearby
from kapso.campaign.diagnosis.dependence import Dependence, missing_package
from kapso.campaign.diagnosis.original_files import OriginalFiles
from kapso.campaign.diagnosis.replica import Replica
from kapso.contract.goal_reader import failure_of, reports_the_score
from kapso.errors import InputError, OutOfBudget
from kapso.journal.launch import Launch
from kapso.journal.objective import Objective
from kapso.journal.records import EvaluatorSpec
from kapso.scoring.backend import EvaluationBackend, LocalBackend
from kapso.scoring.measurement import has_a_metric, read_measurement
from kapso.scoring.request import EvaluationOutcome, HasScore
from kapso.scoring.service import TIMEOUT_SECONDS_WITHOUT_BASELINE, EvaluatorSet
from kapso.scoring.tracing import Trace
from kapso.text import printable
from kapso.workspace.layout import EVALUATION_DIR

MAX_ROUNDS = 3
"""Of reruns with links, since each may reveal a further path that the run needs or writes."""


_LOG_TAIL = 1000
_GUARD_FILE = "/kapso_referee/guard/startup/sitecustomize.py"
_ONLY_UNDER_KAPSO = "The baseline fails only under Kapso."


async def diagnose(
    context: CampaignContext,
    cluster: EvaluationBackend | None,
    commit: str,
    spec: EvaluatorSpec,
    baseline: EvaluationOutcome,
    objective: Objective | None,
) -> str:
    """Raise `InputError` if the `baseline` fails only under Kapso, or no experiment could mend it.

    Otherwise return what the user should know, if anything: what the run was denied, or that it
    fails only sometimes. A baseline that has a score is not run again. Where no `objective` could
    be fixed, any metric counts as a score. Reruns count against the time budget alone.
    """
    has_score = partial(_has_score, context.launch, objective)
    if has_score(baseline) or not _is_worth_a_rerun(context, spec, baseline):
        return ""
    context.progress.say("The baseline has no score. Running it again to find out why.")
    diagnosis = _Diagnosis(context, cluster, commit, spec, baseline)
    try:
        again = await diagnosis.traced()
        if has_score(again):
            return "The baseline had a score when it ran again, so it fails only sometimes."
        denied = await diagnosis.compare_with_a_run_by_hand(again.traces, has_score)
    except OutOfBudget:
        return ""
    # Otherwise the caller says how to print a score, or how to show a failure.
    if baseline.failure or (objective and not objective.failure_signs):
        diagnosis.refuse_if_it_cannot_run(again, denied)
    return denied


async def refuse_if_it_cannot_run(
    context: CampaignContext,
    cluster: EvaluationBackend | None,
    spec: EvaluatorSpec,
    baseline: EvaluationOutcome,
    purpose: Literal["holdout", "screen"],
) -> None:
    """Raise `InputError` if a further evaluator failed in a way that no experiment could mend."""
    if baseline.failure and _is_worth_a_rerun(context, spec, baseline):
        diagnosis = _Diagnosis(context, cluster, context.baseline, spec, baseline, purpose)
        diagnosis.refuse_if_it_cannot_run(await diagnosis.traced())


def _has_score(launch: Launch, objective: Objective | None, output: EvaluationOutcome) -> bool:
    if objective:
        return read_measurement(objective, output).score is not None
    return not failure_of(launch, output) and has_a_metric(output)


def _is_worth_a_rerun(
    context: CampaignContext, spec: EvaluatorSpec, baseline: EvaluationOutcome
) -> bool:
    """Say whether it was a command, which can be traced, and did not run into its time limit."""
    limit = context.config.evaluation.timeout_seconds or TIMEOUT_SECONDS_WITHOUT_BASELINE
    return bool(spec.command) and baseline.seconds < limit


class _Diagnosis:
    """The reruns of one failed baseline."""

    def __init__(
        self,
        context: CampaignContext,
        cluster: EvaluationBackend | None,
        commit: str,
        spec: EvaluatorSpec,
        baseline: EvaluationOutcome,
        purpose: Literal["trial", "holdout", "screen"] = "trial",
    ) -> None:
        self._context, self._cluster, self._commit = context, cluster, commit
        self._spec, self._output, self._purpose = spec, baseline, purpose
        self._originals = OriginalFiles(context, commit)

    async def compare_with_a_run_by_hand(self, traces: Sequence[Trace], has_score: HasScore) -> str:
        """Raise `InputError` for a difference that is the cause. Return those that may be."""
        if self._cluster or self._is_an_agents():
            return ""
        if self._context.config.sandbox.enabled:  # Only the sandbox keeps a link read-only.
            traces = await self._refuse_if_files_are_missing(traces, has_score)
        await self._refuse_if_the_guard_interferes(traces, has_score)
        return self._denied(traces)

    async def traced(self) -> EvaluationOutcome:
        """Run the baseline again as it was, with a trace."""
        backend = self._cluster or LocalBackend(self._context.environment)
        return await self._rerun(backend, traced=True)

    def refuse_if_it_cannot_run(self, traced: EvaluationOutcome, denied: str = "") -> None:
        """Raise `InputError` if the trace shows that no experiment could mend the evaluation."""
        if fault := self._fault(traced):
            raise InputError("\n".join(filter(None, (fault, self._printed(), denied))))

    def _printed(self) -> str:
        tail = printable(self._output.log).strip()[-_LOG_TAIL:]
        return tail and f"It printed: {tail}"

    async def _rerun(
        self, backend: EvaluationBackend, *, traced: bool = False
    ) -> EvaluationOutcome:
        launch = self._context.launch
        service = self._context.evaluation_service(backend, EvaluatorSet(self._spec))
        has_score = partial(reports_the_score, launch.goal, launch.metric)
        outcome, _ = await service.calibrate(
            self._commit, self._purpose, has_score, TIMEOUT_SECONDS_WITHOUT_BASELINE, traced=traced
        )
        return outcome

    async def _rerun_with(self, links: Mapping[str, Path]) -> EvaluationOutcome:
        replica = Replica(self._context, links, self._originals.secrets)
        return await self._rerun(LocalBackend(replica), traced=True)

    def _is_an_agents(self) -> bool:
        """Say whether an agent wrote the evaluator. It then gets none of the user's other files."""
        changed = self._context.workspace.changed(self._context.origin.commit, self._commit)
        return any(path.startswith(f"{EVALUATION_DIR}/") for path in changed)

    async def _refuse_if_files_are_missing(
        self, traces: Sequence[Trace], has_score: HasScore
    ) -> Sequence[Trace]:
        """Return `traces` with those of the reruns, which may have got further."""
        links: dict[str, Path] = {}
        for _ in range(MAX_ROUNDS):
            tried, links = links, self._originals.sought_nearby(traces)
            links |= self._originals.left_out(_written(traces))
            if not links or links == tried:
                break
            found = await self._rerun_with(links)
            if has_score(found):
                if needed := await self._needed(links, found.traces, has_score):
                    raise InputError(self._describe(needed))
                break
            traces = [*traces, *found.traces]
        return traces

    async def _needed(
        self, links: dict[str, Path], traces: Sequence[Trace], has_score: HasScore
    ) -> dict[str, Path]:
        """Return the links that the run read, or else looked at, or else all.

        The choice must give a score again, or the first one was luck and none is to blame.
        """
        choices = [_reached(links, traces, "read"), _reached(links, traces, "read", "list", "look")]
        for index, choice in enumerate([*choices, links]):
            is_new = choice and choice not in choices[:index]
            if is_new and has_score(await self._rerun_with(choice)):
                return choice
        return {}

    def _describe(self, links: Mapping[str, Path]) -> str:
        source, lines = self._originals.repository, [_ONLY_UNDER_KAPSO]
        flags: dict[str, str] = {}
        for place, real in links.items():
            if source and real == source / place:
                flags[place] = place
            elif place == real.name and not (source and real.is_relative_to(source)):
                flags[place] = str(real)
            else:
                lines.append(
                    f"It has a score once {place} leads to {real}, as it does by hand. "
                    f"Experiments run in a copy that lies elsewhere. {remedy_for_nearby(real)}"
                )
        if flags:
            words = [word for path in flags.values() for word in ("--link", path)]
            lines.append(
                f"It has a score once it can read {', '.join(flags)}, which the launch left out. "
                "If the code builds that, rebuild it for each experiment with --setup. "
                f"Otherwise pass {shlex.join(words)}"
            )
        return "\n".join(map(printable, lines))

    async def _refuse_if_the_guard_interferes(
        self, traces: Sequence[Trace], has_score: HasScore
    ) -> None:
        paths = (access.path for trace in traces for access in trace.accesses)
        if all(trace.complete for trace in traces) and not any(
            path.endswith(_GUARD_FILE) for path in paths
        ):
            return  # No Python started.
        # Three runs, so that a baseline which fails by chance is seldom blamed on the guard.
        for guarded in (False, True, False):
            backend = LocalBackend(self._context.environment, guarded=guarded)
            if has_score(await self._rerun(backend)) == guarded:
                break
        else:
            raise InputError(
                f"{_ONLY_UNDER_KAPSO} It has a score without the guard that Kapso starts in each "
                "Python process, which replaces sys.stdout and sys.exit, and takes the place of "
                "sitecustomize and PYTHONPATH. Have the evaluator do without the originals, or "
                f"start its Python with -E, which leaves it unguarded.\n{self._printed()}"
            )

    def _denied(self, traces: Sequence[Trace]) -> str:
        context, spec = self._context, self._spec
        scripts = [context.workspace.text(self._commit, f) for f in spec.files if f.endswith(".sh")]
        text = "\n".join([spec.command or "", context.launch.setup or "", *scripts])
        if lines := Denials(context, self._originals).of(traces, text):
            return "\n  ".join(["It asked for these in vain, which may be why it fails:", *lines])
        if context.config.sandbox.enabled and not any(trace.accesses for trace in traces):
            return "If it works by hand, it may need --allow-read, --allow-write or --pass-env."
        return ""

    def _fault(self, again: EvaluationOutcome) -> str | None:
        """Return why no experiment could mend the evaluation, or None if one might."""
        context, spec, launch = self._context, self._spec, self._context.launch
        setups = [trace for trace in again.traces if trace.command == launch.setup]
        runs = [trace for trace in again.traces if trace.command != launch.setup]
        who = f"The evaluator (`{spec.command}`)" if runs else f"--setup (`{launch.setup}`)"
        ran_in = again.traces[-1].worktree if again.traces else ""
        with context.worktree("evaluation", self._commit) as worktree:
            if package := missing_package(spec, worktree.path, ran_in, again):
                return (
                    f"{who} cannot run: it needs the module {package}. "
                    f"Kapso uses {context.origin.python}. Activate the environment that has the "
                    "module, or install it, or add it to requirements.txt."
                )
        files = context.workspace.files(self._commit)
        rules = context.edit_rules(None, spec)
        is_repeated = again.failure == self._output.failure
        if not is_repeated or Dependence(spec, files, rules).is_possible(setups, runs):
            return None
        return (
            f"{who} cannot run: {self._output.failure or 'it printed no score'}. It ends before it "
            "calls the solution, or looks for anything else that an experiment could change. "
            "Correct it or its command."
        )


def _reached(links: Mapping[str, Path], traces: Sequence[Trace], *kinds: str) -> dict[str, Path]:
    paths = {
        str(path)
        for trace in traces
        for access in trace.accesses
        if access.kind in kinds and not access.error
        for path in (access.real, *PurePosixPath(access.real).parents)
    }
    return {place: real for place, real in links.items() if str(real.resolve()) in paths}


def _written(traces: Sequence[Trace]) -> list[str]:
    """Return the places in the worktree that the runs wrote, or tried to."""

    def places(trace: Trace) -> Iterator[str | None]:
        return (trace.inside(access.path) for access in trace.accesses if access.kind == "write")

    return [place for trace in traces for place in places(trace) if place]
