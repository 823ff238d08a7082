"""This module tests an evaluator on code that is broken on purpose, to learn how it shows failure.

An evaluator that catches errors may give code that does nothing a good score, such as a very short
time. `CodeBreaker` makes the broken files. `BrokenCodeTest` evaluates them, and returns the signs
by which later runs are known to have failed.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from kapso.errors import InputError
from kapso.journal.objective import FailureSign, Objective
from kapso.scoring.evaluator_discovery import is_source
from kapso.scoring.measurement import read_measurement, reported_values, score_name
from kapso.scoring.metric_names import is_cost
from kapso.scoring.readings import read_metrics
from kapso.scoring.request import EvaluationOutcome
from kapso.text import one_line

TRACE = "kapso-broken-code-ran"
"""What broken code says as it fails. Python also leaves a file, in case the error is swallowed."""

_RAISER = f"""
def _kapso_raiser(part):
    def fail(*args, **kwargs):
        import os, time
        try:
            if not vars(fail):
                fail.has_run = True
                name = "{TRACE}.%d.%s" % (time.time_ns(), part)
                open(os.path.join(os.path.dirname(__file__), name), "w").close()
        finally:
            error = RuntimeError("{TRACE}")
            error.kapso_broke_it = True
            raise error
    return fail
"""
# Appended to a module, so that what it does while it is imported still works.
_REPLACE_FUNCTIONS = """
for _name, _value in list(globals().items()):
    if getattr(_value, "__module__", None) != __name__ or _name == "_kapso_raiser":
        continue
    if isinstance(_value, type):
        for _key, _member in list(vars(_value).items()):
            if isinstance(_member, (type(_kapso_raiser), staticmethod, classmethod)):
                if _key[:2] != "__" and (_KAPSO_NAMES is None or _key in _KAPSO_NAMES):
                    type.__setattr__(_value, _key, _kapso_raiser(_key))
    elif callable(_value) and (_KAPSO_NAMES is None or _name in _KAPSO_NAMES):
        globals()[_name] = _kapso_raiser(_name)
"""
_C_CRASH = f"""
#include <stdio.h>
__attribute__((constructor)) static void kapso_crash(void) {{
    fputs("{TRACE}\\n", stderr);
    __builtin_trap();
}}
"""
_JAVASCRIPT_CRASH = f"""
;if (typeof module === "object") {{
    const fail = function () {{ throw new Error("{TRACE}"); }};
    for (const key of Object.keys(module.exports || {{}}))
        if (typeof module.exports[key] === "function") module.exports[key] = fail;
    if (typeof module.exports === "function") module.exports = Object.assign(fail, module.exports);
}}
"""
_CRASHES = {
    **dict.fromkeys((".c", ".cc", ".cpp", ".cu"), _C_CRASH),
    ".go": f'\nfunc init() {{ panic("{TRACE}") }}\n',
    ".js": _JAVASCRIPT_CRASH,
}
"""Endings with which a file still builds, and fails only when it runs."""
_NONSENSE = b")]} This file is broken on purpose.\n"
"""A syntax error in every language, and nonsense as a prompt or a setting."""
_DEFINED = re.compile(rb"\bdef +(\w+)|^(\w+) *= *(?:lambda\b|[a-z_]\w*\s*$)", re.MULTILINE)
_WORD = re.compile(r"\w+")


class CodeBreaker:
    """Makes copies of a solution's files that fail when they are loaded, or when they are called.

    A part is the name of a module or a function, which is broken wherever it is defined.
    """

    def __init__(self, files: Sequence[str], read: Callable[[str], bytes], evaluator: str) -> None:
        """Prepare to break `files`. `evaluator` is the text of the evaluator's command and code."""
        self._files = files
        self._read = read
        self._mentioned = frozenset(_WORD.findall(evaluator))
        self._functions = {
            path: names
            for path in files
            if path.endswith(".py") and (names := _defined_in(read(path)))
        }

    def named_modules(self) -> set[str]:
        """Return the Python modules that the evaluator mentions."""
        modules = (_module(path) for path in self._files if path.endswith(".py"))
        return set(self._mentioned.intersection(modules))

    def named_functions(self) -> set[str]:
        """Return the functions and methods that the evaluator mentions."""
        return set(self._mentioned & set().union(*self._functions.values()))

    def unloadable_modules(self, parts: Collection[str]) -> dict[str, bytes]:
        """Return the files of these modules, made to raise when they are imported."""
        python = (path for path in self._files if path.endswith(".py"))
        return _unloadable(path for path in python if _module(path) in parts)

    def raising_functions(self, parts: Collection[str] | None) -> dict[str, bytes]:
        """Return the files in which these functions, or with None all, raise when called."""
        names = None if parts is None else sorted(parts)
        ending = f"\n{_RAISER}_KAPSO_NAMES = {names!a}\n{_REPLACE_FUNCTIONS}".encode()
        return {
            path: self._read(path) + ending
            for path, defined in self._functions.items()
            if parts is None or not defined.isdisjoint(parts)
        }

    def crashing_programs(self) -> dict[str, bytes]:
        """Return the files in other languages than Python, made to fail at run time."""
        endings = ((path, _CRASHES.get(PurePosixPath(path).suffix)) for path in self._files)
        return {path: self._read(path) + ending.encode() for path, ending in endings if ending}


def _unloadable(paths: Iterable[str]) -> dict[str, bytes]:
    """Return new contents for these files, with which none can be loaded, compiled or read."""
    raising = f"{_RAISER}_kapso_raiser(__name__.rpartition('.')[2])()\n".encode()
    return {path: raising if path.endswith(".py") else _NONSENSE for path in paths}


def _parts_that_raised(written: Iterable[str]) -> list[str]:
    """Return the broken parts that ran, in order, from the paths that a run wrote."""
    names = (PurePosixPath(path).name.split(".", 2) for path in written)
    return [name[2] for name in sorted(names) if name[0] == TRACE and name[2:]]


def _module(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem in ("__init__", "__main__") else file.stem


def _defined_in(code: bytes) -> set[str]:
    return {(function or alias).decode() for function, alias in _DEFINED.findall(code)}


MAX_ROUNDS = 4
"""The most tries at breaking code, each sparing one more part that the evaluator needs."""

BrokenFiles = Mapping[str, bytes]
Run = Callable[[BrokenFiles], Awaitable[tuple[EvaluationOutcome, Sequence[str]]]]
"""Evaluates the code with these files replaced, and also returns the paths that the run wrote."""


class BlindEvaluator(InputError):
    """The evaluator scores broken code as well as working code, and gives no other sign."""


@dataclass(frozen=True)
class _ScoredRun:
    """The score of a run that had one, its metrics, and all else that it reported."""

    score: float
    metrics: dict[str, float]
    values: dict[str, float | None]


@dataclass(frozen=True)
class _Trial:
    """What an evaluator made of one kind of broken code, to which it gave a score."""

    files: Collection[str]
    score: float
    sign: FailureSign
    left_trace: bool
    """The broken code printed or wrote `TRACE`."""
    was_run: bool
    """The breakage surely reached the evaluator."""
    is_as_good: bool
    """It ranked no worse than the working code."""


class BrokenCodeTest:
    """Compares an evaluator's reports on broken code with its reports on working code."""

    def __init__(
        self, objective: Objective, working: EvaluationOutcome, run: Run, *, is_callback: bool
    ) -> None:
        """`working` is the evaluator's output, with a score, for the code that is to be broken."""
        self._objective = objective
        self._run = run
        self._is_callback = is_callback
        self._working = list(filter(None, [self._scored_run(working)]))
        self._is_benchmark = working.timing is not None
        self._has_control = False

    async def signs(
        self, files: Sequence[str], breaker: CodeBreaker, *, rounds: int, may_be_broken: bool
    ) -> tuple[FailureSign, ...]:
        """Break `files`, which are all that may change, and return how the evaluator shows it.

        A run that ends with no score needs no sign. If the code `may_be_broken` already, a sign
        may fit its own run. Raises `BlindEvaluator` if broken code could win unnoticed.
        """
        code = [path for path in files if is_source(path)]
        trials = [await self._break_loading(code, files, breaker, rounds)]
        if functions := breaker.named_functions():
            trials.append(await self._break_in_rounds(breaker.raising_functions, functions, rounds))
        elif everywhere := breaker.raising_functions(None):
            trials.append((await self._try(everywhere))[0])
        # With no trace, none of those functions was called, and so nothing was broken.
        trials[1:] = [trial for trial in trials[1:] if trial and trial.left_trace]
        if programs := breaker.crashing_programs():
            trial, _ = await self._try(programs)
            trials += [trial] if trial and trial.was_run else []
        is_all_python = {path[-3:] for path in code} == {".py"}
        signs = (self._sign(trial, is_all_python, may_be_broken) for trial in trials if trial)
        return tuple(filter(None, signs))

    async def _break_loading(
        self, code: Sequence[str], files: Sequence[str], breaker: CodeBreaker, rounds: int
    ) -> _Trial | None:
        """Make ever more files unloadable, until the evaluator notices."""
        trial = None
        if modules := breaker.named_modules():
            trial = await self._break_in_rounds(breaker.unloadable_modules, modules, rounds)
            if trial is None or trial.was_run:
                return trial
        # In the end it may be no code that is being improved, but a prompt or a setting.
        for paths in (code, files):
            if paths and (trial is None or len(paths) > len(trial.files)):
                trial, _ = await self._try(_unloadable(paths))
                if trial is None or trial.was_run:
                    break
        return trial

    async def _break_in_rounds(
        self, broken: Callable[[Collection[str]], BrokenFiles], parts: set[str], rounds: int
    ) -> _Trial | None:
        """Break `parts`. If the evaluator dies of one, mend that one and try the rest.

        An evaluator may load its data with no handler, and yet catch all errors of the solution.
        """
        for round_ in range(rounds):
            trial, raised = await self._try(broken(parts))
            if trial:
                return trial if trial.left_trace or not round_ else None
            if not (raised and raised[-1] in parts and (parts := parts - {raised[-1]})):
                break
        return None

    async def _try(self, changes: BrokenFiles) -> tuple[_Trial | None, list[str]]:
        """Return the trial, or None if broken code gets no score, and the parts that raised."""
        broken_runs, left_trace = [], False
        # Only what it reports for both is a sign, so that neither noise nor the code's size is one.
        for files in (changes, {path: _longer(path, text) for path, text in changes.items()}):
            output, written = await self._run(files)
            raised = _parts_that_raised(written)
            if (scored := self._scored_run(output)) is None:
                return None, raised
            broken_runs.append(scored)
            left_trace = left_trace or bool(raised) or TRACE in output.log
        if not self._has_control:  # A first run differs from later ones, as when it downloads.
            self._has_control = True
            self._working += filter(None, [self._scored_run((await self._run({}))[0])])
        return self._compared(changes, broken_runs, left_trace), raised

    def _compared(
        self, files: Collection[str], broken: list[_ScoredRun], left_trace: bool
    ) -> _Trial:
        """Compare the runs of broken code with those of working code."""
        objective, working = self._objective, self._working
        sign = _differences(broken, working)
        ours, theirs = ({each.score for each in runs} for runs in (broken, working))
        is_measured = is_cost(objective.metric, objective.unit) and (sign.names or objective.timed)
        # A noisy score can be the same twice by chance.
        is_fixed = len(ours) == 1 and ours.isdisjoint(theirs) and (left_trace or len(theirs) == 1)
        if is_fixed and not is_measured:
            sign = sign.model_copy(update={"score": broken[0].score})
        least, most = (
            pick(objective.rank(each.metrics) for each in runs)
            for pick, runs in ((min, broken), (max, working))
        )
        is_instant = objective.is_duration and 2 * max(ours) < min(theirs)
        was_run = left_trace or is_instant or bool(sign.names) or sign.score is not None
        is_as_good = least >= most or self._is_benchmark  # whose time would decide that by chance
        return _Trial(files, broken[0].score, sign, left_trace, was_run, is_as_good)

    def _sign(self, trial: _Trial, is_all_python: bool, may_be_broken: bool) -> FailureSign | None:
        """Return the trial's sign, or None if it needs none.

        Raises `BlindEvaluator` if it needs one and has none.
        """
        if trial.sign.names or not trial.is_as_good:
            return trial.sign if trial.sign.names or trial.sign.score is not None else None
        # A function may go by the experiment's number, which a broken copy shares with its source.
        if self._is_callback and not trial.was_run:
            return None
        before = self._working[-1].score
        if trial.score == before and may_be_broken and (trial.was_run or not before):
            return trial.sign.model_copy(update={"score": before})
        # Code that earns no credit yet is no better than broken code, and cannot lose to it.
        has_no_credit = trial.score == before == 0 and self._objective.direction == "maximize"
        if has_no_credit and (trial.was_run or not is_all_python):
            return None
        cause = (
            "It catches the error, or reads an old result. Make it exit with a non-zero status, or "
            "print `correct: false`, when the code fails"
            if trial.was_run
            else "It does not seem to use them. Check the command, --setup, --editable and "
            "--protect"
        )
        raise BlindEvaluator(
            f"The evaluator cannot tell broken code from working code. With "
            f"{one_line(', '.join(trial.files), 200)} broken on purpose, {self._objective.metric} "
            f"is {trial.score:g}, against {before:g} before, and nothing else that it reports "
            f"shows the failure. {cause}."
        )

    def _scored_run(self, output: EvaluationOutcome) -> _ScoredRun | None:
        run = read_measurement(self._objective, output)
        if run.score is None:
            return None
        readings = read_metrics(output.report)
        name = score_name(self._objective, readings, output.primary_metric)
        return _ScoredRun(run.score, run.metrics, reported_values(readings, name))


def _differences(broken: list[_ScoredRun], working: list[_ScoredRun]) -> FailureSign:
    """Return what each side always reports, less what varies among the runs of either."""
    sides: tuple[dict[str, float | None], ...] = ({}, {})
    for name in {name for run in (*broken, *working) for name in run.values}:
        seen = [{each.values.get(name, "absent") for each in runs} for runs in (broken, working)]
        is_steady = all(len(values) == 1 for values in seen)
        comes_and_goes = any("absent" in values and len(values) > 1 for values in seen)
        for side, values, runs in zip(sides, seen, (broken, working), strict=True):
            if comes_and_goes or "absent" not in values:
                side[name] = runs[0].values.get(name) if is_steady else None
    return FailureSign(broken=sides[0], working=sides[1])


def _longer(path: str, text: bytes) -> bytes:
    """Return the same broken file in another size."""
    return text + (b"\n# Longer.\nNone\n" if path.endswith(".py") else b"\n// Longer.\n")
