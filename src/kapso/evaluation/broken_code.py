"""Tests an evaluator on code that is broken on purpose, to learn what its failures look like."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from kapso.errors import InputError
from kapso.evaluation.discovery import is_source
from kapso.evaluation.names import is_cost
from kapso.evaluation.output import EvaluatorOutput
from kapso.evaluation.readings import read_report
from kapso.evaluation.scores import measure, reported_values, score_name
from kapso.journal.objective import FailureSign, Objective
from kapso.text import one_line

TRACE = "kapso-broken-code-ran"
"""The file that broken Python code leaves, since the evaluator may swallow all that it prints."""

_FAIL = f"""
def _kapso_fail(*args, **kwargs):
    import os
    try:
        open(os.path.join(os.path.dirname(__file__), "{TRACE}"), "w").close()
    finally:
        raise RuntimeError("{TRACE}")
""".encode()
_RAISES_WHEN_LOADED = _FAIL + b"_kapso_fail()\n"
# Appended to a module, so that what it does while it is imported still works.
_RAISES_WHEN_CALLED = (
    _FAIL
    + b"""
for _name, _value in list(globals().items()):
    if getattr(_value, "__module__", None) != __name__:
        continue
    if not isinstance(_value, type):
        globals()[_name] = _kapso_fail if callable(_value) else _value
        continue
    for _key, _member in list(vars(_value).items()):
        if _key[:2] != "__" and isinstance(_member, (type(_kapso_fail), staticmethod, classmethod)):
            type.__setattr__(_value, _key, _kapso_fail)
"""
)
_NONSENSE = b")]} This file is broken on purpose.\n"
"""A syntax error in every language, and nonsense as a prompt or a setting."""
_MAX_SIGNS = 100

Run = Callable[[Mapping[str, bytes]], Awaitable[tuple[EvaluatorOutput, bool]]]
"""Evaluates the code with these files replaced. The flag says that `TRACE` appeared."""


class BlindEvaluator(InputError):
    """The evaluator scores broken code as well as working code, and gives no other sign."""


@dataclass(frozen=True)
class _Ending:
    score: float
    metrics: dict[str, float]
    values: dict[str, float]


@dataclass(frozen=True)
class _Trial:
    """How broken code fared that was given a score."""

    score: float
    sign: FailureSign
    was_run: bool
    """The breakage surely reached the evaluator."""
    is_as_good: bool


class BrokenCodeTest:
    def __init__(
        self, objective: Objective, working: EvaluatorOutput, run: Run, *, is_callback: bool
    ) -> None:
        """`working` is the evaluator's output, with a score, for the code that is to be broken."""
        self._objective = objective
        self._run = run
        self._is_callback = is_callback
        ending = self._ending(working)
        assert ending is not None
        self._working = ending

    async def signs(
        self, files: Sequence[str], read: Callable[[str], bytes], *, may_be_broken: bool
    ) -> tuple[FailureSign, ...]:
        """Break `files`, which are all that may change, and return how the evaluator shows it.

        A run that ends with no score needs no sign. If the code `may_be_broken` already, a sign
        may fit its own run. Raises `BlindEvaluator` if broken code could win unnoticed.
        """
        code = [path for path in files if is_source(path)]
        loading = await self._try(_unloadable(code)) if code else None
        if not code or (loading and not loading.was_run and loading.is_as_good):
            # What is being improved may be no code, but a prompt or a setting.
            loading = await self._try(_unloadable(files))
        functions = {
            path: text + b"\n" + _RAISES_WHEN_CALLED
            for path in code
            if path.endswith(".py") and (b"def " in (text := read(path)) or b"lambda" in text)
        }
        calling = await self._try(functions) if functions else None
        # The evaluator may call none of those functions, and then nothing was broken.
        trials = [loading, calling if calling and calling.was_run else None]
        signs = (self._sign(trial, files, may_be_broken) for trial in trials if trial)
        return tuple(filter(None, signs))

    def _sign(self, trial: _Trial, files: Sequence[str], may_be_broken: bool) -> FailureSign | None:
        if trial.sign.values or trial.sign.added or not trial.is_as_good:
            return trial.sign if trial.sign != FailureSign() else None
        # A function may go by the experiment's number, which a broken copy shares with its source.
        if self._is_callback and not trial.was_run:
            return None
        is_tie = trial.score == self._working.score
        if is_tie and may_be_broken and (trial.was_run or not trial.score):
            return FailureSign(score=trial.score)
        # Code that earns no credit yet is no better than broken code, and cannot lose to it.
        if is_tie and not trial.score and self._objective.direction == "maximize":
            leaves_trace = {path[-3:] for path in files if is_source(path)} == {".py"}
            if trial.was_run or not leaves_trace:
                return None
        cause = (
            "It catches the error, or reads an old result. Make it exit with a non-zero status, or "
            "print `correct: false`, when the code fails"
            if trial.was_run
            else "It does not seem to use them. Check the command, --editable and --protect"
        )
        raise BlindEvaluator(
            f"The evaluator cannot tell broken code from working code. With "
            f"{one_line(', '.join(files), 200)} broken on purpose, {self._objective.metric} is "
            f"{trial.score:g}, against {self._working.score:g} before, and nothing else that it "
            f"reports shows the failure. {cause}."
        )

    async def _try(self, changes: Mapping[str, bytes]) -> _Trial | None:
        """Return None if the evaluator gives the broken code no score, as it should."""
        endings, left_trace = [], False
        # Only what it reports for both is a sign, so that neither noise nor the code's size is one.
        for padding in (b"", b"\n# Longer the second time.\nNone\n"):
            output, traced = await self._run({at: text + padding for at, text in changes.items()})
            if (ending := self._ending(output)) is None:
                return None
            endings.append(ending)
            left_trace = left_trace or traced or TRACE in output.log
        (first, second), working, objective = endings, self._working, self._objective
        changed = [
            (name, first.values.get(name))
            for name, value in working.values.items()
            if value != first.values.get(name) == second.values.get(name)
        ]
        added = sorted(first.values.keys() & second.values.keys() - working.values.keys())
        has_signs = bool(changed or added)
        is_measured = is_cost(objective.metric, objective.unit) and (has_signs or objective.timed)
        is_fixed = first.score == second.score != working.score and not is_measured
        return _Trial(
            score=first.score,
            sign=FailureSign(
                score=first.score if is_fixed else None,
                values=dict(changed[:_MAX_SIGNS]),
                added=tuple(added[:_MAX_SIGNS]),
            ),
            was_run=left_trace or is_fixed or has_signs,
            is_as_good=all(
                objective.rank(each.metrics) >= objective.rank(working.metrics) for each in endings
            ),
        )

    def _ending(self, output: EvaluatorOutput) -> _Ending | None:
        run = measure(self._objective, output)
        if run.score is None:
            return None
        readings = read_report(output.report)
        name = score_name(self._objective, readings, output.primary_metric)
        return _Ending(run.score, run.metrics, reported_values(readings, name))


def _unloadable(paths: Sequence[str]) -> dict[str, bytes]:
    return {path: _RAISES_WHEN_LOADED if path.endswith(".py") else _NONSENSE for path in paths}
