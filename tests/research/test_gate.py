import subprocess
import sys
from types import SimpleNamespace

import pytest

from kapso.agents.model_session import ModelSession, metered_by
from kapso.campaign.tool_access import ResearchAccess
from kapso.config import load_config
from kapso.errors import OutOfBudget
from kapso.tools.gates import research_gate as gate
from tests.support.model_client import CountingMeter, model_client
from tests.support.projects import value
from tests.support.web import CODE, OBJECTIVE

pytestmark = pytest.mark.anyio


def tools(session=None, **settings):
    means = ResearchAccess(load_config({"research": settings}), session)
    access = SimpleNamespace(research=means, redact=lambda text: text.replace("sesame", "***"))
    return {tool.name: tool.function for tool in gate.tools(access)}


async def test_each_tool_quotes_what_it_found(searxng):
    expected = {"idea": "60 percent", "implementation": CODE.splitlines()[0], "study": "Sources:"}
    for mode, words in expected.items():
        text = await tools()[f"research_{mode}"](query=f"{OBJECTIVE} sesame")
        assert text.startswith("Quoted from the web")
        assert words in text
    assert "sesame" not in str(searxng.queries)


async def test_a_failure_is_told_to_the_agent(searxng):
    searxng.results = []
    assert "Nothing was found" in await tools()["research_idea"](query=OBJECTIVE)
    assert "empty" in await tools()["research_idea"](query="")


async def test_the_campaign_pays_and_its_budget_holds(searxng, serve):
    serve(["## Recompute\nSaves 60% [S1]."])
    meter = CountingMeter(calls=1)
    async with model_client("openai:scripted") as client:
        look = tools(ModelSession("scripted", client, None, str, metered_by(meter)))[
            "research_idea"
        ]
        assert "Recompute" in await look(query=OBJECTIVE)
        with pytest.raises(OutOfBudget):
            await look(query=OBJECTIVE)


def test_there_are_no_tools_without_a_way_to_search():
    assert tools(search="searxng") == {}
    assert gate.tools(SimpleNamespace(research=None)) == []


def test_the_gate_loads_no_heavy_library():
    code = "import sys, kapso.tools.gates.research_gate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"trafilatura", "ddgs", "lxml", "httpx2", "pydantic_ai"} & set(loaded)


def test_a_campaign_gets_findings_as_context_and_as_a_tool(searxng, research, scenario):
    answers = []

    async def step(task):
        look = next(tool for tool in task.tools if tool.name == "research_idea")
        answers.append(await look.function(query="mixed precision"))
        return value(2)

    scenario.evolve([step], context=[research()])
    assert "> Gradient checkpointing can reduce" in scenario.agent.briefs[1]
    assert f"> Source: {searxng.url}/precision" in answers[0]
