"""What Gemini CLI, Aider and OpenHands do beyond the contract."""

import json
import os
import socketserver
import sys
import threading
import time
from pathlib import Path

import pytest

from kapso.agents.base import AgentSetup, CodingAgentFactory
from kapso.agents.programs import google
from kapso.agents.programs.gemini import GeminiAgent
from kapso.config import load_config
from kapso.errors import AgentCrashed, AgentUnavailable, InputError
from tests.agents.programs.harnesses.aider import block
from tests.support.model_server import KEY, Answer
from tests.support.programs import harness, open_rig
from tests.support.projects import PROJECT, git, scores
from tests.support.tasks import read_files, write_files

pytestmark = pytest.mark.anyio

GOOGLES_LIMIT = "You exceeded your current quota, please check your plan and billing details."
ACCOUNT = {"access_token": "old-access-0123", "refresh_token": "refresh-0123456", "expiry_date": 1}
TO_THE_SERVER = """
const http = require("http"), https = require("https");
https.request = (url, options) => {
  const path = options?.path ?? url.path ?? new URL(url).pathname;
  const { method, headers } = options ?? url;
  return http.request(process.env.CODE_ASSIST_ENDPOINT + path, { method, headers });
};
require("module").syncBuiltinESMExports();
"""


def real(*names):
    return lambda test: pytest.mark.slow(pytest.mark.parametrize("rig", names, indirect=True)(test))


@pytest.fixture
def rig(request, tmp_path, monkeypatch):
    with open_rig(harness(request.param), tmp_path, monkeypatch) as rig:
        yield rig


@pytest.fixture
def outside(rig, monkeypatch):
    """What was asked of a proxy that passes nothing on."""
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, f"http://127.0.0.1:{proxy.server_address[1]}")
        yield asked
        proxy.shutdown()


@real("gemini", "aider", "openhands")
def test_a_campaign_commits_the_edit_alone_and_calls_no_one_else(rig, scenario, outside):
    if rig.harness.runs_commands:
        rig.say(*rig.harness.shell("echo 'VALUE = 2' > solution.py; command -v python"))
    else:
        rig.say(*rig.harness.edit(Path("solution.py"), "VALUE = 1", "VALUE = 2"))
    options = {"coding_agent": rig.harness.name, "model": prefixed(rig.harness.model)}
    result = scenario.evolve([None], config=rig.config(), cost_budget=5, **options)
    assert scores(result) == [2]
    assert git(scenario.out, "diff", "--name-only", "main") == "solution.py"
    assert result.metadata["model_calls"] == len(rig.requests)
    assert 0 < result.metadata["cost_usd"] < 0.01
    assert outside == []
    if rig.harness.runs_commands:
        assert str(Path(sys.executable).parent) in str(rig.requests[-1].body)


def prefixed(model):
    return model if ":" in model else f"google:{model}"


@real("gemini", "openhands")
async def test_after_a_limit_it_goes_on_where_it_was_and_pays_once(rig):
    (first,), (second,) = rig.harness.shell("echo one-$((1+1))"), rig.harness.shell("echo b > b")
    rig.script = [first, Answer("Rate limit reached", status=429), second, Answer("Done")]
    report = await rig.run()
    assert (report.summary, len(rig.meter.rests)) == ("Done", 1)
    assert "Raise the score" in rig.requests[-1].text
    assert "one-2" in str(rig.requests[-1].body)
    assert (rig.meter.usage.model_calls, rig.meter.usage.input_tokens) == (3, 300)


@real("gemini", "aider", "openhands")
async def test_an_address_where_nothing_answers_stops_the_campaign(rig):
    rig.script = [Answer(status=0)]
    with pytest.raises(AgentUnavailable, match="cannot reach"):
        await rig.run()


@real("aider", "openhands")
@pytest.mark.parametrize(
    ("model", "path", "cost"),
    [
        (None, "/v1/messages", "some"),
        ("google:gemini-3.8-flash", "/v1beta/models/gemini-3.8-flash:generateContent", "some"),
        ("openai:home-made", "/v1/chat/completions", None),
        ("deepseek:deepseek-chat", "/other/chat/completions", "some"),
    ],
)
async def test_it_reaches_each_provider_and_no_one_else(
    rig, outside, monkeypatch, model, path, cost
):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    monkeypatch.setenv("DEEPSEEK_API_BASE", f"{rig.server.url}/other")
    rig.say(last="Nothing to do")
    assert (await rig.run(rig.agent(model_name=model))).summary == "Nothing to do"
    (request,) = rig.requests
    assert request.path.startswith(path)
    assert KEY in f"{request.path} {request.headers}"
    assert "temperature" not in request.body
    assert (rig.meter.usage.cost_usd and "some") == cost
    assert outside == []


@real("aider", "openhands")
async def test_a_model_in_ollama_costs_nothing(rig, outside):
    message = {"role": "assistant", "content": "Nothing to do"}
    counts = {"prompt_eval_count": 100, "eval_count": 20}
    rig.server.pages["/api/chat"] = {"model": "small", "message": message, "done": True, **counts}
    assert (await rig.run(rig.agent(model_name="ollama:small:8b"))).summary == "Nothing to do"
    assert (rig.meter.usage.input_tokens, rig.meter.usage.cost_usd) == (100, 0)
    assert outside == []


@real("aider")
def test_aider_asks_for_a_file_edits_it_and_creates_another(rig, scenario):
    files = PROJECT | {f"lib/part{n:02}.py": f"PART = {n}  # body of {n}.\n" for n in range(30)}
    edits = [
        block("lib/part29.py", "PART = 29  # body of 29.\n", "PART = 5\n"),
        block("new/made.py", "", "from lib.part29 import PART\n"),
        block("solution.py", "VALUE = 1\n", "from new.made import PART\n\nVALUE = PART\n"),
    ]
    rig.script = [Answer("Show me lib/part29.py"), Answer("\n".join(["Use the part", *edits]))]
    options = {"coding_agent": "aider", "model": rig.harness.model}
    result = scenario.evolve([None], files, config=rig.config(), **options)
    assert scores(result) == [5]
    assert result.metadata["experiments"][0]["summary"] == "Use the part"
    changed = git(scenario.out, "diff", "--name-only", "main").split()
    assert changed == ["lib/part29.py", "new/made.py", "solution.py"]
    first, second = (request.text for request in rig.requests)
    assert PROJECT["evaluate.py"] in first
    assert first.count("PART = ") < 10
    assert "PART = 29" not in first
    assert "PART = 29" in second


@real("aider")
def test_the_apis_printed_mode_runs_with_its_bare_model_name(rig, scenario):
    rig.say(*rig.harness.edit(Path("solution.py"), "VALUE = 1", "VALUE = 2"))
    mode = {
        "search_strategy": {"type": "generic", "params": {"...": None}},
        "coding_agent": {"type": "aider", "model": "gpt-4o-mini"},
        "context_manager": {"type": "kg_enriched"},
        "knowledge_search": {"type": "kg_graph_search", "enabled": True},
    }
    prices = {"overrides": {"gpt-4o-mini": {"input_price": 1, "output_price": 5}}}
    config = rig.config(modes={"GENERIC": mode}, models=prices)
    result = scenario.evolve([None], config=config, coding_agent=None, mode="GENERIC")
    assert scores(result) == [2]
    assert {request.body["model"] for request in rig.requests} == {"gpt-4o-mini"}
    assert result.metadata["cost_usd"] == pytest.approx(200e-6 * len(rig.requests))


@real("aider")
async def test_aider_repairs_its_edit_after_a_limit_and_keeps_its_idea(rig):
    broken = Answer("Set X to 2\n" + block("main.py", "X = 1\n", "X = (2\n"))
    repair = Answer("Close the bracket\n" + block("main.py", "X = (2\n", "X = 2\n"))
    rig.script = [broken, Answer("Rate limit reached", status=429), repair]
    assert (await rig.run()).summary == "Set X to 2"
    assert read_files(rig.worktree) == {"main.py": "X = 2\n"}
    assert "Raise the score" in rig.requests[-1].text
    assert "Set X to 2" in rig.requests[-1].text
    assert rig.meter.usage.model_calls == 2


@real("aider")
async def test_aider_makes_the_edit_that_used_up_its_share_and_no_repair(rig):
    broken = "Set X\n" + block("main.py", "X = 1\n", "X = (2\n") + block("new.py", "", "Y = 1\n")
    rig.script = [Answer(broken, input_tokens=100_000)]
    assert "budget" in (await rig.run(dollars=0.02)).summary
    assert read_files(rig.worktree) == {"main.py": "X = (2\n", "new.py": "Y = 1\n"}
    assert len(rig.requests) == 1


@real("aider")
async def test_aider_takes_neither_a_question_for_a_command_nor_a_reply_for_an_error(rig):
    rig.script = [Answer("litellm.AuthenticationError: is the cause")]
    async with rig.task() as task:
        reply = await rig.agent().answer("!touch ran", task.shell, task.meter)
    assert reply.strip() == "litellm.AuthenticationError: is the cause"
    assert os.listdir(rig.worktree) == ["main.py"]


@real("aider")
async def test_aider_says_when_its_reply_was_cut_off(rig):
    rig.script = [Answer("Set X", cut_off=True)]
    with pytest.raises(AgentCrashed, match="token limit"):
        await rig.run()


@real("gemini")
async def test_gemini_tells_googles_limit_from_googles_wrong_key(rig):
    rig.script = [Answer(GOOGLES_LIMIT, status=429), Answer("API key not valid.", status=400)]
    with pytest.raises(AgentUnavailable, match="API key not valid"):
        await rig.run()
    assert (len(rig.meter.rests), len(rig.requests)) == (1, 2)


@real("gemini")
async def test_gemini_pays_for_the_call_that_chooses_its_model(rig):
    rig.script = [Answer('{"complexity_reasoning": "easy", "complexity_score": 1}'), Answer("Done")]
    await rig.run(rig.agent(model_name=None))
    assert (len(rig.requests), rig.meter.usage.input_tokens) == (2, 200)


@real("gemini", "openhands")
async def test_a_question_comes_with_no_tools(rig):
    rig.script = [Answer("Yes")]
    async with rig.task() as task:
        await rig.agent().answer("Is it?", task.shell, task.meter)
    assert not any(rig.requests[0].tools)


@pytest.fixture
def account(rig, monkeypatch, tmp_path):
    """The user's folder, with an expired sign-in. The scripted server stands in for Google."""
    folder = Path.home() / ".gemini"
    settings = '// mine\n{"security": {"auth": {"selectedType": "oauth-personal"}}}'
    write_files(folder, {"settings.json": settings, "oauth_creds.json": json.dumps(ACCOUNT)})
    write_files(rig.worktree, {"reroute.cjs": TO_THE_SERVER})
    monkeypatch.setenv("NODE_OPTIONS", f"--require {rig.worktree}/reroute.cjs")
    monkeypatch.setenv("CODE_ASSIST_ENDPOINT", rig.server.url)
    project = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "mine"}
    rig.server.pages |= {
        "/token": {"access_token": "new-access-0123", "expires_in": 3600},
        "/tokeninfo": {"scope": "all", "expires_in": 3600},
        "/v1internal:loadCodeAssist": project,
    }
    return folder


def from_code_assist(part):
    reply = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]
    }
    return Answer(raw=f"data: {json.dumps({'response': reply})}\n\n")


@real("gemini")
async def test_gemini_renews_the_users_sign_in_and_cannot_change_their_settings(rig, account):
    before = read_files(account)
    work = f"cat $GEMINI_CLI_HOME/.gemini/oauth_creds.json; echo a > {account}/settings.json"
    write_files(rig.worktree, {"work.sh": work})
    call = {"functionCall": {"name": "run_shell_command", "args": {"command": "sh work.sh"}}}
    rig.script = [from_code_assist(call), from_code_assist({"text": "Done"})]
    assert (await rig.run()).summary == "Done"
    assert rig.requests[0].headers["authorization"] == "Bearer new-access-0123"
    after = read_files(account)
    renewed = json.loads(after["oauth_creds.json"])
    assert renewed["access_token"] == "new-access-0123"
    assert renewed["refresh_token"] == ACCOUNT["refresh_token"]
    assert after | {"oauth_creds.json": before["oauth_creds.json"]} == before
    transcript = "\n".join(rig.transcript)
    assert "expiry_date" in transcript
    assert ACCOUNT["refresh_token"] not in transcript
    assert "new-access-0123" not in transcript


@real("gemini")
async def test_gemini_stops_when_its_sign_in_is_revoked(rig, account):
    before = read_files(account)
    del rig.server.pages["/token"]
    with pytest.raises(AgentUnavailable, match="sign in with Google"):
        await rig.run()
    assert read_files(account) == before


@pytest.mark.parametrize(
    ("key", "chosen", "way"),
    [
        (None, None, "with a Google account"),
        ("GOOGLE_API_KEY", None, "with GOOGLE_API_KEY"),
        ("GEMINI_API_KEY", "oauth-personal", "with a Google account"),
        (None, "gemini-api-key", "with a Google account"),
    ],
)
def test_gemini_signs_in_as_the_user_chose_if_it_can(monkeypatch, key, chosen, way):
    assert GeminiAgent.signed_in() is None
    settings = json.dumps({"security": {"auth": {"selectedType": chosen}}})
    files = {"settings.json": f"\ufeff{settings}\r\n", "oauth_creds.json": json.dumps(ACCOUNT)}
    write_files(Path.home() / ".gemini", files)
    if key:
        monkeypatch.setenv(key, KEY)
    assert GeminiAgent.signed_in() == way


@pytest.mark.parametrize(
    ("words", "seconds"),
    [("Please retry in 21.5s.", 21), ("Your quota will reset after 2h3m4s.", 7384), ("", 0)],
)
def test_googles_limits_last_as_long_as_it_says(monkeypatch, words, seconds):
    monkeypatch.setattr(time, "time", lambda: 1000)
    limit = google.failure(f"{GOOGLES_LIMIT} {words}", 429)
    assert (limit.refused, limit.retry_at) == (False, 1000 + seconds)


def test_a_quota_of_nothing_is_not_waited_for():
    assert google.failure(f"{GOOGLES_LIMIT} limit: 0, model: x. Please retry in 3s.", 429).refused


@pytest.mark.parametrize(
    ("model", "budget", "remedy"),
    [
        (None, False, "provider:name"),
        ("sonnet", False, "provider:name"),
        ("local:some/model", False, "a server offers"),
        ("anthropic:claude-sonnet-4-5", False, "ANTHROPIC_API_KEY"),
        ("openrouter:some/model", False, "OPENROUTER_API_KEY"),
        ("openrouter:some/model", True, "input_price"),
    ],
)
def test_a_model_that_aider_cannot_use_is_refused(model, budget, remedy):
    config = load_config({"agents": {"programs": {"aider": {"path": sys.executable}}}})
    setup = AgentSetup(config.agents, model_name=model, models=config.models, cost_budget=budget)
    with pytest.raises(InputError, match=remedy):
        CodingAgentFactory.create("aider", setup)


def test_a_python_without_openhands_does_not_count_as_installed():
    config = load_config({"agents": {"programs": {"openhands": {"path": sys.executable}}}})
    with pytest.raises(InputError, match="openhands-sdk"):
        CodingAgentFactory.create("openhands", AgentSetup(config.agents))
