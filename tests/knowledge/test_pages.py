import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso import InputError, WikiPage
from kapso.knowledge.corpus import read_wiki, scan_graph, scan_wiki
from kapso.knowledge.pages import Citation, PageLink, parse_page
from tests.support.projects import write

PAGE = """# Workflow: Train_Model

{| class="wikitable" style="float:right;"
|-
! Knowledge Sources
|
* [[source::Repo|Trainer|https://example.org/trainer#L1-L9]]
|-
! Domains
| [[domain::LLMs]], [[domain::Fine_Tuning]]
|-
| [[github_url::https://github.com/example/start]] [[last_updated::2026-01-09 16:00 GMT]]
|}

== Overview ==
Trains a model
in two steps.

=== Description ===
First [[step::Principle:Load|load it]], in [[Environment:CUDA]]. [[Category:Training]]
<syntaxhighlight lang="python">
rows = frame[["a"]]
</syntaxhighlight>
Neither `x[[0]]` nor an unclosed <source> hides [[step::Principle:Save]].

== Related Pages ==
* [[uses_heuristic::Heuristic:Rank]]
"""


def test_a_wiki_page_gives_its_facts_and_reads_back_equal():
    page = parse_page("Workflow/Lib_Train", PAGE)

    assert (page.page_type, page.title) == ("Workflow", "Train_Model")
    assert page.overview == "Trains a model in two steps."
    assert page.content.startswith("=== Description ===")
    assert page.domains == ("LLMs", "Fine_Tuning")
    assert page.sources == (Citation("Repo", "Trainer", "https://example.org/trainer#L1-L9"),)
    assert page.repository == "https://github.com/example/start"
    assert page.links == (
        PageLink("uses_heuristic", "Heuristic/Rank"),
        PageLink("step", "Principle/Load"),
        PageLink("related", "Environment/CUDA"),
        PageLink("step", "Principle/Save"),
    )
    assert "trainer#L1-L9" in page.render()
    assert parse_page(page.id, page.render()) == page
    assert WikiPage.from_dict(json.loads(json.dumps(page.to_dict()))) == page


@pytest.mark.parametrize(
    "saved",
    [
        PAGE.replace("\n", "\r\n"),
        "\ufeff" + PAGE,
        PAGE.rstrip(),
        f"\n\n{PAGE}\n\n",
        PAGE.replace("\n", " \t\n"),
    ],
    ids=["CRLF", "BOM", "no final newline", "blank lines", "trailing spaces"],
)
def test_how_a_page_was_saved_changes_nothing(tmp_path, saved):
    (write(tmp_path / "workflows", {}) / "Train.md").write_bytes(saved.encode())

    assert read_wiki(tmp_path) == [parse_page("Workflow/Train", PAGE)]


def test_notes_have_front_matter_and_links_of_every_kind(tmp_path):
    note = """\
        ---
        title: 1.10
        tags: [no, "#speed"]
        type: heuristic
        ---
        # Caching

        See [[Hash maps#Load|maps]], [that](../b/other%20note.md#top), [it](index.md), [[index]],
        [[Sieve]], [the web](https://example.org/a.md), ![[photo.png]] and [[Nowhere]].
        """
    others = [
        "a/index.md",
        "index.md",
        "b/other note.md",
        "b/c/hash-maps.md",
        "principles/Sieve.md",
    ]
    write(
        tmp_path,
        {"a/cache.md": note, ".trash/old.md": "x", "a.txt": "x"} | dict.fromkeys(others, "x"),
    )

    pages = {page.id: page for page in read_wiki(tmp_path)}

    assert len(pages) == 6
    page = pages["Note/a/cache"]
    assert (page.title, page.page_type, page.domains) == ("1.10", "Heuristic", ("no", "speed"))
    assert page.overview.startswith("See ")
    assert [link.target for link in page.links] == [
        "Note/b/c/hash-maps",
        "Note/b/other note",
        "Note/a/index",
        "Principle/Sieve",
        "Nowhere",
    ]


def test_only_a_written_overview_joins_the_headline():
    assert parse_page("Workflow/w", PAGE).headline == "Train_Model\nTrains a model in two steps."
    assert parse_page("Note/n", "# Title\n\nThe first paragraph.").headline == "Title"


def test_broken_front_matter_stays_text():
    assert "a: [" in parse_page("Note/n", "---\na: [\n---\nBody").content


def test_a_link_to_a_file_outside_the_folder_is_not_followed(tmp_path):
    wiki = write(tmp_path / "wiki", {"real.md": "x"})
    (wiki / "inside.md").symlink_to("real.md")
    (wiki / "outside.md").symlink_to(write(tmp_path, {"key": "secret"}) / "key")
    (wiki / "loop").symlink_to(wiki)

    corpus = scan_wiki(wiki)

    assert set(corpus.lazy_pages) == {"Note/real", "Note/inside"}
    assert "outside.md" in " ".join(corpus.unreadable.values())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Expecting value"),
        ("[]", "no nodes"),
        ("[" * 100_000, "recursion"),
        ('{"nodes": {"a": 1}}', "node a"),
        ('{"nodes": {"a": {}, "a": {}}}', "a is there twice"),
        ('{"nodes": [{"id": 1}, {"id": "1"}]}', "1 is there twice"),
        ('{"nodes": {"a": {}}, "edges": [{"source": "a"}]}', "edge 1"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_graph_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        scan_graph(write(tmp_path, {"graph.json": text}) / "graph.json")


MARKUP = ["[[", "]]", "::", "|", "#", "&#35;", "](a.md)", "`", "```", "\n", "\n\n", "==", "= ", "{|", "\n|}", "---\n", "<pre>", "</pre>", "== Overview ==", "a", " ", "\\", ":", "é"]  # fmt: skip
markup = st.lists(st.sampled_from(MARKUP), max_size=12).map("".join)
line = markup.map(lambda text: " ".join(text.split()))
word = line.filter(bool)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(word, line, word, line, word)
def test_no_field_can_break_out_of_its_place(title, overview, domain, cited, stem):
    page = WikiPage(
        "Principle/p",
        "Principle",
        title,
        overview,
        "=== Description ===\nText.",
        domains=(domain,),
        sources=(Citation("Doc", cited, cited),),
        links=(PageLink("uses", f"Heuristic/{stem}"),),
    )
    assert parse_page(page.id, page.render()) == page


@settings(derandomize=True, max_examples=300, deadline=None)
@given(markup | st.text())
def test_any_text_is_a_page_that_reads_back_equal(text):
    page = parse_page("Note/n", text)
    assert parse_page(page.id, page.render()) == page


@pytest.mark.parametrize("piece", ["[[", "[[a", "](", "<pre>", "`", "```\n", " ", "\n", "{|", "="])
def test_a_megabyte_of_unclosed_markup_parses(piece):
    assert parse_page("Note/n", f"= {piece * (10**6 // len(piece))}x\n\n[[end]]").id == "Note/n"


def test_an_underlined_heading_is_the_title():
    page = parse_page("Note/a", "My Title\n========\n\nThe body.")

    assert (page.title, page.overview) == ("My Title", "The body.")


KEYS = st.sampled_from(["nodes", "edges", "id", "source", "target", "type", "content", "domains"])
values = st.recursive(
    st.none() | st.integers() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(values, values)
def test_any_json_is_a_graph_or_one_error(tmp_path_factory, nodes, edges):
    path = tmp_path_factory.getbasetemp() / "graph.json"
    path.write_text(json.dumps({"nodes": nodes, "edges": edges}))
    with suppress(InputError):
        assert all(page.render().encode() for page in scan_graph(path).pages())


def test_a_fence_inside_a_code_tag_hides_no_later_link():
    text = "<pre>\nTitle\n~~~~~\n</pre>\n[[one]]\n\n```\n<pre>[[no]]\n```\n[[two]] </pre>"

    assert [link.target for link in parse_page("Note/n", text).links] == ["one", "two"]


def test_a_graph_page_keeps_the_fingerprint_that_existing_indexes_hold(tmp_path):
    graph = {"nodes": {"a": {"content": "Text."}}, "edges": [{"source": "a", "target": "b"}]}
    corpus = scan_graph(write(tmp_path, {"graph.json": json.dumps(graph)}) / "graph.json")

    assert corpus.lazy_pages["a"].fingerprint == "0e7cf1be2054f91540de887d"
