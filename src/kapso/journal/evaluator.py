"""How a campaign's code is evaluated."""

from typing import Literal

from kapso.record import Record


class EvaluatorSpec(Record):
    """Paths are relative to the root of the repository."""

    kind: Literal["callback", "command", "script", "openevolve", "judged"]
    """`openevolve` is a task in any `layout`, which a runner in `kapso_referee` evaluates."""
    layout: Literal["openevolve", "shinka", "skydiscover"] | None = None
    """The name of that runner. Journals before format 3 have none."""
    command: str | None = None
    """As a person or an agent would run it from the root."""
    script: str | None = None
    """Its main file."""
    files: tuple[str, ...] = ()
    """The evaluator's own files, which must not change."""
    editable: tuple[str, ...] = ()
    """The files to improve, where the task names them."""
    starter: str | None = None
    """A file in the evaluation folder to copy to `editable[0]` as part of the baseline."""
    plain_stdout: bool = False
    """The baseline showed that the score is not printed by the evaluator's own Python code."""
    tolerated: tuple[str, ...] = ()
    """What the guard saw on the baseline, and therefore does not hold against an experiment."""
    criteria: tuple[str, ...] = ()
    """What a model judges, when the goal has no number."""
    keeps_guard: bool = False
    """Also where it sets PYTHONPATH. False if the baseline was measured without that."""
