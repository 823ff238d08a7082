"""What every outside program must do, shown with the real program and a scripted model."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from kapso.errors import AgentUnavailable, InputError
from kapso.models.tool import Tool
from tests.support.model_server import KEY, Answer
from tests.support.tasks import read_files
from tests.support.tools import serve

pytestmark = pytest.mark.anyio


async def test_it_edits_reports_pays_and_leaves_no_stray_files(rig):
    rig.say(*rig.edit(), last="Set X to 2\n\nMore about it.")
    report = await rig.run(rig.agent(cost_budget=True))
    assert read_files(rig.worktree) == {"main.py": "X = 2\n"}
    assert os.listdir(rig.worktree) == ["main.py"]
    assert report.summary == "Set X to 2"
    assert "More about it." in report.text
    assert "Raise the score" in rig.requests[0].text
    assert len(rig.announced) > 1
    assert "Set X to 2" in "\n".join(rig.transcript)
    usage, calls = rig.meter.usage, len(rig.server.requests)
    assert (usage.model_calls, usage.input_tokens, usage.output_tokens) == (
        calls,
        100 * calls,
        20 * calls,
    )
    assert 0 < usage.cost_usd < 0.01 * calls


async def test_its_commands_run_confined_with_no_keys_of_others(rig, monkeypatch, tmp_path):
    if not rig.harness.runs_commands:
        pytest.skip("It runs no commands.")
    others = ["OTHER_KEY", "ANTHROPIC_ADMIN_KEY", "OPENAI_ADMIN_KEY", "GOOGLE_MAPS_API_KEY"]
    for name in others:
        monkeypatch.setenv(name, "other-0123456789")
    (diary := Path.home() / "diary").write_text("dear diary")
    (rig.worktree).mkdir()
    (rig.worktree / "try.sh").write_text(
        f'echo "$KAPSO_EXPERIMENT:${"$".join(others)}:$(cat {diary})" > seen\n'
        f"echo a > {tmp_path}/outside\necho {KEY}\necho result-$((6 * 7))\n"
    )
    rig.say(*rig.harness.shell("sh try.sh"))
    await rig.run()
    assert (rig.worktree / "seen").read_text() == "1::\n"
    assert not (tmp_path / "outside").exists()
    assert "result-42" in str(rig.requests[-1].body)
    assert KEY not in "\n".join(rig.transcript)


async def test_it_calls_the_campaigns_tools(rig):
    if not rig.harness.speaks_mcp:
        pytest.skip("It has no MCP client.")

    async def double(number: int) -> str:
        return f"twice that is {2 * number}"

    tools = [Tool("double", "Doubles a number.", double)]
    rig.say(*rig.harness.mcp("double", {"number": 21}))
    await rig.run(tools=tools, serve_tools=lambda: serve(tools))
    assert "twice that is 42" in str(rig.requests[-1].body)


async def test_a_wrong_key_stops_at_once(rig):
    rig.script = [Answer("Invalid API key", status=401)]
    with pytest.raises(AgentUnavailable, match="KEY"):
        await rig.run()
    assert len(rig.requests) <= 3
    assert not rig.meter.rests


async def test_a_rate_limit_is_waited_out_with_the_deadline_stopped(rig):
    rig.say(*rig.edit())
    replies, limit = iter(rig.script), Answer("Rate limit reached", status=429)
    rig.script = [lambda request: next(replies) if rig.meter.rests else limit]
    await rig.run()
    assert read_files(rig.worktree) == {"main.py": "X = 2\n"}
    assert "limit" in rig.meter.rests[0]


async def test_cancelling_leaves_no_process_and_keeps_the_usage(rig):
    commands = rig.harness.runs_commands
    rig.script = [*(rig.harness.shell("echo a") if commands else []), Answer("Late", delay=600)]
    async with rig.task() as task:
        running = asyncio.create_task(rig.agent().run(task))
        while len(rig.requests) < len(rig.script) and not running.done():
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.3)
        started = [
            each for each in psutil.Process().children(True) if _works_in(each, rig.worktree)
        ]
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert started
        assert not any(each.is_running() for each in started)
    assert rig.meter.usage.input_tokens == 100 * (len(rig.script) - 1)


async def test_it_is_stopped_at_its_share_of_the_budget_and_its_work_is_kept(rig):
    if not rig.harness.runs_commands:
        pytest.skip("It makes one model call.")
    (again,) = rig.harness.shell("sleep 0.5; echo a >> work")
    rig.script = [again, again, replace(again, input_tokens=100_000), again]
    report = await rig.run(dollars=0.02)
    assert "budget" in report.summary
    assert len(rig.requests) <= 5
    assert (rig.worktree / "work").exists()
    assert rig.meter.usage.cost_usd > 0.02


async def test_it_answers_a_question(rig):
    rig.script = [Answer("Forty-two")]
    async with rig.task() as task:
        reply = await rig.agent().answer("/help: what is six times seven?", task.shell, task.meter)
    assert reply.strip() == "Forty-two"
    assert "six times seven" in rig.requests[0].text
    assert rig.meter.usage.model_calls == 1


def test_a_missing_program_is_named_with_its_install_command(rig, tmp_path):
    missing = {"agents": {"programs": {rig.harness.name: {"path": str(tmp_path / "nothing")}}}}
    with pytest.raises(InputError, match=r"(npm|uv|pip).* install"):
        rig.agent(missing)


def _works_in(process, folder):
    try:
        return process.cwd() == str(folder)
    except psutil.Error:
        return False
