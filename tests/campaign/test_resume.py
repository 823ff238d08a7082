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


def test_a_finished_campaign_returns_its_result(bench):
    first = bench.evolve(STEPS, max_iterations=2)
    assert bench.resume(STEPS) == first
    assert bench.agent.calls == []


def test_a_larger_cap_goes_on_and_everything_else_comes_from_the_launch(bench):
    bench.evolve(STEPS, max_iterations=2, additional_context="mind the cache", protect=["notes"])
    shutil.rmtree(bench.repo)
    result = bench.resume([*STEPS[:3], {"notes": "x"}], max_iterations=4)
    assert (bench.agent.calls, scores(result)) == ([3, 4], [2, 3, 4, None])
    assert "mind the cache" in bench.agent.briefs[3]


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("mode", "GENERIC"),
        ("coding_agent", "tuner"),
        ("goal", "Minimize it"),
        ("direction", "minimize"),
    ],
)
def test_a_differing_argument_is_refused_by_name(bench, name, other):
    first = bench.evolve(STEPS, max_iterations=1)
    with pytest.raises(InputError, match=f"different {name}"):
        bench.resume(STEPS, max_iterations=2, **{name: other})
    assert bench.resume(STEPS) == first


def test_eval_dir_and_config_are_compared_by_content(bench):
    files = {"evaluate.py": PROJECT["evaluate.py"], "private/answers": "1"}
    evaluation = write(bench.folder / "eval", files)
    bench.evolve(STEPS, value(1), max_iterations=1, eval_dir=evaluation)

    config = write(bench.folder, {"other.yaml": "limits: {processes: 99}"}) / "other.yaml"
    with pytest.raises(InputError, match="different config"):
        Kapso(config).evolve(output_path=bench.out, resume=True)
    write(evaluation, {"evaluate.py": "print('score: 5')"})
    with pytest.raises(InputError, match="different eval_dir"):
        bench.resume(STEPS, eval_dir=evaluation)
    write(evaluation, {"private/answers": "2"})
    with pytest.raises(InputError, match="different eval_dir/private"):
        bench.resume(STEPS)
    assert (
        bench.resume(
            STEPS, eval_dir=write(bench.folder / "copy", files), max_iterations=2
        ).final_score
        == 3
    )


def test_a_moved_campaign_goes_on(bench):
    bench.evolve(STEPS, max_iterations=1)
    bench.out = bench.out.rename(bench.folder / "moved é here")
    result = bench.resume(STEPS, max_iterations=2)
    assert (result.final_score, result.code_path) == (3, str(bench.out))


def test_edits_to_the_delivered_code_are_not_lost(bench):
    bench.evolve(STEPS, max_iterations=1)
    write(bench.out, {"solution.py": "VALUE = 'mine'\n", "notes.txt": "mine"})
    write(bench.out, {"serve.py": "mine"})
    bench.resume([{}, value(3) | {"serve.py": "the agent's"}], max_iterations=2)
    assert [path.read_text() for path in bench.out.glob(".kapso/displaced/*/serve.py")] == ["mine"]
    assert "mine" in git(bench.out, "show", "stash:solution.py")
    assert (bench.out / "notes.txt").read_text() == "mine"


def test_a_journal_from_a_newer_release_is_refused(bench):
    bench.evolve(STEPS, max_iterations=1)
    with sqlite3.connect(bench.out / ".kapso/journal.sqlite") as journal:
        journal.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer Kapso"):
        bench.resume(STEPS)


def hanging_campaign(bench):
    engine = start_kapso(*bench.command_line(HANGS_IN_THE_THIRD, "-i", 4, "--workers", 1))
    wait_until(lambda: list(bench.out.glob(".kapso/worktrees/*/hanging")))
    return engine


def finish(bench):
    done = kapso("evolve", "--resume", "-o", bench.out, "--agent-command", COUNTING_AGENT, "--json")
    assert done.returncode == 0, done.stderr
    return [(each["id"], each["score"]) for each in json.loads(done.stdout)["experiments"]]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_delivers_the_best_so_far(bench, stop):
    engine = hanging_campaign(bench)
    os.killpg(engine.pid, stop)
    result = json.loads(engine.communicate()[0])

    assert (result["stopped_reason"], result["final_score"]) == ("interrupted", 3)
    assert (bench.out / "solution.py").read_text() == "VALUE = 3\n"
    assert processes_in(bench.out) == []
    assert finish(bench) == [(1, 2), (2, 3), (3, 4), (4, 5)]


def test_a_live_campaign_is_locked_and_a_killed_one_goes_on_exactly(bench):
    engine = hanging_campaign(bench)
    second = kapso("evolve", "--resume", "-o", bench.out)
    assert (second.returncode, engine.poll()) == (2, None)
    assert f"pid {engine.pid}" in second.stderr

    engine.kill()
    engine.communicate()
    wait_until(lambda: not processes_in(bench.out))
    assert Kapso.status(bench.out).state == "dead"
    assert finish(bench) == [(1, 2), (2, 3), (3, 4), (4, 5)]


def test_a_frozen_engine_reads_as_stalled(bench, monkeypatch):
    engine = hanging_campaign(bench)
    engine.send_signal(signal.SIGSTOP)
    later = time.time() + 7
    monkeypatch.setattr(time, "time", lambda: later)
    state = Kapso.status(bench.out).state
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


def test_a_full_disk_stops_the_campaign_and_it_goes_on_afterwards(bench):
    private_mount = ["unshare", "--mount", "--map-root-user"]
    disk = write(bench.folder / "disk", {})
    if (
        not shutil.which("unshare")
        or subprocess.run([*private_mount, "mount", "-t", "tmpfs", "x", disk]).returncode
    ):
        pytest.skip("needs a mount namespace")
    bench.out = disk / "out"
    fill = f'test "$KAPSO_EXPERIMENT" = 3 && cat /dev/zero > {disk}/spare/filler; {COUNTING_AGENT}; true'
    launch = bench.command_line(fill, "-i", 4, "--workers", 1, "--allow-write", disk / "spare")
    script = f"""
        mount -t tmpfs -o size=8m x {disk} && mkdir {disk}/spare
        "$@" 2> first.log; echo $? > first.status
        rm {disk}/spare/filler
        {" ".join(KAPSO)} evolve --resume -o {bench.out} --json --agent-command "$AGENT"
    """
    argv = [*private_mount, "sh", "-c", script, "sh", *KAPSO, *map(str, launch)]
    done = subprocess.run(
        argv, capture_output=True, text=True, env={**os.environ, "AGENT": COUNTING_AGENT}
    )

    complaint = (bench.folder / "first.log").read_text()
    assert (bench.folder / "first.status").read_text() == "1\n"
    assert "Free some disk space" in complaint
    assert "Traceback" not in complaint
    assert [each["score"] for each in json.loads(done.stdout)["experiments"]] == [2, 3, 4, 5]


def test_an_object_left_empty_by_a_power_cut_is_written_again(bench):
    bench.evolve(STEPS, max_iterations=1)
    name = git(write(bench.folder / "next", STEPS[1]), "hash-object", "solution.py")
    write(bench.out / ".git/objects", {f"{name[:2]}/{name[2:]}": ""})
    assert bench.resume(STEPS, max_iterations=2).final_score == 3
    git(bench.out, "fsck")
