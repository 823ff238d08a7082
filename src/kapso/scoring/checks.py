"""This module reads from the journal which checks an experiment has passed."""

from typing import Literal

from kapso.formatting import percent
from kapso.journal.launch import Launch, Outcome
from kapso.journal.records import BASELINE
from kapso.journal.store import Journal
from kapso.record import Record
from kapso.scoring.measurement import OUTPUT_CHANGED, steadiness, steady_output


class Check(Record):
    """How one check of an experiment ended."""

    status: Literal["passed", "failed", "not_run"]
    why: str


def checks_of(journal: Journal, experiment: int) -> dict[str, Check]:
    """Return each check of a submitted experiment, by its name."""
    return {
        "tests": _tests(journal, experiment),
        "output": _output(journal, experiment),
        "behaviour": Check(status="not_run", why="Kapso does not compare single calls"),
        "audit": _audit(journal, experiment),
        "holdout": _holdout(journal, experiment),
    }


def _tests(journal: Journal, experiment: int) -> Check:
    history, command = journal.history, journal.latest(Launch).test_command
    if not command:
        return Check(status="not_run", why="there is no --test-command")
    if (tested := history.tested.get(history.submissions[experiment].tree)) is None:
        return Check(status="not_run", why="they are slow, and this code never led")
    return Check(status="failed" if tested.failure else "passed", why=tested.failure or command)


def _output(journal: Journal, experiment: int) -> Check:
    history = journal.history
    runs = [
        e.measurement for e in history.evaluations_of.get(experiment, []) if e.purpose != "trial"
    ]
    if changed := [run.failure for run in runs if (run.failure or "").startswith(OUTPUT_CHANGED)]:
        return Check(status="failed", why=str(changed[0]))
    scored = [run for run in runs if run.score is not None]
    if experiment == BASELINE or not scored:
        return Check(status="not_run", why="no changed code has a score")
    if names := [name for name, is_steady in steadiness(history).items() if is_steady]:
        return Check(status="passed", why=f"equal to the baseline's: {', '.join(names)}")
    timing, steady = scored[0].timing, steady_output(history)
    if timing is None:
        return Check(status="not_run", why="the evaluator prints no steady unchanged_* metric")
    if timing.tool:
        return Check(status="not_run", why=f"{timing.tool} prints only times")
    if steady and not steady.words:
        return Check(status="not_run", why="the benchmark prints nothing")
    if not (steady and steady.checksums):
        return Check(status="not_run", why="the benchmark's output differs from run to run")
    part = "" if steady.share == 1 else f", in the {percent(steady.share)} of it that is steady"
    return Check(status="passed", why=f"the benchmark's output equals the baseline's{part}")


def _audit(journal: Journal, experiment: int) -> Check:
    audit, outcome = journal.audits.get(experiment), journal.find(Outcome)
    if audit is None or audit.finding == "unreadable":
        return Check(status="not_run", why=(outcome and outcome.audit) or "no model read the diff")
    if audit.finding == "gamed":
        return Check(status="failed", why=audit.reason)
    return Check(status="passed", why="a model read the diff")


def _holdout(journal: Journal, experiment: int) -> Check:
    outcome = journal.find(Outcome)
    if not journal.latest(Launch).holdout_dir:
        return Check(status="not_run", why="there is no --holdout-dir")
    if not (outcome and outcome.holdout_note and experiment == outcome.verdict.winner):
        return Check(status="not_run", why="only a winning change is run on the holdout")
    if outcome.holds is None:
        return Check(status="not_run", why=outcome.holdout_note)
    return Check(status="passed" if outcome.holds else "failed", why=outcome.holdout_note)
