"""Going on with a campaign: after its end, after Ctrl-C, after a kill and after a move."""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time

import pytest

from kapso import InputError, Kapso
from tests.support.kills import COUNTING_AGENT, kill_and_resume
from tests.support.projects import (
    KAPSO,
    PROJECT,
    git,
    kapso,
    processes_in,
    scores,
    start_kapso,
    value,
    wait_until,
    write,
)

STEPS = [value(n) for n in range(2, 10)]
HANGS_IN_THE_THIRD = (
    f'test "$KAPSO_EXPERIMENT" = 3 && touch hanging && setsid sleep 600; {COUNTING_AGENT}'
)


def test_a_finished_campaign_returns_its_result(scenario):
    first = scenario.evolve(STEPS, max_iterations=2)
    assert scenario.resume(STEPS) == first
    assert scenario.agent.calls == []


def test_a_larger_cap_goes_on_and_everything_else_comes_from_the_launch(scenario):
    scenario.evolve(STEPS, max_iterations=2, additional_context="mind the cache", protect=["notes"])
    shutil.rmtree(scenario.repo)
    result = scenario.resume([*STEPS[:3], {"notes": "x"}], max_iterations=4)
    assert (scenario.agent.calls, scores(result)) == ([3, 4], [2, 3, 4, None])
    assert "mind the cache" in scenario.agent.briefs[3]


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("mode", "GENERIC"),
        ("coding_agent", "tuner"),
        ("goal", "Minimize it"),
        ("direction", "minimize"),
    ],
)
def test_a_differing_argument_is_refused_by_name(scenario, name, other):
    first = scenario.evolve(STEPS, max_iterations=1)
    with pytest.raises(InputError, match=f"different {name}"):
        scenario.resume(STEPS, max_iterations=2, **{name: other})
    assert scenario.resume(STEPS) == first


def test_eval_dir_and_config_are_compared_by_content(scenario):
    files = {"evaluate.py": PROJECT["evaluate.py"], "private/answers": "1"}
    evaluation = write(scenario.folder / "eval", files)
    scenario.evolve(STEPS, value(1), max_iterations=1, eval_dir=evaluation)

    config = write(scenario.folder, {"other.yaml": "limits: {processes: 99}"}) / "other.yaml"
    with pytest.raises(InputError, match="different config"):
        Kapso(config).evolve(output_path=scenario.out, resume=True)
    write(evaluation, {"evaluate.py": "print('score: 5')"})
    with pytest.raises(InputError, match="different eval_dir"):
        scenario.resume(STEPS, eval_dir=evaluation)
    write(evaluation, {"private/answers": "2"})
    with pytest.raises(InputError, match="different eval_dir/private"):
        scenario.resume(STEPS)
    assert (
        scenario.resume(
            STEPS, eval_dir=write(scenario.folder / "copy", files), max_iterations=2
        ).final_score
        == 3
    )


def test_a_moved_campaign_goes_on(scenario):
    scenario.evolve(STEPS, max_iterations=1)
    scenario.out = scenario.out.rename(scenario.folder / "moved é here")
    result = scenario.resume(STEPS, max_iterations=2)
    assert (result.final_score, result.code_path) == (3, str(scenario.out))


def test_edits_to_the_delivered_code_are_not_lost(scenario):
    scenario.evolve(STEPS, max_iterations=1)
    write(scenario.out, {"solution.py": "VALUE = 'mine'\n", "notes.txt": "mine"})
    write(scenario.out, {"serve.py": "mine"})
    scenario.resume([{}, value(3) | {"serve.py": "the agent's"}], max_iterations=2)
    assert [path.read_text() for path in scenario.out.glob(".kapso/displaced/*/serve.py")] == [
        "mine"
    ]
    assert "mine" in git(scenario.out, "show", "stash:solution.py")
    assert (scenario.out / "notes.txt").read_text() == "mine"


def test_a_journal_from_a_newer_release_is_refused(scenario):
    scenario.evolve(STEPS, max_iterations=1)
    with sqlite3.connect(scenario.out / ".kapso/journal.sqlite") as journal:
        journal.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer Kapso"):
        scenario.resume(STEPS)


def hanging_campaign(scenario):
    engine = start_kapso(*scenario.command_line(HANGS_IN_THE_THIRD, "-i", 4, "--workers", 1))
    wait_until(lambda: list(scenario.out.glob(".kapso/worktrees/*/hanging")))
    return engine


def finish(scenario):
    done = kapso(
        "evolve", "--resume", "-o", scenario.out, "--agent-command", COUNTING_AGENT, "--json"
    )
    assert done.returncode == 0, done.stderr
    return [(each["id"], each["score"]) for each in json.loads(done.stdout)["experiments"]]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_delivers_the_best_so_far(scenario, stop):
    engine = hanging_campaign(scenario)
    os.killpg(engine.pid, stop)
    result = json.loads(engine.communicate()[0])

    assert (result["stopped_reason"], result["final_score"]) == ("interrupted", 3)
    assert (scenario.out / "solution.py").read_text() == "VALUE = 3\n"
    assert processes_in(scenario.out) == []
    assert finish(scenario) == [(1, 2), (2, 3), (3, 4), (4, 5)]


def test_a_live_campaign_is_locked_and_a_killed_one_goes_on_exactly(scenario):
    engine = hanging_campaign(scenario)
    second = kapso("evolve", "--resume", "-o", scenario.out)
    assert (second.returncode, engine.poll()) == (2, None)
    assert f"pid {engine.pid}" in second.stderr

    engine.kill()
    engine.communicate()
    wait_until(lambda: not processes_in(scenario.out))
    assert Kapso.status(scenario.out).state == "dead"
    assert finish(scenario) == [(1, 2), (2, 3), (3, 4), (4, 5)]


def test_a_frozen_engine_reads_as_stalled(scenario, monkeypatch):
    engine = hanging_campaign(scenario)
    engine.send_signal(signal.SIGSTOP)
    later = time.time() + 7
    monkeypatch.setattr(time, "time", lambda: later)
    state = Kapso.status(scenario.out).state
    engine.kill()
    engine.communicate()
    assert state == "stalled"


@pytest.mark.parametrize(
    "kills", [5, pytest.param(100, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)
def test_kills_at_random_moments_lose_and_repeat_nothing(tmp_path, kills):
    chance, done, campaigns = random.Random(kills), 0, 0
    while done < kills:
        campaigns += 1
        done += kill_and_resume(tmp_path / str(campaigns), chance, min(10, kills - done))
    assert done == kills


def test_a_full_disk_stops_the_campaign_and_it_goes_on_afterwards(scenario):
    private_mount = ["unshare", "--mount", "--map-root-user"]
    disk = write(scenario.folder / "disk", {})
    if (
        not shutil.which("unshare")
        or subprocess.run([*private_mount, "mount", "-t", "tmpfs", "x", disk]).returncode
    ):
        pytest.skip("needs a mount namespace")
    scenario.out = disk / "out"
    fill = f'test "$KAPSO_EXPERIMENT" = 3 && cat /dev/zero > {disk}/spare/filler; {COUNTING_AGENT}; true'
    launch = scenario.command_line(fill, "-i", 4, "--workers", 1, "--allow-write", disk / "spare")
    script = f"""
        mount -t tmpfs -o size=8m x {disk} && mkdir {disk}/spare
        "$@" 2> first.log; echo $? > first.status
        rm {disk}/spare/filler
        {" ".join(KAPSO)} evolve --resume -o {scenario.out} --json --agent-command "$AGENT"
    """
    argv = [*private_mount, "sh", "-c", script, "sh", *KAPSO, *map(str, launch)]
    done = subprocess.run(
        argv, capture_output=True, text=True, env={**os.environ, "AGENT": COUNTING_AGENT}
    )

    complaint = (scenario.folder / "first.log").read_text()
    assert (scenario.folder / "first.status").read_text() == "1\n"
    assert "Free some disk space" in complaint
    assert "Traceback" not in complaint
    assert [each["score"] for each in json.loads(done.stdout)["experiments"]] == [2, 3, 4, 5]


def test_an_object_left_empty_by_a_power_cut_is_written_again(scenario):
    scenario.evolve(STEPS, max_iterations=1)
    name = git(write(scenario.folder / "next", STEPS[1]), "hash-object", "solution.py")
    write(scenario.out / ".git/objects", {f"{name[:2]}/{name[2:]}": ""})
    assert scenario.resume(STEPS, max_iterations=2).final_score == 3
    git(scenario.out, "fsck")
