import sys

import pytest

from kapso.agents.base import AgentSetup
from kapso.agents.command import CommandAgent
from kapso.config import load_config
from kapso.errors import AgentCrashed, AgentUnavailable
from tests.support.tasks import SECRET, open_task, read_files, write_files

pytestmark = pytest.mark.anyio


async def run(command, work):
    async with open_task(work, {"main.py": "X = 1\n"}, goal="Raise $(touch X)", number=7) as task:
        return await CommandAgent(AgentSetup(load_config().agents, command=command)).run(task)


async def test_it_gets_the_brief_the_id_and_the_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-0123456789")
    command = "cat > brief; echo $KAPSO_EXPERIMENT $OPENAI_API_KEY > seen; echo a; echo My idea"

    report = await run(command, tmp_path)

    files = read_files(tmp_path)
    assert sorted(files) == ["brief", "main.py", "seen"]
    assert "Raise $(touch X)" in files["brief"]
    assert "X = 1" in files["brief"]
    assert files["seen"] == "7 dummy-key-0123456789\n"
    assert report.summary == "My idea"


async def test_a_script_outside_can_import_from_its_folder(tmp_path):
    script = "import helper\nopen('main.py', 'w').write(helper.CODE)\n"
    write_files(tmp_path / "my agent", {"agent.py": script, "helper.py": "CODE = 'X = 2'"})

    await run(f"{sys.executable} '{tmp_path}/my agent/agent.py'", tmp_path / "work")

    assert read_files(tmp_path / "work") == {"main.py": "X = 2"}


async def test_a_failure_is_a_crash_with_the_end_of_the_output(tmp_path):
    with pytest.raises(AgentCrashed, match=r"(?s)exit status 3.*broke \[redacted\]") as raised:
        await run(f"seq 100000; echo broke {SECRET} >&2; exit 3", tmp_path)
    assert len(str(raised.value)) < 1200


@pytest.mark.parametrize("command", ["no-such-agent --fast", "./main.py"])
async def test_a_command_that_cannot_start_is_unavailable(tmp_path, command):
    with pytest.raises(AgentUnavailable, match="--agent-command"):
        await run(command, tmp_path)


CALLS_A_TOOL = """
import json, os, urllib.request
body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "evaluate"}}
headers = {
    "Authorization": "Bearer " + os.environ["KAPSO_MCP_TOKEN"],
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
}
request = urllib.request.Request(os.environ["KAPSO_MCP_URL"], json.dumps(body).encode(), headers)
print(urllib.request.urlopen(request).read().decode())
print("My idea\\nFACT: it scores [main.py]\\nNOTE: a tip")
"""


async def test_it_reaches_the_tools_and_its_closing_lines_are_no_summary(tmp_path):
    agent = CommandAgent(AgentSetup(load_config().agents, command=f"{sys.executable} agent.py"))
    files = {"agent.py": CALLS_A_TOOL}

    async with open_task(tmp_path, files, tools={}, score=lambda work: 4.5) as task:
        report = await agent.run(task)

    assert "Score: 4.5" in report.text
    assert report.text.endswith("NOTE: a tip")
    assert report.summary == "My idea"
