"""An agent outside takes experiments by command, or over MCP."""

import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from kapso import Kapso
from tests.support.kills import COUNTING_AGENT
from tests.support.projects import PROJECT, git, kapso, start_kapso, value, write


def answer(*arguments):
    done = kapso(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def set_up(scenario, *options):
    write(scenario.repo, PROJECT | {"data/rows.csv": "1"})
    where = ["--initial-repo", "repo", "--data-dir", "repo/data", "-o", "out"]
    return answer("evolve", "-a", "external", "-g", "Maximize the score", *where, *options)


def test_start_evaluate_submit_and_finish(scenario):
    ready = set_up(scenario, "-i", 3)
    assert (ready["baseline_score"], ready["stopped_reason"], ready["experiments"]) == (1, None, [])
    assert Kapso.status("out").state == "waiting"

    first = answer("experiment", "start", "out")
    assert "Maximize the score" in first["brief"]
    write(first["worktree"], value(4))
    assert answer("experiment", "evaluate", "out", 1)["score"] == 4
    write(first["worktree"], value(5))
    scored = answer("experiment", "submit", "out", 1, "--summary", "five")
    assert (scored["status"], scored["score"], scored["best"]) == ("scored", 5, 1)

    second = answer("experiment", "start", "out")
    assert "five" in second["brief"]
    write(second["worktree"], {"evaluate.py": "print('score: 99')"})
    assert answer("experiment", "submit", "out", 2)["status"] == "invalid"
    assert "has its result already" in kapso("experiment", "submit", "out", 2).stderr

    result = answer("experiment", "finish", "out")
    assert (result["final_score"], result["improved"], result["stopped_reason"]) == (
        5,
        True,
        "finished",
    )
    assert git("out", "show", "HEAD:solution.py") == "VALUE = 5"
    assert answer("experiment", "finish", "out") == result


def test_open_experiments_count_against_the_cap_and_may_be_submitted_at_once(scenario):
    set_up(scenario, "-i", 2)
    for number in (2, 3):
        write(answer("experiment", "start", "out")["worktree"], value(number))
    refused = kapso("experiment", "start", "out")
    assert refused.returncode == 1
    assert "open (1, 2)" in refused.stderr

    both = [start_kapso("experiment", "submit", "out", id_, "--json") for id_ in (1, 2)]
    assert [json.loads(each.communicate()[0])["score"] for each in both] == [2, 3]
    assert answer("experiment", "finish", "out")["stopped_reason"] == "max_iterations"

    answer("evolve", "--resume", "-o", "out", "-i", 3)
    assert answer("experiment", "start", "out")["parent"] == 2


def test_start_names_its_code_and_says_when_it_reopens_the_campaign(scenario):
    set_up(scenario)
    first = answer("experiment", "start", "out")
    assert (first["starts_from"], first["reopens_campaign"]) == ("Baseline: scored 1", False)
    write(first["worktree"], value(4))
    answer("experiment", "submit", "out", 1)
    answer("experiment", "finish", "out")
    again = kapso("experiment", "start", "out").stdout
    assert "is open again" in again
    assert "starts from: Experiment 1: scored 4\nid: 2\n" in again


def test_other_folders_are_refused(scenario):
    assert "holds no campaign" in kapso("experiment", "start", "nowhere").stderr
    kapso(*scenario.command_line(COUNTING_AGENT, "-i", 1))
    assert "-a external" in kapso("experiment", "start", "out").stderr


@pytest.mark.anyio
async def test_the_same_over_mcp(scenario):
    write(scenario.repo, PROJECT)
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "kapso", "mcp"], env=dict(os.environ)
    )
    async with Client(server) as client:

        async def call(tool, **arguments):
            reply = await client.call_tool(tool, arguments)
            return reply.content[0].text if reply.is_error else json.loads(reply.content[0].text)

        assert "does not exist" in await call(
            "campaign_start", goal="Maximize it", initial_repo="nowhere"
        )
        campaign = (await call("campaign_start", goal="Maximize the score", initial_repo="repo"))[
            "code_path"
        ]
        write((await call("experiment_start", campaign=campaign))["worktree"], value(7))
        assert (await call("experiment_evaluate", campaign=campaign, id=1))["score"] == 7
        assert (await call("experiment_submit", campaign=campaign, id=1, summary="seven"))[
            "best_score"
        ] == 7
        assert (await call("campaign_finish", campaign=campaign))["improved"]
        skill = kapso("mcp", "--skill").stdout
        assert all(f"`{tool.name}`" in skill for tool in (await client.list_tools()).tools)
