import asyncio
import signal
import sys
from urllib.parse import urlsplit

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from kapso.errors import IterationEvaluationError, OutOfBudget
from kapso.models.tool import as_tools
from kapso.tools.mcp_server import Listener
from tests.support.mcp_client import call, connect
from tests.support.tools import serve

pytestmark = pytest.mark.anyio


async def add(a: int, b: int = 2) -> str:
    """Adds."""
    return str(a + b)


async def other() -> str:
    return "a name with \udc80"


async def post(url, token, name="add", method="POST"):
    headers = {"Accept": "application/json, text/event-stream"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}}
    async with httpx2.AsyncClient(timeout=60) as http:
        return await http.request(method, url, headers=headers, json=body)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_old_and_new_clients_list_and_call(mode):
    handler = signal.getsignal(signal.SIGINT)
    async with serve(as_tools(add, other)) as endpoint, connect(endpoint, mode) as client:
        listed = (await client.list_tools()).tools[0]
        assert (listed.name, listed.description) == ("add", "Adds.")
        assert listed.input_schema["properties"]["b"] == {"type": "integer", "default": 2}
        assert await call(client, "add", a=1) == (False, "3")
        assert await call(client, "other") == (False, "a name with ?")
        for name, arguments in [("add", {"a": "x"}), ("add", {"a": 1, "c": 1}), ("nope", {})]:
            failed, text = await call(client, name, **arguments)
            assert failed
            assert "add" in text
        assert signal.getsignal(signal.SIGINT) is handler


async def test_a_token_opens_its_own_run_and_ends_with_it():
    async with Listener() as listener, listener.serve(as_tools(other)) as second:
        async with listener.serve(as_tools(add)) as first:
            assert first.url == second.url
            assert urlsplit(first.url).hostname == "127.0.0.1"
            async with connect(second) as client:
                assert [tool.name for tool in (await client.list_tools()).tools] == ["other"]
                assert (await call(client, "add", a=1))[0]
            assert (await post(first.url, first.token)).status_code == 200
            for token in (None, "wrong", first.token[:-1]):
                for method in ("POST", "GET"):
                    assert (await post(first.url, token, method=method)).status_code == 401
        assert (await post(first.url, first.token)).status_code == 401
        assert (await post(first.url, second.token, "other")).status_code == 200


async def test_no_tools_need_no_server():
    async with serve([]) as endpoint:
        assert endpoint is None


async def test_a_long_call_holds_up_no_other_and_is_cancelled_with_its_run():
    started, cleaned = asyncio.Event(), []

    async def slow() -> str:
        started.set()
        try:
            return await asyncio.Future()
        finally:
            await asyncio.sleep(0.05)
            cleaned.append(True)

    async with Listener() as listener:
        async with listener.serve(as_tools(slow, other)) as endpoint:
            waiting = asyncio.create_task(post(endpoint.url, endpoint.token, "slow"))
            await started.wait()
            assert "a name" in (await post(endpoint.url, endpoint.token, "other")).text
        assert cleaned == [True]
        assert "could not finish" in (await waiting).text


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_call_may_outlast_the_clients_read_timeout(mode):
    async def slow() -> str:
        return await asyncio.sleep(65, "at last")

    async with serve(as_tools(slow)) as endpoint, connect(endpoint, mode) as client:
        assert await call(client, "slow") == (False, "at last")


@pytest.mark.parametrize("fault", [KeyError("a private detail"), IterationEvaluationError("no")])
async def test_a_fault_reaches_the_engine_and_an_empty_budget_the_agent(fault):
    heard = []

    async def spend() -> str:
        raise OutOfBudget("nothing is left")

    async def broken() -> str:
        raise fault

    async def run():
        async with serve(as_tools(spend, broken)) as endpoint, connect(endpoint) as client:
            heard.extend([await call(client, "spend"), await call(client, "broken")])

    with pytest.raises(type(fault)):
        await run()

    assert [failed for failed, _ in heard] == [False, True]
    assert "nothing is left" in heard[0][1]
    assert "private" not in heard[1][1]


QUIET = """
import asyncio, sys
from urllib.parse import urlsplit
from kapso.runtime.blocking import run_blocking
from kapso.models.tool import as_tools
from kapso.tools.mcp_server import Listener
import kapso.tools.toolkit

async def ping() -> str:
    return "pong"

async def main():
    async with Listener() as listener, listener.serve(as_tools(ping)):
        pass
    assert not {"mcp", "uvicorn", "pydantic_ai"} & set(sys.modules)
    async with Listener() as listener, listener.serve(as_tools(ping)) as endpoint:
        head = f"POST /mcp HTTP/1.1\\r\\nHost: x\\r\\nAuthorization: Bearer {endpoint.token}\\r\\nContent-Type: application/json\\r\\nAccept: application/json, text/event-stream\\r\\n"
        for request in ("nonsense\\r\\n\\r\\n", head + "Content-Length: 1\\r\\n\\r\\n{"):
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(endpoint.url).port)
            writer.write(request.encode())
            print((await reader.readline()).split()[1].decode())
        writer.write((head + "Content-Length: 9\\r\\n\\r\\n{").encode())
        await asyncio.sleep(0.1)

run_blocking(main())
"""


async def test_the_sdk_loads_only_for_a_client_and_bad_requests_print_nothing():
    pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", QUIET, **pipes)
    assert await process.communicate() == (b"400\n400\n", b"")


STDIO = """
import asyncio
from kapso.errors import InputError
from kapso.models.tool import as_tools
from kapso.tools.mcp_server import serve_stdio

async def divide(a: int, b: int) -> str:
    if a < 0:
        raise InputError("Give a positive a.")
    return str(a // b)

asyncio.run(serve_stdio(as_tools(divide), instructions="Divide things."))
"""


async def test_stdio_outlives_errors_and_logs_faults(tmp_path):
    program = StdioServerParameters(command=sys.executable, args=["-c", STDIO])
    with (tmp_path / "log").open("w") as log:
        async with Client(stdio_client(program, errlog=log)) as client:
            assert client.instructions == "Divide things."
            assert await call(client, "divide", a=-1, b=1) == (True, "Give a positive a.")
            assert (await call(client, "divide", a=1, b=0))[0]
            assert await call(client, "divide", a=6, b=2) == (False, "3")
    assert (tmp_path / "log").read_text().count("Traceback") == 1
