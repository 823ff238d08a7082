import asyncio
import itertools
import json
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest

from kapso.config import load_config
from kapso.errors import AgentCrashed, AgentUnavailable, InputError, OutOfBudget
from kapso.models import connection, failures, providers
from kapso.models.client import ModelClient, Reply
from kapso.models.exceptions import PromptTooLong, ToolsUnsupported
from kapso.models.tool import Tool
from tests.support import model_client as support
from tests.support.model_client import CountingMeter, model_client
from tests.support.model_server import KEY, Answer, Call

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("error")]
serve = support.serve
DEFAULTS = load_config().models.defaults


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT", 0.001)


@pytest.fixture(params=["anthropic", "google", "openai", "openai-responses", "ollama"])
def connect(request, serve, monkeypatch):
    """Gives a server with a script and a client of it, in each wire format."""
    provider = request.param.partition("-")[0]

    def start(script):
        server = serve(script)
        if request.param == "openai-responses":
            service = replace(providers.HOSTED["openai"], url=f"{server.url}/v1")
            monkeypatch.setitem(providers.HOSTED, "openai", service)
        return server, model_client(f"{provider}:{DEFAULTS.get(provider, 'tiny:1b')}")

    return start


async def ask(client, turns="Hello", meter=None, **options):
    async with client:
        return await client.ask(turns, meter=meter or CountingMeter(), **options)


async def converse(client, meter=None, max_turns=5):
    added = []

    async def add(left: int, right: int = 1) -> str:
        added.append((left, right))
        return f"the sum is {left + right}"

    async with client:
        reply = await client.converse(
            "Add them.",
            [Tool("add", "Adds two numbers.", add)],
            meter=meter or CountingMeter(),
            system="Be exact.",
            max_turns=max_turns,
        )
    return reply, added


async def test_asking_is_one_metered_call(connect, capfd):
    server, client = connect([Answer("Answer", reasoning="Draft")])
    meter = CountingMeter()
    turns = ["One", "Two", "Three"]
    reply = await ask(client, turns, meter, system="Rules", seed=2**40 + 5, max_tokens=777)
    assert reply == Reply("Answer", cut_off=False)
    [request], [usage] = server.requests, meter.usages
    assert sorted(request.text.split()) == ["One", "Rules", "Three", "Two"]
    assert "777" in json.dumps(request.body)
    assert (usage.model_calls, usage.input_tokens, usage.output_tokens) == (1, 100, 20)
    assert client.priced
    assert (usage.cost_usd == 0) == client.name.startswith("ollama")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        (Answer(""), Reply("", False)),
        (Answer(reasoning="Hm"), Reply("", False)),
        (Answer(reasoning="Hm", cut_off=True), Reply("", True)),
        (Answer("def f(", cut_off=True), Reply("def f(", True)),
        (Answer("<think>a draft</think>\nreal"), Reply("real", False)),
        (Answer("<think>a draft", cut_off=True), Reply("", True)),
        (Answer("x = '<think>a</think>'"), Reply("x = '<think>a</think>'", False)),
    ],
)
async def test_poor_replies_are_returned_and_paid_for(connect, answer, reply):
    server, client = connect([answer])
    meter = CountingMeter()
    assert await ask(client, meter=meter) == reply
    assert len(server.requests) == len(meter.usages) == 1


async def test_tools_run_in_order_and_mistakes_go_back_to_the_model(connect):
    calls = [Call("add", {"left": 2, "right": 3}), Call("add", {"left": 7})]
    mistakes = [Call("add", {"left": "many"}), Call("subtract")]
    server, client = connect([Answer(calls=calls), Answer(calls=mistakes), "Done"])
    meter = CountingMeter()
    assert await converse(client, meter) == (Reply("Done", False), [(2, 3), (7, 1)])
    assert server.requests[0].tools == ["add"]
    assert len(meter.usages) == 3
    for text in ("Be exact.", "the sum is 5", "wrong arguments for add. left", "named subtract"):
        assert text in server.requests[2].text


async def test_arguments_that_are_not_json_go_back_to_the_model(serve):
    server = serve([Answer(calls=[Call("add", '{"left": ')]), "Done"])
    assert await converse(model_client("openai:m")) == (Reply("Done", False), [])
    assert "wrong arguments" in server.requests[1].text


async def test_a_conversation_ends_with_its_turns_or_its_budget(serve):
    server = serve([Answer("More", calls=[Call("add", {"left": 1})])])
    reply, added = await converse(model_client("openai:m"), max_turns=2)
    assert (reply, len(added)) == (Reply("More", True), 2)
    with pytest.raises(OutOfBudget):
        await converse(model_client("openai:m"), CountingMeter(calls=1))
    assert len(server.requests) == 3


async def test_a_call_that_was_cut_off_is_not_run(connect):
    _, client = connect([Answer(calls=[Call("add", {"left": 1})], cut_off=True)])
    assert await converse(client) == (Reply("", True), [])


def stream(*events):
    message = {"id": "1", "role": "assistant", "model": "m", "content": []}
    usage = {"input_tokens": 5, "output_tokens": 1}
    begun = [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "x"}},
    ]
    text = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in [*begun, *events])
    return Answer(raw=text, headers={"Content-Type": "text/event-stream"})


REFUSAL = {
    "type": "message_delta",
    "delta": {"stop_reason": "refusal"},
    "usage": {"output_tokens": 1},
}
RECITED = {"content": {"role": "model", "parts": [{"text": "x"}]}, "finishReason": "RECITATION"}


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("anthropic", stream()),
        ("anthropic", stream(REFUSAL, {"type": "message_stop"})),
        ("google", Answer(raw=json.dumps({"candidates": [RECITED]}))),
    ],
)
async def test_half_a_reply_never_passes_for_a_whole_one(serve, provider, answer):
    serve([answer])
    assert await ask(model_client(f"{provider}:{DEFAULTS[provider]}")) == Reply("x", cut_off=True)


async def test_anthropic_is_asked_to_cache_only_conversations(serve):
    server = serve(["Done"])
    name = f"anthropic:{DEFAULTS['anthropic']}"
    await ask(model_client(name))
    await converse(model_client(name))
    assert ["cache_control" in json.dumps(each.body) for each in server.requests] == [False, True]


async def test_one_client_serves_several_tasks(serve):
    serve(lambda request: f"{request.text} {request.body['seed']}")
    async with model_client("openai:m") as client:
        asked = [client.ask(f"q{n}", meter=CountingMeter(), seed=n) for n in range(8)]
        replies = await asyncio.gather(*asked)
    assert [reply.text for reply in replies] == [f"q{n} {n}" for n in range(8)]


async def test_outages_are_waited_out_and_cost_nothing(connect):
    outages = [Answer("Later", status=status) for status in (429, 500, 0, 0, 0, 0, 503, 529)]
    server, client = connect([*outages, "Back"])
    meter = CountingMeter()
    assert (await ask(client, meter=meter)).text == "Back"
    assert (len(server.requests), len(meter.rests), len(meter.usages)) == (9, 8, 1)


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_respected(connect, as_date):
    class Impatient(CountingMeter):
        def resting(self, reason):
            raise InterruptedError(reason)

    date = format_datetime(datetime.now(UTC) + timedelta(seconds=900), usegmt=True)
    _, client = connect([Answer(status=429, headers={"Retry-After": date if as_date else "900"})])
    with pytest.raises(InterruptedError, match=r"rate limited; trying again in (900|[78]\d\d) s"):
        await ask(client, meter=Impatient())


async def test_an_internal_error_that_lasts_is_a_crash(serve, monkeypatch):
    monkeypatch.setattr(failures, "SECONDS_OF_INTERNAL_ERRORS", 0.05)
    serve([Answer("Broken", status=500)])
    with pytest.raises(AgentCrashed, match="Broken"):
        await ask(model_client("openai:m"))


@pytest.mark.parametrize(
    ("status", "kind", "advice"),
    [
        (401, AgentUnavailable, "_API_KEY"),
        (402, AgentUnavailable, "credit"),
        (404, AgentUnavailable, "model's name|ollama pull"),
        (400, AgentCrashed, "Refused"),
    ],
)
async def test_lasting_errors_are_not_repeated(connect, monkeypatch, status, kind, advice):
    monkeypatch.setenv("OLLAMA_API_KEY", KEY)
    server, client = connect([Answer(f"Refused\n\x1b[2J{KEY}", status=status)])
    with pytest.raises(kind, match=advice) as raised:
        await ask(client)
    assert len(server.requests) == 1
    assert KEY not in str(raised.value)
    assert str(raised.value).isprintable()


async def test_an_exhausted_quota_is_not_taken_for_a_rate_limit(serve):
    error = {"error": {"code": "insufficient_quota", "message": "Check your plan"}}
    serve([Answer(status=429, raw=json.dumps(error))])
    with pytest.raises(AgentUnavailable, match="quota"):
        await ask(model_client("openai:m"))


@pytest.mark.parametrize(("limit", "waits"), [(0, False), (250_000, True)])
async def test_a_model_outside_googles_plan_is_not_waited_for(serve, limit, waits):
    words = f"Check your plan.\n* Quota exceeded for metric: free_tier_requests, limit: {limit}"
    serve([Answer(words, status=429), "Back"])
    with nullcontext() if waits else pytest.raises(AgentUnavailable, match="choose another"):
        await ask(model_client("google:m"))


async def test_an_outage_inside_a_reply_is_waited_out(serve, monkeypatch):
    failed = {"id": "1", "created_at": 1, "model": "m", "status": "failed", "output": []}
    gateways = {"error": {"code": 502, "message": "Provider returned error"}}
    openais = {**failed, "error": {"code": "server_error", "message": "Sorry"}}
    server = serve([Answer(raw=json.dumps(gateways)), "A", Answer(raw=json.dumps(openais)), "B"])
    meter = CountingMeter()
    assert (await ask(model_client("openai:m"), meter=meter)).text == "A"
    service = replace(providers.HOSTED["openai"], url=f"{server.url}/v1")
    monkeypatch.setitem(providers.HOSTED, "openai", service)
    assert (await ask(model_client("openai:m"), meter=meter)).text == "B"
    assert (len(meter.rests), len(meter.usages)) == (2, 2)


async def test_an_address_that_never_answered_is_wrong(connect):
    server, client = connect(["Unheard"])
    server.__exit__()
    with pytest.raises(AgentUnavailable, match=server.url.removeprefix("http://")):
        await ask(client)


async def test_a_web_page_in_place_of_a_reply_is_a_crash(connect):
    _, client = connect([Answer(raw="<html>Sign in</html>")])
    with pytest.raises(AgentCrashed):
        await ask(client)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("body", ["{}", "[]", "null", ""])
async def test_json_that_is_no_reply_is_a_crash(serve, provider, body):
    serve([Answer(raw=body)])
    with pytest.raises(AgentCrashed):
        await ask(model_client(f"{provider}:m"))


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "library/tiny:1b does not support tools"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice to be set'),
        (500, "tools param requires --jinja flag"),
        (400, "Function tools with reasoning_effort are not supported for m"),
        (404, "No endpoints found that support tool use."),
    ],
)
async def test_a_server_without_tools_says_so(serve, status, message):
    serve([Answer(message, status=status)])
    client = model_client("openai:m")
    with pytest.raises(ToolsUnsupported):
        await converse(client)
    assert not client.calls_tools


@pytest.mark.parametrize(
    ("status", "message", "context"),
    [
        (400, "This model's maximum context length is 4096 tokens. You requested 9000", 4096),
        (400, "request (9000 tokens) exceeds the available context size (2048 tokens)", 2048),
        (400, "prompt is too long: 9000 tokens > 8000 maximum", 8000),
        (429, "Request too large for m on tokens per min: Limit 6000, Requested 9000", 6000),
        (413, "Payload too large", 7500),
        (400, "This model's maximum context length is 32768 tokens.", 7500),
    ],
)
async def test_a_refused_prompt_lowers_the_context(serve, status, message, context):
    serve([Answer(message, status=status)])
    client = model_client("openai:m")
    with pytest.raises(PromptTooLong):
        await ask(client, "four" * 10_000)
    assert client.context_tokens == context


@pytest.mark.parametrize(
    ("name", "override", "cost"),
    [
        ("openai:mine", {}, None),
        ("openai:gpt-oss-120b", {}, None),
        ("ollama:big:cloud", {}, None),
        ("openai:gpt-4o", {}, 0.00045),
        ("openai:gpt-4o", {"input_price": 0, "output_price": 0}, 0),
        ("openai:mine", {"input_price": 1, "output_price": 10}, 0.0003),
    ],
)
async def test_prices(serve, name, override, cost):
    serve(["Hi"])
    client, meter = model_client(name, **override), CountingMeter()
    await ask(client, meter=meter)
    assert client.priced == (cost is not None)
    assert meter.usages[0].cost_usd == pytest.approx(cost)


@pytest.mark.parametrize(
    "name",
    ["openai:gpt-4o-mini", "openai:o3", "anthropic:claude-opus-5", "google:gemini-3.8-flash"],
)
def test_a_makers_own_name_needs_no_provider_anywhere(serve, name):
    serve([])
    spellings = [name, name.partition(":")[2]]
    for given, overridden in itertools.product(spellings, spellings):
        config = load_config({"models": {"overrides": {overridden: {"context_tokens": 777}}}})
        client = ModelClient(given, config.models, None)
        assert (client.name, client.context_tokens) == (name, 777)


async def test_a_reply_without_token_counts_has_no_known_cost(serve):
    serve([Answer("Hi", input_tokens=0, output_tokens=0)])
    await ask(model_client("openai:gpt-4o"), meter=(meter := CountingMeter()))
    assert meter.usages[0].cost_usd is None


async def test_an_own_server_needs_no_key_and_ollama_gets_no_other(serve, monkeypatch):
    server = serve(["Hi"])
    await ask(model_client("ollama:m"), max_tokens=9)
    monkeypatch.delenv("OPENAI_API_KEY")
    await ask(model_client("openai:m"))
    assert [each.path for each in server.requests] == ["/v1/chat/completions"] * 2
    assert KEY not in str(server.requests[0].headers)
    assert server.requests[0].body["max_tokens"] == 9


def test_ollama_is_assumed_to_have_its_smallest_context(serve, monkeypatch):
    client = model_client("ollama:m")
    assert (client.context_tokens, client.calls_tools) == (4096, False)
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "64000")
    client = model_client("ollama:m")
    assert (client.context_tokens, client.calls_tools) == (64000, True)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("box", "http://box:11434"),
        ("[::1]:80", "http://[::1]:80"),
        ("https://box/v1/", "https://box"),
    ],
)
def test_ollama_addresses(serve, monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert providers.ollama_url() == url


@pytest.mark.parametrize(
    ("name", "env", "override", "advice"),
    [
        ("gpt", {}, {}, "provider:name"),
        ("gpt-oss:20b", {}, {}, "provider:name"),
        ("olmo-2", {}, {}, "provider:name"),
        ("openai:", {}, {}, "provider:name"),
        ("other:m", {}, {}, "OPENAI_BASE_URL"),
        ("openai:m", {}, {}, "Set OPENAI_API_KEY"),
        ("anthropic:m", {"ANTHROPIC_API_KEY": " "}, {}, "Set ANTHROPIC_API_KEY"),
        ("google:m", {"GEMINI_API_KEY": "a\nb"}, {}, "Copy the key"),
        ("openai:m", {"OPENAI_BASE_URL": "localhost:8000"}, {}, "not an address"),
        ("ollama:m", {"OLLAMA_HOST": "box:port"}, {}, "not an address"),
        ("ollama:m", {}, {"input_price": 1}, "both"),
    ],
)
def test_bad_input_is_refused_at_once(serve, monkeypatch, name, env, override, advice):
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=advice):
        model_client(name, **override)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(InputError, match=r'pip install "\.\[local\]"'):
        model_client("local:some/model")


def test_warming_up_loads_the_library_while_other_work_goes_on():
    code = """
import asyncio, sys
from tests.support.model_client import model_client

async def main():
    loading, turns = model_client("ollama:m").warm_up(), 0
    while not loading.done():
        turns += await asyncio.sleep(0.001, 1)
    print(turns > 1, *(name in sys.modules for name in ("openai", "anthropic")))

asyncio.run(main())
"""
    said = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert said.split() == [b"True", b"True", b"False"]


def test_importing_loads_no_heavy_library():
    code = "import sys, kapso.models.client, kapso.agents.auto; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic_ai", "genai_prices", "httpx2", "numpy", "xllamacpp"} & set(loaded)
