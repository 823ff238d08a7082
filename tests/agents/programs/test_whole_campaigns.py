"""Whole campaigns through the real Claude Code, as a user runs them."""

import json
import subprocess

import pytest

from tests.support.model_server import Answer
from tests.support.programs import harness, open_rig
from tests.support.projects import PROJECT, kapso, write

SECRET = "Xy7-pq93-Lm42-zz81"
REQUEST = {
    "key": "DB_TOKEN",
    "hit": "access denied",
    "tried": "no login",
    "fix": "provide a token",
    "next_steps": "read the limit",
}


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with open_rig(harness("claude_code"), tmp_path, monkeypatch) as rig:
        yield rig


def evolve(rig, scenario, *options, **config):
    write(scenario.repo, PROJECT)
    write(scenario.folder, {"config.yaml": json.dumps(rig.config(**config))})
    agent = ["-a", rig.harness.name, "--model", rig.harness.model, "--config", "config.yaml"]
    where = ["--initial-repo", scenario.repo, "-o", scenario.out]
    return kapso("evolve", "-g", "Maximize the score", *where, *agent, "--json", *options)


def begins_a_run(request):
    return all(message["role"] != "assistant" for message in request.body["messages"])


def git_objects(folder):
    """The content of every object, also of those that no branch reaches."""
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout


def test_a_pause_and_its_reply_cross_processes_and_the_secret_stays_out(rig, scenario):
    shell, mcp = rig.harness.shell, rig.harness.mcp
    rig.say(*shell("echo so far > half.txt"), *mcp("request_from_user", REQUEST), last="Look it up")
    paused = evolve(rig, scenario, "-i", 1, "-m", "MINIMAL")
    assert paused.returncode == 4, paused.stderr
    assert json.loads(paused.stdout)["experiments"] == []

    (listed,) = json.loads(kapso("inbox", scenario.out, "--json").stdout)
    assert listed.items() >= {"id": 1, "idea": "Look it up", **REQUEST}.items()

    rig.requests.clear()
    rig.say(
        *shell(f"test -f half.txt && echo 'VALUE = 42  # {SECRET}' | tee solution.py"),
        *mcp("evaluate", {}),
        *shell("echo 'VALUE = 42' > solution.py"),
        *mcp("leave_note", {"text": f"Log in with {SECRET}"}),
        last=f"Use {SECRET}\nFACT(login): It takes {SECRET} [solution.py]",
    )
    done = kapso("inbox", "reply", scenario.out, 1, "-", "--json", input=f"The token is {SECRET}.")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["final_score"], len(result["experiments"]), result["requests"]) == (42, 1, [])
    assert SECRET in rig.requests[0].text

    files = [path for path in scenario.out.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    assert SECRET.encode() not in git_objects(scenario.out)
    assert SECRET not in done.stdout + done.stderr
    assert "holds a secret" in rig.requests[-1].text
    assert kapso("inbox", "reply", scenario.out, 1).returncode == 2


@pytest.mark.slow
def test_fifty_gains_take_at_most_a_quarter_more_agent_runs(rig, scenario):
    def model(request):
        if "Bash" not in request.tools:
            return Answer(json.dumps({"gamed": False, "reason": "It is a real gain."}))
        if not begins_a_run(request):
            return Answer("Raise the value")
        work = f"echo 'VALUE = {len(rig.requests) + 1}' > solution.py"
        return rig.harness.shell(work)[0]

    rig.script = [model]
    search = {"search_strategy": {"params": {"operators": ["debug", "explore"]}}}
    done = evolve(rig, scenario, "-i", 50, "--workers", 1, modes={"GENERIC": search})
    assert done.returncode == 0, done.stderr

    result = json.loads(done.stdout)
    scores = [result["baseline_score"], *(each["score"] for each in result["experiments"])]
    assert len(scores) == 51
    assert scores == sorted(set(scores))
    runs = [request for request in rig.requests if begins_a_run(request)]
    audits = [run for run in runs if "Bash" not in run.tools]
    print(f"{len(runs)} runs, {len(audits)} of them audits, in {len(rig.requests)} model calls")
    assert len(runs) - len(audits) == 50
    assert audits
    assert len(runs) <= 1.25 * 50
    assert result["model_calls"] == len(rig.requests)
