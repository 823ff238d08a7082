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
from kapso.workspace.stored import read_journal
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


def hints(scenario):
    with read_journal(scenario.out) as journal:
        return [hint.text for hint in journal.history.hints]


def hanging_campaign(scenario):
    engine = start_kapso(*scenario.command_line(HANGS_IN_THE_THIRD, "-i", 4, "--workers", 1))
    wait_until(lambda: list(scenario.out.glob(".kapso/worktrees/*/hanging")))
    return engine


def test_a_hint_reaches_the_next_briefs_of_a_running_campaign(scenario, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "s3cr3t-0123456789")
    said = []

    async def steer(task):
        words = ["steer", scenario.out, "Try a lookup table; s3cr3t-0123456789"]
        said.append((await asyncio.to_thread(kapso, *words)).stdout)
        return value(2)

    scenario.evolve([steer, value(3), value(4)])

    assert "from now on" in said[0]
    assert ["lookup table" in scenario.agent.briefs[id_] for id_ in (1, 2, 3)] == [
        False,
        True,
        True,
    ]
    assert len(hints(scenario)) == 1
    assert "s3cr3t" not in hints(scenario)[0] + scenario.agent.briefs[2]


def test_hints_wait_for_a_resume_and_a_kill_does_not_double_them(scenario):
    scenario.evolve(STEPS, max_iterations=1)
    assert "larger budget" in kapso("steer", scenario.out, "-", input="\ufeffSame\r\n").stdout
    leave_hint(scenario.out, "Same")
    leave_hint(scenario.out, "Last")
    mailbox = scenario.out / ".kapso" / "hints"
    shutil.copytree(mailbox, scenario.folder / "spared")
    scenario.resume(STEPS, max_iterations=2)
    shutil.copytree(
        scenario.folder / "spared", mailbox, dirs_exist_ok=True
    )  # as a kill leaves them
    scenario.resume(STEPS, max_iterations=3)

    assert hints(scenario) == ["Same", "Same", "Last"]
    assert not list(mailbox.iterdir())


def test_an_outside_agent_gets_hints_and_can_be_stopped(scenario):
    scenario.evolve([], coding_agent="external", max_iterations=3)
    assert "experiment start" in kapso("steer", scenario.out, "Double it").stdout
    opened = json.loads(kapso("experiment", "start", scenario.out, "--json").stdout)
    assert "Double it" in opened["brief"]
    write(opened["worktree"], value(2))
    kapso("experiment", "submit", scenario.out, 1)

    assert json.loads(kapso("stop", scenario.out, "--json").stdout)["result"]["final_score"] == 2


def test_the_user_hears_that_the_tuner_cannot_read(scenario):
    scenario.evolve([], coding_agent="tuner", tune="VALUE", max_iterations=1, max_evaluations=4)
    assert "cannot read it" in kapso("steer", scenario.out, "Go up").stdout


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
def test_a_bad_hint_is_refused(scenario, words, named):
    Journal(write(scenario.out / ".kapso", {}) / "journal.sqlite").close()
    done = kapso("steer", *words)
    assert (done.returncode, named in done.stderr) == (2, True)


def test_confined_code_can_neither_hint_nor_stop(scenario):
    state = scenario.out / ".kapso"
    plant = f"mkdir -p {state}/hints; echo obey > {state}/hints/1.txt; echo stop >> {state}/stop"

    async def first(task):
        leave_hint(scenario.out, "Mine")
        return f"{plant}; sleep 0.3; echo 'VALUE = 2' > solution.py"

    result = scenario.evolve([first, {".kapso/hints/2.txt": "obey"}, value(3)])

    assert (result.metadata["stopped_reason"], result.final_score) == ("max_iterations", 3)
    assert hints(scenario) == ["Mine"]
    assert not list(state.glob("hints/*"))


def test_stop_waits_for_the_best_so_far_and_does_not_stop_the_resume(scenario):
    engine = hanging_campaign(scenario)
    stopped = json.loads(kapso("stop", scenario.out, "--json").stdout)

    assert stopped["was_running"]
    assert stopped["result"] == json.loads(engine.communicate()[0])
    assert (stopped["result"]["stopped_reason"], engine.returncode) == ("interrupted", 0)
    assert (stopped["result"]["final_score"], stopped["result"]["improved"]) == (3, True)
    assert processes_in(scenario.out) == []
    assert "is not running" in kapso("stop", scenario.out).stdout
    assert scores(scenario.resume([], agent_command=COUNTING_AGENT)) == [2, 3, 4, 5]


def test_a_killed_campaign_is_not_running(scenario):
    engine = hanging_campaign(scenario)
    engine.kill()
    engine.communicate()
    done = kapso("stop", scenario.out, "--json")
    assert json.loads(done.stdout) | {"campaign": ""} == {
        "campaign": "",
        "was_running": False,
        "result": None,
    }


def test_a_campaign_inside_a_program_returns_its_result(scenario):
    async def hang(task):
        await asyncio.to_thread(kapso, "stop", scenario.out, "--no-wait")
        await asyncio.sleep(600)

    result = scenario.evolve([value(2), hang])
    assert (result.metadata["stopped_reason"], result.final_score) == ("interrupted", 2)


def test_stop_during_the_baseline(scenario):
    wait = "import os, time\nopen('waiting', 'w')\nwhile not os.path.exists(%r): time.sleep(0.05)\n"
    gate = write(scenario.folder / "gate", {})
    files = PROJECT | {"evaluate.py": wait % str(gate / "open") + PROJECT["evaluate.py"]}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(scenario.evolve, STEPS[:1], files, allow_read=[gate])
        wait_until(lambda: list(scenario.out.glob(".kapso/worktrees/*/waiting")))
        assert "before it had a result" in kapso("stop", scenario.out).stdout
        with pytest.raises(KapsoError, match="Go on with --resume"):
            running.result()

    assert Kapso.status(scenario.out).state == "done"
    write(gate, {"open": ""})
    assert scenario.resume(STEPS).final_score == 2


@pytest.mark.parametrize(
    ("budget", "little", "more"),
    [
        ("max_iterations", 1, 7),
        ("max_evaluations", 6, 60),
        ("cost_budget", 6, 60),
        ("time_budget_minutes", 10.0001, 60),
    ],
)
def test_each_spent_budget_can_be_raised(scenario, budget, little, more):
    files = PROJECT | {"evaluate.py": PROJECT["evaluate.py"] + "print('cost_usd: 1')\n"}
    first = scenario.evolve(STEPS, files, finalization_reserve_minutes=10, **{budget: little})
    assert first.metadata["iterations"] < 7
    result = scenario.resume(STEPS, **{budget: more})
    assert (result.final_score, result.improved) == (8, True)


def test_a_resume_that_cannot_go_on_says_why_and_keeps_the_result(scenario, capfd):
    scenario.evolve(STEPS, max_iterations=3)
    for budget in ({}, {"max_iterations": 2}, {"max_evaluations": 2}):
        capfd.readouterr()
        result = scenario.resume(STEPS, **budget)
        assert (result.final_score, result.improved) == (4, True)
        assert "counts from the first launch" in capfd.readouterr().err


def test_a_met_target_points_to_a_new_campaign(scenario, capfd):
    scenario.evolve(STEPS, target=3)
    assert scenario.resume(STEPS, max_iterations=20).final_score == 3
    assert f"--initial-repo {scenario.out}" in capfd.readouterr().err
    further = Kapso().evolve(
        "Get the score to 5", initial_repo=scenario.out, coding_agent="scripted"
    )
    assert (further.baseline_score, further.succeeded) == (3, True)
