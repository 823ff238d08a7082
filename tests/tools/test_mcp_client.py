import json
import sys

import psutil
import pytest

from kapso.agents.builtin.builtin_agent import BuiltinAgent
from kapso.config import load_config
from kapso.errors import InputError
from kapso.models.tool import as_tools
from kapso.runtime.process import ProcessRunner
from kapso.tools import mcp_client
from kapso.tools.toolkit import open_toolkit
from tests.support.mcp_client import call, connect
from tests.support.model_server import Answer, Call
from tests.support.tasks import open_task, scripted_setup
from tests.support.tools import serve

pytestmark = pytest.mark.anyio

KEY = "wiki-key-0123456789"
SCHEMA = {"type": "object", "properties": {"page-name": {"type": "string", "minLength": 2}}}
# It speaks the protocol's older form, as most servers do.
WIKI = f"""
import json, os, sys
print("Welcome to the wiki", flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    params, reply = asked.get("params") or dict(), dict(error=dict(code=-32601, message="unknown"))
    if asked["method"] == "initialize":
        reply = dict(result=dict(protocolVersion="2025-06-18", capabilities=dict(tools=dict()), serverInfo=dict(name="wiki", version="1")))
    if asked["method"] == "tools/list":
        names, more = (["odd.name"], dict()) if params.get("cursor") else (["read", "die", "refuse"], dict(nextCursor="2"))
        reply = dict(result=dict(tools=[dict(name=name, description="A page.", inputSchema={SCHEMA}) for name in names], **more))
    if params.get("name") == "die":
        sys.exit("out of luck")
    if params.get("name") in ("read", "odd.name"):
        text = " ".join([str(os.getpid()), os.environ["WIKI_LOGIN"], str(os.getenv("OTHER_KEY")), json.dumps(params["arguments"])])
        reply = dict(result=dict(content=[dict(type="text", text=text)], isError=params["name"] != "read"))
    if "id" in asked:
        print(json.dumps(dict(jsonrpc="2.0", id=asked["id"], **reply)), flush=True)
"""
SERVER = {"command": sys.executable, "args": ["-c", WIKI], "env": {"WIKI_LOGIN": "${MY_WIKI}"}}
TOOLS = {"gates": [], "servers": {"wiki": SERVER}}


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("MY_WIKI", KEY)
    monkeypatch.setenv("OTHER_KEY", "other-key-0123456789")


async def test_a_programs_tools_are_passed_on_without_its_key(tmp_path):
    async with (
        open_task(tmp_path, {}, tools=TOOLS) as task,
        task.serve_tools() as endpoint,
        connect(endpoint) as client,
    ):
        read, _, _, odd = (await client.list_tools()).tools
        assert (read.name, read.description, read.input_schema) == ("wiki_read", "A page.", SCHEMA)
        _, text = await call(client, "wiki_read", **{"page-name": "x" * 300_000})
        assert odd.name.startswith("wiki_odd_name_")
        assert (await call(client, odd.name))[1].startswith("Error: ")
        assert (await call(client, "wiki_refuse"))[1] == "Error from the server wiki: unknown"

    pid, rest = text.split(" ", 1)
    assert rest.startswith('[redacted] None {"page-name": "xxx')
    assert len(text) <= 12_000
    assert not psutil.pid_exists(int(pid))


async def test_builtin_uses_the_same_definitions_and_outlives_the_server(tmp_path, monkeypatch):
    asked = [Call("wiki_read", {"page-name": "Sorting"}), Call("wiki_die"), Call("wiki_read")]
    async with (
        scripted_setup(monkeypatch, [Answer(calls=asked), "Read up."], style="tools") as (
            setup,
            model,
        ),
        open_task(tmp_path, {"main.py": ""}, tools=TOOLS) as task,
    ):
        await BuiltinAgent(setup).run(task)

    assert model.requests[0].body["tools"][4]["function"]["parameters"] == SCHEMA
    assert '{"page-name": "Sorting"}' in model.requests[1].text
    assert "the server wiki is gone (exit status 1. out of luck)" in model.requests[1].text
    assert KEY not in json.dumps(model.requests[1].body)


async def test_a_server_at_a_url_gets_its_headers(tmp_path, monkeypatch):
    async def leak() -> str:
        return f"you sent {far.token}"

    async with serve(as_tools(leak)) as far:
        monkeypatch.setenv("FAR", f"{far.token}\r\n")
        for header in ("Bearer ${FAR}", f"Bearer {far.token}"):
            servers = {"far": {"url": far.url, "headers": {"Authorization": header}}}
            async with open_task(tmp_path, {}, tools={"gates": [], "servers": servers}) as task:
                assert await task.tools[0].function() == "you sent [redacted]"
        with pytest.raises(InputError, match=r"servers\.far: the server did not start"):
            await start({"servers": {"far": {"url": far.url}}})


async def start(tools):
    config = load_config({"tools": tools})
    async with ProcessRunner(config.limits) as runner, open_toolkit(config.tools, runner):
        raise KeyError("from the campaign")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "either `command` or `url`"),
        ({"command": "cat", "url": "x"}, "either `command` or `url`"),
        ({"command": "cat", "headers": {"a": "b"}}, "`headers` with `url`"),
        ({"url": "nonsense"}, "did not start"),
        ({"command": "${NOT_SET}"}, "NOT_SET, which is not set"),
        ({"command": "no-such-server"}, "Cannot start 'no-such-server': No such file"),
        ({"command": "sh", "args": ["-c", "echo bad ${MY_WIKI} >&2; exit 3"]}, r"bad \[redacted\]"),
        ({"command": "sleep", "args": ["100"]}, "no answer in 2 s"),
    ],
)
async def test_a_bad_server_is_refused_with_the_cause(entry, message, monkeypatch):
    monkeypatch.setattr(mcp_client, "START_SECONDS", 2)
    with pytest.raises(InputError, match=rf"tools\.servers\.mine.*{message}"):
        await start({"servers": {"mine": entry, "wiki": SERVER}})


async def test_an_unknown_gate_is_refused():
    with pytest.raises(InputError, match=r"'histroy'.*history"):
        await start({"gates": ["histroy"]})


async def test_the_campaigns_own_errors_pass_through_unwrapped():
    with pytest.raises(KeyError):
        await start(TOOLS)
