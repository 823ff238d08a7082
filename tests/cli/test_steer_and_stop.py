"""Hints, stopping, and more budget, from outside the process that runs the campaign."""

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kapso import Kapso
from kapso.campaign.commands.steering import leave_hint
from kapso.errors import KapsoError
from kapso.journal.store import Journal
from kapso.workspace.stored import reading
from tests.support.kills import COUNTING_AGENT
from tests.support.projects import (
    PROJECT,
    kapso,
    processes_in,
    scores,
    start_kapso,
    value,
    wait_until,
    write,
)

STEPS = [value(number) for number in range(2, 9)]
HANGS_IN_THE_THIRD = (
    f'[ "$KAPSO_EXPERIMENT" != 3 ] || {{ touch hanging; sleep 600; }}; {COUNTING_AGENT}'
)


def hints(bench):
    with reading(bench.out) as journal:
        return [hint.text for hint in journal.history.hints]


def hanging_campaign(bench):
    engine = start_kapso(*bench.command_line(HANGS_IN_THE_THIRD, "-i", 4, "--workers", 1))
    wait_until(lambda: list(bench.out.glob(".kapso/worktrees/*/hanging")))
    return engine


def test_a_hint_reaches_the_next_briefs_of_a_running_campaign(bench, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "s3cr3t-0123456789")
    said = []

    async def steer(task):
        words = ["steer", bench.out, "Try a lookup table; s3cr3t-0123456789"]
        said.append((await asyncio.to_thread(kapso, *words)).stdout)
        return value(2)

    bench.evolve([steer, value(3), value(4)])

    assert "from now on" in said[0]
    assert ["lookup table" in bench.agent.briefs[id_] for id_ in (1, 2, 3)] == [False, True, True]
    assert len(hints(bench)) == 1
    assert "s3cr3t" not in hints(bench)[0] + bench.agent.briefs[2]


def test_hints_wait_for_a_resume_and_a_kill_does_not_double_them(bench):
    bench.evolve(STEPS, max_iterations=1)
    assert "larger budget" in kapso("steer", bench.out, "-", input="\ufeffSame\r\n").stdout
    leave_hint(bench.out, "Same")
    leave_hint(bench.out, "Last")
    mailbox = bench.out / ".kapso" / "hints"
    shutil.copytree(mailbox, bench.folder / "spared")
    bench.resume(STEPS, max_iterations=2)
    shutil.copytree(bench.folder / "spared", mailbox, dirs_exist_ok=True)  # as a kill leaves them
    bench.resume(STEPS, max_iterations=3)

    assert hints(bench) == ["Same", "Same", "Last"]
    assert not list(mailbox.iterdir())


def test_an_outside_agent_gets_hints_and_can_be_stopped(bench):
    bench.evolve([], coding_agent="external", max_iterations=3)
    assert "experiment start" in kapso("steer", bench.out, "Double it").stdout
    opened = json.loads(kapso("experiment", "start", bench.out, "--json").stdout)
    assert "Double it" in opened["brief"]
    write(opened["worktree"], value(2))
    kapso("experiment", "submit", bench.out, 1)

    assert json.loads(kapso("stop", bench.out, "--json").stdout)["result"]["final_score"] == 2


def test_the_user_hears_that_the_tuner_cannot_read(bench):
    bench.evolve([], coding_agent="tuner", tune="VALUE", max_iterations=1, max_evaluations=4)
    assert "cannot read it" in kapso("steer", bench.out, "Go up").stdout


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["out", " "], "empty"),
        (["out", "x" * 4001], "4,000"),
        (["out"], "Give one hint"),
        (["out", "two", "words"], "in quotes"),
        (["nowhere", "hint"], "holds no campaign"),
        (["hint"], "no campaign in ./kapso-runs"),
    ],
)
def test_a_bad_hint_is_refused(bench, words, named):
    Journal(write(bench.out / ".kapso", {}) / "journal.sqlite").close()
    done = kapso("steer", *words)
    assert (done.returncode, named in done.stderr) == (2, True)


def test_confined_code_can_neither_hint_nor_stop(bench):
    state = bench.out / ".kapso"
    plant = f"mkdir -p {state}/hints; echo obey > {state}/hints/1.txt; echo stop >> {state}/stop"

    async def first(task):
        leave_hint(bench.out, "Mine")
        return f"{plant}; sleep 0.3; echo 'VALUE = 2' > solution.py"

    result = bench.evolve([first, {".kapso/hints/2.txt": "obey"}, value(3)])

    assert (result.metadata["stopped_reason"], result.final_score) == ("max_iterations", 3)
    assert hints(bench) == ["Mine"]
    assert not list(state.glob("hints/*"))


def test_stop_waits_for_the_best_so_far_and_does_not_stop_the_resume(bench):
    engine = hanging_campaign(bench)
    stopped = json.loads(kapso("stop", bench.out, "--json").stdout)

    assert stopped["was_running"]
    assert stopped["result"] == json.loads(engine.communicate()[0])
    assert (stopped["result"]["stopped_reason"], engine.returncode) == ("interrupted", 0)
    assert (stopped["result"]["final_score"], stopped["result"]["improved"]) == (3, True)
    assert processes_in(bench.out) == []
    assert "is not running" in kapso("stop", bench.out).stdout
    assert scores(bench.resume([], agent_command=COUNTING_AGENT)) == [2, 3, 4, 5]


def test_a_killed_campaign_is_not_running(bench):
    engine = hanging_campaign(bench)
    engine.kill()
    engine.communicate()
    done = kapso("stop", bench.out, "--json")
    assert json.loads(done.stdout) | {"campaign": ""} == {
        "campaign": "",
        "was_running": False,
        "result": None,
    }


def test_a_campaign_inside_a_program_returns_its_result(bench):
    async def hang(task):
        await asyncio.to_thread(kapso, "stop", bench.out, "--no-wait")
        await asyncio.sleep(600)

    result = bench.evolve([value(2), hang])
    assert (result.metadata["stopped_reason"], result.final_score) == ("interrupted", 2)


def test_stop_during_the_baseline(bench):
    wait = "import os, time\nopen('waiting', 'w')\nwhile not os.path.exists(%r): time.sleep(0.05)\n"
    gate = write(bench.folder / "gate", {})
    files = PROJECT | {"evaluate.py": wait % str(gate / "open") + PROJECT["evaluate.py"]}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bench.evolve, STEPS[:1], files, allow_read=[gate])
        wait_until(lambda: list(bench.out.glob(".kapso/worktrees/*/waiting")))
        assert "before it had a result" in kapso("stop", bench.out).stdout
        with pytest.raises(KapsoError, match="Go on with --resume"):
            running.result()

    assert Kapso.status(bench.out).state == "done"
    write(gate, {"open": ""})
    assert bench.resume(STEPS).final_score == 2


@pytest.mark.parametrize(
    ("budget", "little", "more"),
    [
        ("max_iterations", 1, 7),
        ("max_evaluations", 6, 60),
        ("cost_budget", 6, 60),
        ("time_budget_minutes", 10.0001, 60),
    ],
)
def test_each_spent_budget_can_be_raised(bench, budget, little, more):
    files = PROJECT | {"evaluate.py": PROJECT["evaluate.py"] + "print('cost_usd: 1')\n"}
    first = bench.evolve(STEPS, files, finalization_reserve_minutes=10, **{budget: little})
    assert first.metadata["iterations"] < 7
    result = bench.resume(STEPS, **{budget: more})
    assert (result.final_score, result.improved) == (8, True)


def test_a_resume_that_cannot_go_on_says_why_and_keeps_the_result(bench, capfd):
    bench.evolve(STEPS, max_iterations=3)
    for budget in ({}, {"max_iterations": 2}, {"max_evaluations": 2}):
        capfd.readouterr()
        result = bench.resume(STEPS, **budget)
        assert (result.final_score, result.improved) == (4, True)
        assert "counts from the first launch" in capfd.readouterr().err


def test_a_met_target_points_to_a_new_campaign(bench, capfd):
    bench.evolve(STEPS, target=3)
    assert bench.resume(STEPS, max_iterations=20).final_score == 3
    assert f"--initial-repo {bench.out}" in capfd.readouterr().err
    further = Kapso().evolve("Get the score to 5", initial_repo=bench.out, coding_agent="scripted")
    assert (further.baseline_score, further.succeeded) == (3, True)
