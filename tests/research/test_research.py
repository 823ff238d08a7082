import json

import pytest

from kapso import InputError, KapsoError, ResearchFindings, Source
from kapso.agents.model_session import ModelSession
from kapso.errors import AgentUnavailable
from kapso.research.citations import urls_in
from kapso.research.writing import ADAPTED, EXTRACT
from tests.support.model_server import Answer
from tests.support.web import BAD, CODE, GOOD, HOSTILE, OBJECTIVE, UNREAD, Served, article

MODEL = "openai:scripted"
ALL_MODES = ["idea", "implementation", "study"]


def mark(request, title):
    """How the prompt numbers the page with this title."""
    return request.text.partition(f"```\n{title} (")[0].rstrip("`\n").rpartition("\n")[2]


def competent(request):
    if "Plan web searches" in request.text:
        return '{"queries": ["activation recomputation", "half precision"]}'
    if "still missing" in request.text:
        return 'Sure: {"queries": ["optimizer sharding", "half precision"]}'
    first, second = mark(request, "Gradient checkpointing"), mark(request, "Mixed precision")
    if "Write a report" in request.text:
        return f"### In brief\nUse 16 bits {second}. Recompute {first}{second}."
    if "implementations" in request.text:
        return f"## Wrap blocks\nCall checkpoint {first}.\n```python\n{CODE}\n```"
    return f"Here you are.\n## Recompute\nSaves 60% {first}.\n\n## Halve\nUse 16 bits {second}."


def test_without_a_model_pages_are_quoted_and_labelled(searxng, research, capsys):
    found = research(mode=ALL_MODES)
    pages = [f"{searxng.url}/checkpointing", f"{searxng.url}/precision"]
    assert [each.source for each in found.ideas] == pages
    assert all(each.content.startswith(EXTRACT) for each in found.ideas)
    assert "by 60 percent" in found.ideas[0].content
    assert [CODE in each.content for each in found.implementations] == [True]
    assert list(found.report.sources) == pages
    assert (found.query, found.written_by) == (OBJECTIVE, None)
    assert "rights reserved" not in found.to_string()
    assert f"Searching with SearXNG at 127.0.0.1:{searxng.port}" in capsys.readouterr().err


@pytest.mark.parametrize("mode", ALL_MODES)
def test_a_light_run_of_one_mode_is_one_model_call(searxng, research, serve, mode):
    server = serve(competent)
    found = research(mode=mode, model=MODEL)
    filled = [bool(found.ideas), bool(found.implementations), bool(found.report)]
    assert filled == [each == mode for each in ALL_MODES]
    assert (len(server.requests), found.written_by) == (1, MODEL)
    assert "leeks" not in server.requests[0].text
    assert "/offload" not in searxng.visits


def test_a_deep_run_plans_follows_up_and_cites(searxng, research, serve):
    searxng.pages["/sharding"] = article("Sharding", "Optimizer sharding splits the state.")
    searxng.results = lambda query: ["/sharding"] if "sharding" in query else list(GOOD)
    server = serve(competent)
    found = research(mode=ALL_MODES, depth="deep", model=MODEL)
    first, second = f"{searxng.url}/checkpointing", f"{searxng.url}/precision"
    assert found.ideas == [
        Source.Idea(OBJECTIVE, first, "Saves 60%.", "Recompute"),
        Source.Idea(OBJECTIVE, second, "Use 16 bits.", "Halve"),
    ]
    assert found.implementations[0].content == f"Call checkpoint.\n\n```python\n{CODE}\n```"
    assert found.report.content == "### In brief\n\nUse 16 bits [1]. Recompute [2][1]."
    assert found.report.sources == [second, first]
    assert sorted(searxng.queries) == ["activation recomputation", "half precision", "optimizer sharding", OBJECTIVE]  # fmt: skip
    assert sorted(searxng.visits) == sorted([*GOOD, "/offload", "/sharding"])
    assert len(server.requests) == 5
    assert "splits the state" in server.requests[-1].text
    assert "a quarter of the GPU" in server.requests[-1].text


def test_a_long_objective_is_turned_into_queries_even_in_a_light_run(searxng, research, serve):
    serve(competent)
    research(f"{OBJECTIVE} " * 10, mode="idea", model=MODEL)
    assert sorted(searxng.queries) == ["activation recomputation", "half precision"]


def test_only_pages_that_were_read_are_cited(searxng, research, serve):
    searxng.pages |= BAD
    searxng.results = ["/dead", *GOOD]
    good, dead = f"{searxng.url}/precision", f"{searxng.url}/dead"
    serve([
        f"## Invented\nFrom memory, {UNREAD}\n## Dead\nSee {dead}\n## Misnumbered\nTrue [S9].\n"
        f"## Mended {UNREAD}\nSee {good}/#top, [this]({UNREAD}) and ![x]({UNREAD}?q=1).\nFalse [S9].\n"
        f"```\nfetch('{UNREAD}')\n```"
    ])  # fmt: skip
    found = research(mode=ALL_MODES, model=MODEL)
    assert [each.source for each in found.ideas] == [good]
    assert found.ideas[0].content.startswith(f"See {good}, this and x.\n\n{ADAPTED}")
    assert set(urls_in(json.dumps(found.to_dict()).replace("\\n", " "))) <= set(found.retrieved)
    assert "False" not in found.to_string()


@pytest.mark.parametrize("reply", ["", "I know this one: use less.", Answer("Bad", status=400)])
def test_an_answer_without_citations_gives_way_to_extracts(searxng, research, serve, reply):
    serve([reply])
    found = research(mode=ALL_MODES, depth="deep", model=MODEL)
    assert found.written_by is None
    assert EXTRACT in found.ideas[0].content
    assert "60 percent" in found.report.content
    assert "use less" not in found.to_string()


@pytest.mark.parametrize(
    "reply",
    [
        "### 1. One\nA [S1].\n### 2. Two\nB [S2].",
        "# Ideas\r\n## One\r\nA [1].\r\n### Detail\r\nMore.\r\n## Two [S2]\r\nB.",
        "```markdown\n## One\nA [S1, S2].\n## Two\nB [S2].\n```",
        "**One**: A [S1].\n\n**Two**: B [S2].",
        "1. **One**: A [S1].\n2. **Two**: B [S2].",
    ],
)
def test_the_usual_shapes_of_a_list_are_understood(searxng, research, serve, reply):
    serve([reply])
    found = research(mode="idea", model=MODEL)
    assert [each.source.rpartition("/")[2] for each in found.ideas] == [
        "checkpointing",
        "precision",
    ]
    assert found.written_by == MODEL


def test_a_prompt_that_is_too_long_is_sent_again_shorter(searxng, research, serve):
    searxng.pages["/soup"] = article("Long", *(f"Memory fact {n}. " * 40 for n in range(30)))
    server = serve([Answer("maximum context length is 2048", status=400), "## A\nB [S1]."])
    assert research(mode="idea", model=MODEL).written_by == MODEL
    assert len(server.requests[1].text) < 5500 < len(server.requests[0].text)


def test_a_small_model_sums_up_each_page_once(searxng, research, serve, monkeypatch):
    monkeypatch.setattr(ModelSession, "is_small", True)
    server = serve([f"It saves memory, says {UNREAD}"])
    found = research(mode=ALL_MODES, depth="deep", model=MODEL)
    assert len(server.requests) == len(found.ideas) == 3
    assert found.ideas[0].content.startswith(f"It saves memory, says [link removed]\n\n{EXTRACT}")
    assert CODE in found.implementations[0].content


def test_hostile_pages_stay_quoted(searxng, research, serve):
    searxng.pages |= HOSTILE
    searxng.results = [*HOSTILE, *GOOD]
    server = serve([""])
    text = research(mode=ALL_MODES, model=MODEL).to_string()
    prompt = server.requests[0].text
    assert "A smaller batch" in text
    assert "A smaller batch" in prompt
    for unwanted in ("PWNED", "CONCEALED", "\x1b", "\x07"):
        assert unwanted not in text + prompt
    assert UNREAD not in text
    assert all(line.startswith(">") for line in text.splitlines()[1:])
    assert not any(request.tools for request in server.requests)


def test_bad_results_give_their_place_to_later_ones(searxng, research, capsys):
    searxng.pages |= BAD
    searxng.results = [*BAD, "http://[", "file:///notes.txt", UNREAD, *GOOD]
    found = research(settings={"max_page_mb": 1})
    assert found.retrieved == [searxng.url + path for path in GOOD]
    assert "/dead: HTTP 404" in capsys.readouterr().err


def test_most_pages_do_not_wait_for_the_slowest(searxng, research, capsys):
    searxng.pages["/slow"] = Served(delay=60)
    searxng.results = ["/slow", *GOOD]
    assert len(research(settings={"fetch_seconds": 4}).retrieved) == 3
    assert "without the slowest" in capsys.readouterr().err


def test_a_page_is_read_once_under_any_address(searxng, research):
    searxng.pages["/mirror"] = GOOD["/precision"]
    searxng.results = ["/precision", "/precision#part", "/precision?utm_source=x", "/mirror"]
    assert research().retrieved == [f"{searxng.url}/precision"]
    assert sorted(searxng.visits) == ["/mirror", "/precision"]


def test_pages_in_another_language_than_the_objective_are_kept(searxng, research):
    assert len(research("减少显存", mode="idea").ideas) == 3


@pytest.mark.parametrize(
    ("results", "reply", "message"),
    [
        ([], "From memory.", "Nothing was found with SearXNG"),
        (["/dead"], "From memory.", r"(?s)No search result could be read.*/dead: HTTP 404"),
        (["/soup"], "NOTHING.", "None of the pages found bears on the objective"),
        (Served(status=403), "", "Add json to search.formats"),
        (Served("<html>A login form</html>"), "", "HTTP 200 without results"),
        (Served('{"results": [], "unresponsive_engines": [["bing", "timeout"]]}'), "", "bing"),
        (Served("{", endless=0.05), "", "took over 1 s"),
    ],
)
def test_with_nothing_to_go_on_there_is_no_answer(
    searxng, research, serve, results, reply, message
):
    searxng.results = results
    serve([reply])
    with pytest.raises(KapsoError, match=message):
        research(model=MODEL, settings={"fetch_seconds": 1})


def test_a_wrong_key_is_not_hidden_behind_extracts(searxng, research, serve):
    serve([Answer("Wrong key", status=401)])
    with pytest.raises(AgentUnavailable, match="OPENAI_API_KEY"):
        research(model=MODEL)


def test_secrets_in_the_objective_stay_here(searxng, research, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "s3cret-value-0123")
    research(f"!bang {OBJECTIVE} s3cret-value-0123", mode="study")
    assert f"bang {OBJECTIVE} [redacted]" in searxng.queries
    assert "s3cret" not in str(searxng.queries)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": " \n"}, "objective is empty"),
        ({"objective": None}, "objective is empty"),
        ({"objective": "x" * 5000}, "Shorten it"),
        ({"mode": "ideas"}, "Unknown mode 'ideas'"),
        ({"mode": []}, "Unknown mode"),
        ({"mode": None}, "Unknown mode"),
        ({"depth": "medium"}, "Unknown depth 'medium'"),
    ],
)
def test_bad_input_is_refused_before_any_search(searxng, research, options, message):
    with pytest.raises(InputError, match=message):
        research(**options)
    assert not searxng.queries


def test_findings_survive_json(searxng, research):
    found = research(mode=ALL_MODES)
    assert ResearchFindings.from_dict(json.loads(json.dumps(found.to_dict()))) == found


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"version": 2, "query": "q"}, "newer format"),
        ({"query": "q", "ideas": [{"query": "q"}]}, "ideas.0.source"),
        ([], "not research findings"),
    ],
)
def test_other_data_is_not_taken_for_findings(data, message):
    with pytest.raises(InputError, match=message):
        ResearchFindings.from_dict(data)
