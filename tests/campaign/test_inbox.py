"""An agent asks, the campaign pauses, the user replies, and the work goes on."""

import asyncio
import json
import os

import pytest

from kapso import InputError, Kapso
from kapso.errors import AgentUnavailable
from tests.support.model_server import Answer, Call, ScriptedServer
from tests.support.projects import PROJECT, git, kapso, scores, value, write

SECRET = "Xy7-pq93-Lm42-zz81"


def request(key):
    return {
        "key": key,
        "hit": "access denied",
        "tried": "no login",
        "fix": f"provide {key}",
        "next_steps": "finish it",
    }


def asking(*keys, then=None):
    """Asks, leaves half of the work, and does the rest once it has the replies."""

    async def step(task):
        if (task.worktree / "half.txt").exists():
            return then or value(9)
        ask = next(tool for tool in task.tools if tool.name == "request_from_user")
        for key in keys:
            await ask.function(**request(key))
        return {"half.txt": "done so far"}

    return step


def test_a_pause_keeps_the_work_and_costs_no_iteration(scenario):
    paused = scenario.evolve([value(2), asking("dataset"), value(3)])

    assert (paused.metadata["stopped_reason"], paused.final_score) == ("waiting_for_user", 2)
    assert paused.requests == [{"id": 1, "experiment": 2, **request("dataset")}]
    assert [each.model_dump() for each in Kapso.inbox(scenario.out)] == paused.requests
    assert Kapso.inbox_ideas(scenario.out) == {1: "step 1", 2: "step 2"}
    assert Kapso.status(scenario.out).state == "waiting"
    assert git(scenario.out, "show", "kapso/exp-002:half.txt") == "done so far"
    assert Kapso().evolve(output_path=scenario.out, resume=True) == paused

    result = Kapso.reply(scenario.out, 1, "use the v2 split")

    assert (scores(result), result.requests, Kapso.inbox(scenario.out)) == ([2, 9, 3], [], [])
    assert "use the v2 split" in scenario.agent.briefs[2]
    with pytest.raises(InputError, match="has its reply already"):
        Kapso.reply(scenario.out, 1)
    with pytest.raises(InputError, match="no request 7"):
        Kapso.reply(scenario.out, 7)


def test_other_workers_finish_and_each_experiment_waits_for_its_own_replies(scenario):
    async def slow(task):
        await asyncio.sleep(0.5)
        return value(4)

    steps = [asking("first", "second"), asking("third", then=value(5)), slow, value(6)]
    assert scores(scenario.evolve(steps, workers=3)) == [4]
    ids = {each.key: each.id for each in Kapso.inbox(scenario.out)}

    assert Kapso.reply(scenario.out, ids["first"]) is None
    partly = Kapso.reply(scenario.out, ids["third"])
    assert (scores(partly), partly.metadata["stopped_reason"]) == ([5, 4], "waiting_for_user")
    assert scores(Kapso.reply(scenario.out, ids["second"])) == [9, 5, 4, 6]


def test_with_a_callback_the_script_resumes(scenario):
    options = {"iteration_evaluator": lambda context: context.iteration}
    scenario.evolve([asking("dataset")], **options)
    assert Kapso.reply(scenario.out, 1) is None
    assert scenario.resume([asking("dataset")], **options).final_score == 1


def test_a_reply_is_refused_while_the_campaign_runs(scenario):
    async def step(task):
        await asking("dataset")(task)
        with pytest.raises(InputError, match=f"pid {os.getpid()}"):
            Kapso.reply(scenario.out, 1)

    assert len(scenario.evolve([step]).requests) == 1


@pytest.mark.parametrize(
    "note",
    [
        SECRET,
        f"The password is {SECRET}.",
        f"export DB_TOKEN='{SECRET}'",
        f"log in as admin:{SECRET}",
    ],
)
def test_a_secret_in_a_reply_reaches_the_agent_and_nothing_else(scenario, note, capsys):
    async def careless(task):
        if (task.worktree / "half.txt").exists():
            task.transcribe(f"I was given {SECRET}")
            return f"echo 'VALUE = 2  # {SECRET}' | tee solution.py"
        return await asking("DB_TOKEN")(task)

    scenario.evolve([careless])
    result = Kapso.reply(scenario.out, 1, note)

    assert SECRET in scenario.agent.briefs[1]
    assert "holds a secret" in result.experiment_logs[0]
    stored = [
        path.read_bytes().decode(errors="ignore")
        for path in scenario.out.rglob("*")
        if path.is_file()
    ]
    shown = [
        git(scenario.out, "log", "--all", "--patch"),
        result.explain(),
        capsys.readouterr().err,
    ]
    assert not [text for text in stored + shown if SECRET in text]


def test_the_commands_work_across_processes(scenario):
    write(scenario.repo, PROJECT)
    write(scenario.folder, {"tools.yaml": "agents: {builtin: {style: tools}}"})

    def model(seen):
        if "it is 42" not in seen.text:
            asked = "request_from_user" in json.dumps(seen.body["messages"][1:])
            return (
                "I need the limit."
                if asked
                else Answer(calls=[Call("request_from_user", request("limit"))])
            )
        wrote = "VALUE = 42" in json.dumps(seen.body["messages"])
        return (
            "Use the limit."
            if wrote
            else Answer(calls=[Call("run", {"command": "echo 'VALUE = 42' > solution.py"})])
        )

    launch = [
        "-g",
        "Maximize the score",
        "--initial-repo",
        "repo",
        "--model",
        "openai:any",
        "-m",
        "MINIMAL",
    ]
    with ScriptedServer(model) as server:
        env = os.environ | server.env
        assert (
            kapso(
                "evolve", *launch, "-i", 1, "--config", "tools.yaml", "-o", "out", env=env
            ).returncode
            == 4
        )
        assert "provide limit" in kapso("inbox").stdout
        assert [each["idea"] for each in json.loads(kapso("inbox", "out", "--json").stdout)] == [
            "I need the limit."
        ]
        done = kapso("inbox", "reply", "out", 1, "-", "--json", input="it is 42", env=env)
    assert (done.returncode, json.loads(done.stdout)["final_score"]) == (0, 42)
    assert kapso("inbox", "reply", "out", 1).returncode == 2


def test_an_ordinary_reply_is_no_secret(scenario):
    step = asking("the key column", then={"solution.py": "sale_price = VALUE = 2  # train_v2.csv"})
    scenario.evolve([step])
    assert Kapso.reply(scenario.out, 1, "Use sale_price from train_v2.csv").final_score == 2


def test_work_is_kept_when_the_agent_drops_out_after_asking(scenario):
    async def step(task):
        write(task.worktree, await asking("dataset")(task))
        raise AgentUnavailable("out of credit")

    scenario.evolve([step])
    assert git(scenario.out, "show", "kapso/exp-001:half.txt") == "done so far"


def test_a_note_that_is_not_text_is_refused(scenario):
    scenario.evolve([{}])
    with pytest.raises(InputError, match="not UTF-8"):
        Kapso.reply(scenario.out, 1, "caf\udce9")
