"""What every agent does. Each one here can raise X in main.py."""

import asyncio
from dataclasses import replace

import pytest

from kapso.agents.base import AgentSetup, CodingAgentFactory
from kapso.config import load_config
from kapso.errors import InputError
from kapso.journal.history import History
from kapso.journal.records import Result
from tests.support.model_server import Answer, Call
from tests.support.tasks import open_task, read_files, scripted_setup

pytestmark = pytest.mark.anyio

FILES = {
    "main.py": "X = 1.5  # kapso: 0..9\n",
    "evaluate.py": "import main\nprint('score:', main.X * 1.0)\n",
}


def model(request):
    if not request.tools:
        return "Raise X.\n```python\nX = 2.5\n```"
    if "Saved main.py" in request.text:
        return "Raised X."
    return Answer(calls=[Call("write", {"path": "main.py", "content": "X = 2.5\n"})])


def score(worktree):
    return float((worktree / "main.py").read_text().split()[2])


def task_on(folder, number=1):
    baseline = Result(experiment=0, status="scored", score=1.5, metrics={"score": 1.5})
    history = History(results={0: baseline})
    return open_task(folder, FILES, score=score, history=history, evaluations=10, number=number)


@pytest.fixture(params=["builtin one_reply", "builtin tools", "command", "tuner"])
async def agent(request, monkeypatch):
    name, _, style = request.param.partition(" ")
    async with scripted_setup(monkeypatch, model, style=style or "auto") as (setup, server):
        agent = CodingAgentFactory.create(name, replace(setup, command="echo X = 2.5 > main.py"))
        yield agent, server


async def test_it_improves_the_code_and_says_how_in_one_line(agent, tmp_path):
    agent, server = agent
    async with task_on(tmp_path) as task:
        report = await agent.run(task)

    assert score(tmp_path) > 1.5
    assert {**read_files(tmp_path), "main.py": FILES["main.py"]} == FILES
    assert len(report.summary.splitlines()) == 1
    assert task.meter.usage.model_calls == len(server.requests)


async def test_one_instance_serves_several_tasks_at_once(agent, tmp_path):
    async with task_on(tmp_path / "a") as first, task_on(tmp_path / "b", 2) as second:
        await asyncio.gather(agent[0].run(first), agent[0].run(second))

    assert min(score(tmp_path / "a"), score(tmp_path / "b")) > 1.5


@pytest.mark.parametrize(("name", "flag"), [("builtin", "--model"), ("command", "--agent-command")])
def test_what_is_missing_is_named_when_the_agent_is_made(name, flag):
    with pytest.raises(InputError, match=flag):
        CodingAgentFactory.create(name, AgentSetup(load_config().agents))
