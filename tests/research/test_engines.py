import base64
from dataclasses import replace

import pytest

from kapso import InputError, KapsoError
from kapso.agents.programs.claude_code import ClaudeCodeAgent
from kapso.agents.programs.codex import CodexAgent
from kapso.models import providers
from kapso.research import base
from tests.support.model_client import CountingMeter, model_client
from tests.support.model_server import Answer, Call, ScriptedServer
from tests.support.programs import harness, open_rig
from tests.support.web import GOOD, UNREAD, Served

LOOPBACK = {"allow_hosts": ["127.0.0.1"]}
IDEA = "## Recompute\nSaves 60% [S1]."
MODELS = {
    "anthropic:claude-sonnet-5-6": "web_search_2",
    "openai:gpt-6.2-sol": "web_search",
    "google:gemini-3.8-flash": "googleSearch",
}


@pytest.fixture
def provider(monkeypatch):
    """The scripted server, at what counts as each provider's own address."""
    with ScriptedServer([]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        own = replace(providers.HOSTED["openai"], url=server.env["OPENAI_BASE_URL"])
        monkeypatch.setitem(providers.HOSTED, "openai", own)
        yield server


@pytest.mark.parametrize("model", MODELS)
def test_a_provider_searches_with_its_own_tool(site, research, provider, model):
    page = f"{site.url}/checkpointing"
    provider.script = [Answer(f"{site.url}/precision", found=[page]), IDEA]
    found = research(mode="idea", model=model, settings=LOOPBACK)
    assert (found.retrieved, found.ideas[0].source) == ([page], page)
    assert found.searched_with == f"the web search of {model}"
    search, write = provider.requests
    assert MODELS[model] in str(search.body["tools"])
    assert not write.tools
    if model.startswith("openai"):
        assert "web_search_call.action.sources" in search.body["include"]


@pytest.mark.anyio
@pytest.mark.parametrize("model", MODELS)
async def test_a_search_is_paid_for(provider, model):
    provider.script, meter = [Answer("None."), Answer("One.", found=[UNREAD])], CountingMeter()
    async with model_client(model) as client:
        assert (await client.search_web("Search.", meter)).urls is None
        assert (await client.search_web("Search.", meter)).urls == [UNREAD]
    assert meter.usages[1].cost_usd > meter.usages[0].cost_usd + 0.005


def test_a_providers_results_are_no_way_into_private_addresses(site, research, provider):
    provider.script = [Answer("Done.", found=[f"{site.url}/precision"])]
    with pytest.raises(KapsoError, match=r"add it to research\.allow_hosts"):
        research(model="anthropic:claude-sonnet-5-6")
    assert not site.visits


@pytest.mark.parametrize(
    "refusal", ["From memory.", Answer("None.", found=[]), Answer("Web search is off", status=400)]
)
def test_auto_goes_on_to_the_keyless_search(site, research, provider, keyless, refusal, capsys):
    keyless.append(f"{site.url}/checkpointing")
    provider.script = [refusal, IDEA]
    options = {"mode": "idea", "model": "anthropic:claude-sonnet-5-6"}
    assert research(**options, settings=LOOPBACK).retrieved == keyless
    assert "Searching with public search engines" in capsys.readouterr().err
    provider.script = [refusal]
    with pytest.raises(KapsoError, match=r"without searching|Nothing was found|Web search is off"):
        research(**options, settings={**LOOPBACK, "search": "provider"})


def claude_code(rig, page, monkeypatch):
    call = Answer(calls=[Call("WebSearch", {"query": "training memory"})])
    return "WebSearch", [call, Answer("Some.", found=[page]), Answer("Done.")]


def codex(rig, page, monkeypatch):
    """Its newer models search from JavaScript, and only at OpenAI's own address."""
    monkeypatch.delenv("OPENAI_BASE_URL")
    rig.arguments = ["--config", f'openai_base_url="{rig.server.url}/v1"']
    hit = {"type": "text_result", "url": page, "title": "A page", "ref_id": "turn0search0"}
    rig.server.pages["/v1/alpha/search"] = {"output": page, "results": [hit]}
    code = 'text(await tools.web__run({search_query: [{q: "training memory"}]}))'
    return "web__run", [Answer(calls=[Call("exec", code, freeform=True)]), Answer("Done.")]


def codex_with_an_older_model(rig, page, monkeypatch):
    rig.arguments = ["--model", "gpt-5.5"]
    return "'web_search'", [Answer(f"[A page]({page})", found=[])]


@pytest.mark.parametrize("stage", [claude_code, codex, codex_with_an_older_model])
def test_a_signed_in_program_searches(site, research, tmp_path, monkeypatch, stage):
    page, name = f"{site.url}/checkpointing", stage.__name__.partition("_with")[0]
    monkeypatch.setattr(ClaudeCodeAgent, "has_own_sign_in", lambda: name == "claude_code")
    monkeypatch.setattr(CodexAgent, "has_own_sign_in", lambda: name == "codex")
    with open_rig(harness(name), tmp_path, monkeypatch) as rig:
        tool, replies = stage(rig, page, monkeypatch)
        rig.script = [*replies, Answer(IDEA)]
        found = research(mode="idea", model=None, settings=LOOPBACK, config=rig.config())
    assert (found.retrieved, found.written_by) == ([page], name)
    assert found.searched_with == f"the web search of {name}"
    assert [tool in str(rig.requests[at].body) for at in (0, -1)] == [True, False]
    assert not {"Bash", "exec_command"} & set(rig.requests[0].tools)


def test_the_keyless_search_is_the_default(site, research, keyless):
    with pytest.raises(KapsoError, match=r"keyless search gave nothing.*SEARXNG_URL"):
        research()
    keyless += [site.url + path for path in GOOD]
    assert sorted(research(settings=LOOPBACK).retrieved) == keyless


def test_a_failing_searxng_does_not_send_the_question_elsewhere(searxng, research, keyless):
    keyless.append(f"{searxng.url}/precision")
    searxng.results = Served(status=502)
    with pytest.raises(KapsoError, match="HTTP 502"):
        research(settings=LOOPBACK)


def test_one_failing_query_does_not_lose_the_others(searxng, research):
    searxng.results = lambda query: Served(status=429) if "code" in query else list(GOOD)
    assert len(research().retrieved) == 3


def test_the_configured_server_may_have_a_password(site, research, monkeypatch, capsys):
    settings = {"searxng_url": f"http://me:${{WORD}}@localhost:{site.port}/search/"}
    with pytest.raises(InputError, match="WORD, which is not set"):
        research(settings=settings)
    monkeypatch.setenv("WORD", "sesame")
    found = research(settings=settings)
    sent = [each.get("Authorization") for each in site.headers]
    assert sent == [f"Basic {base64.b64encode(b'me:sesame').decode()}"] * 3 + [None] * 3
    assert "sesame" not in str(found.to_dict()) + capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "no way to search.*SEARXNG_URL.*--model.*Claude Code.*pip install"),
        ({"search": "searxng"}, "no way to search.*SEARXNG_URL"),
        ({"search": "provider"}, "no way to search.*--model"),
        ({"search": "agent"}, "no way to search.*sign in"),
        ({"searxng_url": "http://127.0.0.999"}, "address of SearXNG is wrong"),
        ({"searxng_url": "my server"}, "research.searxng_url is not an address"),
    ],
)
def test_with_no_way_to_search_the_model_is_not_asked(
    research, serve, monkeypatch, settings, message
):
    monkeypatch.setattr(base, "installed", lambda module: False)
    server = serve(["From memory."])
    with pytest.raises(InputError, match=message):
        research(model="openai:scripted", settings=settings)
    assert not server.requests
