import json
from contextlib import closing
from pathlib import Path

import pytest

from kapso import Kapso
from kapso.knowledge.page_provider import open_provider
from kapso.workspace.stored import read_journal
from tests.support.model_server import Answer, Call
from tests.support.projects import PROJECT, committed, scores, write
from tests.support.wikis import STARTER, TEXT_ALONE, WIKI, index, settings

GOAL = "Maximize the score of counting prime numbers"
WORKFLOW = "workflows/Count_Primes.md"


async def shelved(folder, goal=GOAL, knowledge=None, **options):
    provider = await open_provider(folder / "kg.index", settings(knowledge), goal=goal, **options)
    with closing(provider):
        return [
            reference.id for reference in provider.references(None)
        ], provider.starter_repository()


@pytest.mark.anyio
@pytest.mark.parametrize("knowledge", [{}, TEXT_ALONE], ids=["embeddings", "text alone"])
async def test_only_pages_about_the_goal_are_offered(tmp_path, knowledge):
    index(tmp_path, WIKI, knowledge)

    assert await shelved(tmp_path, GOAL, knowledge) == (
        ["Workflow/Count_Primes", "Principle/Sieve"],
        STARTER,
    )
    assert await shelved(tmp_path, GOAL, knowledge | {"pages_in_brief": 0}) == ([], STARTER)
    assert await shelved(tmp_path, "Train with less GPU memory", knowledge) == (
        ["Heuristic/Checkpointing"],
        None,
    )
    for goal in (
        "Maximize the score",
        "Shorten the salesman's tour",
        "Count the words in a book",
        "?",
    ):
        assert await shelved(tmp_path, goal, knowledge) == ([], None)


@pytest.mark.anyio
async def test_with_full_text_alone_words_in_passing_do_not_offer_a_page(tmp_path):
    long = "# Sourdough\n\n" + "Let the dough rise. " * 20 + "Log the times: memory is no parser."
    index(tmp_path, {"bread.md": long}, TEXT_ALONE)

    assert await shelved(tmp_path, "Reduce the log parser's memory", TEXT_ALONE) == ([], None)


@pytest.mark.anyio
async def test_a_model_that_walks_the_graph_picks_the_pages(tmp_path):
    async def ask(prompt):
        (line,) = [line for line in prompt.splitlines() if "strike_slice" in line]
        return json.dumps({"keep": [line.partition(".")[0]]})

    index(tmp_path, WIKI)
    pages, _ = await shelved(tmp_path, search_type="kg_llm_navigation", ask=ask)

    assert pages == ["Implementation/strike_slice"]


@pytest.mark.anyio
@pytest.mark.parametrize(
    "address",
    [
        "/home/user/private",
        "file:///home/user/private",
        "ext::sh -c true",
        "--upload-pack=true",
        "git@github.com:example/primes",
        "http://github.com/example/primes",
        "https://localhost/example/primes",
        "https://github.com.example.org/example/primes",
        "https://user:password@github.com/example/primes",
        "https://github.com/../primes",
    ],
)
async def test_an_unsafe_starter_is_named_and_not_used(tmp_path, address):
    index(tmp_path, {WORKFLOW: WIKI[WORKFLOW].replace(STARTER, address)}, TEXT_ALONE)
    said = []

    assert await shelved(tmp_path, GOAL, TEXT_ALONE, say=said.append) == (
        ["Workflow/Count_Primes"],
        None,
    )
    assert "--initial-repo" in said[0]
    assert "password" not in said[0]


@pytest.mark.anyio
async def test_a_workflow_that_names_no_starter_offers_the_repository_that_it_cites(tmp_path):
    index(tmp_path, {WORKFLOW: WIKI[WORKFLOW].replace("repository::", "source::Repo|Primes|")})

    assert (await shelved(tmp_path))[1] == STARTER


def test_a_campaign_starts_from_the_workflow_and_its_agent_reads_the_wiki(
    scenario, serve, monkeypatch
):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    starter = committed(scenario.folder / "starter", PROJECT)
    write(Path.home(), {".gitconfig": f'[url "{starter.as_uri()}"]\ninsteadOf = {STARTER}\n'})
    config = (
        write(scenario.folder, {"config.yaml": "agents: {builtin: {style: tools}}"}) / "config.yaml"
    )
    calls = [
        Call("search_knowledge", {"query": "baking"}),
        Call("wiki_idea_search", {"query": "bytearray"}),
        Call("wiki_code_search", {"query": "primes"}),
        Call("get_wiki_page", {"page_id": "Implementation/strike_slice"}),
        Call("get_wiki_page", {"page_id": "Sieve"}),
        Call("run", {"command": "echo 'VALUE = 2' > solution.py"}),
    ]
    server = serve([Answer(calls=calls), "Raised it."])
    kapso = Kapso(config, kg_index=index(scenario.folder, WIKI).path)

    result = kapso.evolve(
        GOAL, output_path=scenario.out, model="openai:scripted", mode="MINIMAL", max_iterations=1
    )

    assert scores(result) == [2]
    brief = server.requests[0].text
    assert "crossing out multiples" in brief
    assert not any(words in brief for words in ("dough", "GPU memory", "bytearray"))
    replies = [m["content"] for m in server.requests[1].body["messages"] if m["role"] == "tool"]
    assert replies[0].startswith("Note/kitchen/bread: Sourdough. Let the dough")
    assert "strike_slice" not in replies[1]
    assert replies[2].splitlines() == [replies[2]]
    assert "every nth byte" in replies[3]
    assert replies[4].splitlines()[1].startswith("Principle/Sieve")
    with read_journal(scenario.out) as journal:
        seen = {(each.id, each.how) for each in journal.history.consulted[1]}
    assert {("Principle/Sieve", "shown"), ("Implementation/strike_slice", "opened")} <= seen


def test_without_an_index_there_are_no_wiki_tools(scenario, serve):
    server = serve(["Nothing to do."])
    options = {"coding_agent": "builtin", "model": "openai:scripted", "max_iterations": 1}

    scenario.evolve([], config={"agents": {"builtin": {"style": "tools"}}}, **options)

    assert "evaluate" in server.requests[0].tools
    assert not any("wiki" in name or "knowledge" in name for name in server.requests[0].tools)
