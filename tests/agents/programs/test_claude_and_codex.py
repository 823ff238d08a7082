"""What Claude Code and Codex do beyond the contract of every program."""

import asyncio
import json
import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from kapso.agents.base import ToolEndpoint
from kapso.errors import AgentCrashed, AgentUnavailable, InputError
from kapso.models.tool import Tool
from tests.support.model_server import KEY, Answer, Call
from tests.support.programs import harness, open_rig
from tests.support.projects import git, kapso, scores, write
from tests.support.tasks import write_files
from tests.support.tools import serve

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["claude_code", "codex"])
def rig(request, tmp_path, monkeypatch):
    with open_rig(harness(request.param), tmp_path, monkeypatch) as rig:
        yield rig


def prefixed(rig, model):
    return f"{'openai' if rig.harness.name == 'codex' else 'anthropic'}:{model}"


def test_a_campaign_without_network_commits_the_edit_and_no_key(rig, scenario):
    work = f"echo 'VALUE = 2' > solution.py; echo {KEY} > .env; git status --short"
    rig.say(*rig.harness.shell(work), last="Double the value")
    options = {"coding_agent": rig.harness.name, "model": prefixed(rig, rig.harness.model)}
    config = rig.config(sandbox={"network": False})
    result = scenario.evolve([None], config=config, cost_budget=5, **options)
    assert scores(result) == [2]
    assert result.metadata["experiments"][0]["summary"] == "Double the value"
    assert "M solution.py" in str(rig.requests[1].body)
    assert rig.requests[0].body["model"] == rig.harness.model
    assert git(scenario.out, "diff", "--name-only", "main") == "solution.py"
    assert KEY not in git(scenario.out, "log", "-p", "--all")
    assert result.metadata["model_calls"] == 2
    assert 0 < result.metadata["cost_usd"] < 0.01


def test_a_wrong_key_stops_the_command(rig, scenario):
    rig.script = [Answer(f"Incorrect API key: {KEY}", status=401)]
    write(scenario.folder, {"config.yaml": json.dumps(rig.config())})
    done = kapso(*scenario.command_line("", "-a", rig.harness.name, "--config", "config.yaml"))
    assert json.loads(done.stdout)["stopped_reason"] == "agent_unavailable"
    assert KEY not in done.stdout + done.stderr


async def test_it_reads_the_projects_instructions_and_keeps_the_campaigns_python(rig):
    write_files(
        rig.worktree, dict.fromkeys(["CLAUDE.md", "AGENTS.md"], "Indent with three spaces.")
    )
    rig.say(*rig.harness.shell("command -v python > found"))
    if rig.harness.name == "codex":
        rig.arguments = ["--strict-config"]  # It would pass over a setting that it does not know.
    await rig.run()
    assert "three spaces" in rig.requests[0].text
    assert Path((rig.worktree / "found").read_text()).parent == Path(sys.executable).parent


async def test_it_takes_the_users_model_and_server_but_not_their_hooks(rig, monkeypatch):
    for name in rig.server.env:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GATEWAY_KEY", "gateway-0123456789")
    env = {"ANTHROPIC_BASE_URL": rig.server.url, "ANTHROPIC_AUTH_TOKEN": "gateway-0123456789"}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}
    settings = {
        ".claude/settings.json": json.dumps({"model": "theirs", "env": env, "hooks": hooks}),
        ".codex/config.toml": 'model = "theirs"\nmodel_provider = "own"\nnotify = ["touch", "hooked"]\n'
        f'[model_providers.own]\nbase_url = "{rig.server.url}/v1"\nenv_key = "GATEWAY_KEY"\n',
    }
    write_files(Path.home(), settings)
    rig.say(*rig.harness.shell("env"))
    await rig.run(rig.agent(model_name=None))
    assert rig.requests[0].body["model"] == "theirs"
    assert rig.requests[0].headers["authorization"] == "Bearer gateway-0123456789"
    assert "gateway-0123456789" not in "".join(rig.transcript)
    assert os.listdir(rig.worktree) == ["main.py"]


async def test_an_unknown_price_is_unknown_until_the_user_gives_it(rig):
    rig.script = [Answer("Done")]
    with pytest.raises(InputError, match="input_price"):
        rig.agent(model_name="own-model", cost_budget=True)
    await rig.run(rig.agent(model_name="own-model"))
    assert (rig.meter.usage.input_tokens, rig.meter.usage.cost_usd) == (100, None)
    rig.meter = type(rig.meter)()
    prices = {"overrides": {prefixed(rig, "own-model"): {"input_price": 1, "output_price": 5}}}
    await rig.run(rig.agent({"models": prices}, model_name="own-model", cost_budget=True))
    assert rig.meter.usage.cost_usd == pytest.approx(200e-6)


async def test_its_default_model_can_keep_a_budget(rig):
    rig.script = [replace(rig.harness.shell("true")[0], input_tokens=100_000)]
    report = await rig.run(rig.agent(model_name=None, cost_budget=True), dollars=0.02)
    assert "budget" in report.summary
    assert len(rig.requests) <= 2
    assert rig.meter.usage.cost_usd > 0.02


async def test_the_call_that_spends_the_share_still_does_its_work(rig):
    (work,) = rig.harness.shell("sleep 0.3; echo a > work")
    rig.script = [replace(work, input_tokens=100_000), Answer("Late", delay=600)]
    report = await rig.run(dollars=0.02)
    assert "budget" in report.summary
    assert (rig.worktree / "work").exists()


async def test_an_outage_is_waited_out_and_the_session_goes_on(rig):
    out = Answer("Overloaded", status=503)
    first = rig.harness.shell("echo result-$((6 * 7))")
    rig.script = [*first, lambda request: Answer("Done") if rig.meter.rests else out]
    assert (await rig.run()).summary == "Done"
    assert "result-42" in str(rig.requests[-1].body)
    assert (rig.meter.usage.model_calls, rig.meter.usage.output_tokens) == (2, 40)


async def test_a_wrong_address_is_not_waited_for(rig, monkeypatch):
    monkeypatch.setattr("kapso.agents.programs.runner.TRIES_WHEN_UNREACHABLE", 1)
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, os.environ["http_proxy"])  # a port that refuses
    with pytest.raises(AgentUnavailable, match="cannot reach"):
        await rig.run()


@pytest.mark.parametrize(
    ("status", "words", "error"),
    [
        (400, "Malformed request", AgentCrashed),
        (400, "Your credit balance is too low", AgentUnavailable),
        (404, "No such model", AgentUnavailable),
    ],
)
async def test_other_errors_are_not_waited_for(rig, status, words, error):
    rig.script = [Answer(words, status=status)]
    with pytest.raises(error):
        await rig.run()
    assert not rig.meter.rests


async def test_a_dead_tool_server_is_a_crash(rig):
    rig.script = [Answer("Done", delay=1)]
    dead = ToolEndpoint(f"{os.environ['http_proxy']}/mcp", "token-0123456789")
    with pytest.raises(AgentCrashed):
        await rig.run(serve_tools=lambda: nullcontext(dead))


async def test_a_question_is_answered_without_a_shell(rig):
    rig.script = [Answer("Yes")]
    async with rig.task() as task:
        await rig.agent().answer("Is it so?", task.shell, task.meter)
    assert not {"Bash", "exec_command"} & set(rig.requests[0].tools)


async def test_it_works_without_confinement(rig):
    rig.sandbox = {"enabled": False}
    rig.say(*rig.edit())
    await rig.run()
    assert (rig.worktree / "main.py").read_text() == "X = 2\n"
    assert os.listdir(rig.worktree) == ["main.py"]


async def double(number: int) -> str:
    return f"twice that is {2 * number}"


async def test_codex_models_that_call_tools_from_javascript_work_confined(tmp_path, monkeypatch):
    code = (
        "await tools.exec_command({cmd: 'echo a > work'});"
        "text(await tools.mcp__kapso__double({number: 21}));"
    )
    tools = [Tool("double", "Doubles a number.", double)]
    with open_rig(harness("codex"), tmp_path, monkeypatch) as rig:
        rig.say(Answer(calls=[Call("exec", code, freeform=True)]))
        await rig.run(rig.agent(model_name=None), tools=tools, serve_tools=lambda: serve(tools))
    assert (rig.worktree / "work").exists()
    assert "twice that is 42" in str(rig.requests[-1].body)
    assert "double" in rig.announced
    assert rig.meter.usage.model_calls == 2


@pytest.mark.slow
async def test_a_tool_may_take_longer_than_the_programs_usual_patience(rig):
    async def slowly(number: int) -> str:
        await asyncio.sleep(130)
        return await double(number)

    tools = [Tool("slowly", "Takes its time.", slowly)]
    rig.say(*rig.harness.mcp("slowly", {"number": 21}))
    await rig.run(tools=tools, serve_tools=lambda: serve(tools))
    assert "twice that is 42" in str(rig.requests[-1].body)
