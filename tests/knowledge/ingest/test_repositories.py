import json
import re
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso import InputError, Kapso, Source
from kapso.knowledge.ingest import prose, repository_pages
from kapso.knowledge.ingest.drafts import Drafts, PageBlock
from kapso.knowledge.pages import Citation, PageLink, parse_page
from tests.support.libraries import LIBRARY, everything_in, learn, pages
from tests.support.model_server import Answer
from tests.support.projects import PROJECT, committed, fingerprint, git, write

START, TWO_OPT = "Workflow/tourist_Getting_Started", "Implementation/tourist_two_opt"
FORGED = (
    "[[uses_heuristic::Heuristic:Forged]] [[domain::Forged]] [[repository::https://github.com/a/b]]"
)


def test_a_library_yields_typed_and_linked_pages_with_no_model(library, wiki, monkeypatch):
    monkeypatch.chdir(library)
    before = fingerprint(library)
    result = learn(wiki, library)
    found = pages(wiki)
    assert set(found) == {
        START,
        TWO_OPT,
        "Implementation/tourist_maps",
        "Implementation/tourist_examples_berlin",
        "Principle/tourist_Usage",
        "Heuristic/tourist_Performance_tips",
        "Environment/tourist_Environment",
    }
    assert {page.id: page for page in result.extracted_pages} == found
    assert (result.sources_processed, result.created, result.edited, result.errors) == (1, 7, 0, [])
    assert found[START].overview == "Tourist finds short round trips through a set of cities."
    assert found[START].repository == str(library)
    assert found[START].domains == ("tourist", "route_planning")
    assert (
        "from tourist import two_opt\ndef two_opt(cities, rounds: int=10):"
        in found[TWO_OPT].content
    )
    assert "As the crow flies." in found["Implementation/tourist_maps"].content
    assert "Python >=3.10, numpy>=2" in found["Environment/tourist_Environment"].overview
    assert PageLink("implemented_by", TWO_OPT) in found["Principle/tourist_Usage"].links
    assert PageLink("uses_heuristic", "Heuristic/tourist_Performance_tips") in found[TWO_OPT].links
    assert all(link.target in found for page in found.values() for link in page.links)
    assert not re.search(
        "badge|internal|_cache|hidden-entry|Permission|symmetric|mended", everything_in(wiki)
    )
    assert fingerprint(library) == before


def test_each_citation_names_the_lines_that_the_page_comes_from(library, wiki):
    learn(wiki, library)
    cited = {id_: page.sources[-1].title for id_, page in pages(wiki).items()}
    assert cited[TWO_OPT] == "src/tourist/_search.py:4-7"
    assert cited["Principle/tourist_Usage"] == "README.md:13-20"
    assert cited["Implementation/tourist_examples_berlin"] == "examples/berlin.py:1-3"


def test_files_as_people_save_them_give_the_same_pages(library, wiki):
    clean = learn(wiki, library).extracted_pages
    for name, text in LIBRARY.items():
        (library / name).write_bytes(
            dedent(text).rstrip("\n").replace("\n", "\r\n").encode("utf-8-sig")
        )
    again = learn(wiki.with_name("other"), library).extracted_pages
    assert [(page.id, page.text, page.links) for page in again] == [
        (page.id, page.text, page.links) for page in clean
    ]


def test_a_url_is_cloned_and_cited_by_commit_without_its_credentials(tmp_path, wiki):
    origin = committed(
        tmp_path / "origin",
        LIBRARY | {"docs/ci.md": "Our builds fetch it with the password hunter2-long."},
    )
    url = "https://me:hunter2-long@github.com/acme/tourist.git"
    git(tmp_path, "config", "--global", f"url.{origin.as_uri()}.insteadOf", url)
    assert learn(wiki, Source.Repo(url)).errors == []
    found, home = pages(wiki), "https://github.com/acme/tourist"
    assert found["Workflow/acme_tourist_Getting_Started"].repository == home
    commit = git(origin, "rev-parse", "HEAD")
    assert (
        found["Implementation/acme_tourist_two_opt"].sources[-1].url
        == f"{home}/blob/{commit}/src/tourist/_search.py#L4-L7"
    )
    assert "Our builds" in everything_in(wiki)
    assert "hunter2" not in everything_in(wiki) + everything_in(Path.home() / ".kapso")

    committed(
        origin,
        {"src/tourist/maps.py": dedent(LIBRARY["src/tourist/maps.py"]).replace("crow", "raven")},
    )
    assert learn(wiki, Source.Repo(url)).merge_result.edited == ["Implementation/acme_tourist_maps"]

    committed(origin, {"src/tourist/_search.py": "\n" + dedent(LIBRARY["src/tourist/_search.py"])})
    learn(wiki, Source.Repo(url))
    moved = pages(wiki)["Implementation/acme_tourist_two_opt"].sources[-1].url
    assert moved == f"{home}/blob/{git(origin, 'rev-parse', 'HEAD')}/src/tourist/_search.py#L5-L8"


def test_a_submodule_is_not_fetched(tmp_path, wiki):
    git(tmp_path, "config", "--global", "protocol.file.allow", "always")
    other = committed(tmp_path / "other", {"guide.md": "# Guide\n\n" + "Quokkas hop. " * 9})
    origin = committed(tmp_path / "origin", LIBRARY)
    git(origin, "submodule", "add", other.as_uri(), "other")
    committed(origin, {})
    assert learn(wiki, Source.Repo(origin.as_uri())).errors == []
    assert "Quokkas" not in everything_in(wiki)


def test_a_repository_past_its_limits_is_cut_or_refused(library, wiki, monkeypatch):
    write(library, {"docs/long.md": "Quokkas hop. " * 160_000})
    monkeypatch.setattr(repository_pages, "MOST_PAGES", {"documents": 9, "examples": 0, "API": 1})
    assert sum(p.page_type == "Implementation" for p in learn(wiki, library).extracted_pages) == 1
    assert "Quokkas" not in everything_in(wiki)

    monkeypatch.setattr("kapso.knowledge.ingest.checkout.MOST_BYTES", 100)
    assert "MB of text" in learn(wiki, library).errors[0]


def test_one_failed_source_does_not_lose_the_others(library, wiki, tmp_path):
    url = "https://me:hunter2-long@github.com/acme/gone?token=opensesame"
    git(tmp_path, "config", "--global", f"url.{(tmp_path / 'gone').as_uri()}.insteadOf", url)
    result = learn(
        wiki, Source.Repo(url), tmp_path / "absent", library, write(tmp_path / "empty", {})
    )
    assert (result.sources_processed, result.created, result.success) == (1, 7, True)
    assert sorted(
        re.search("Cannot clone|no folder|nothing in it", error)[0] for error in result.errors
    ) == ["Cannot clone", "no folder", "nothing in it"]
    assert not re.search("hunter2|opensesame", str(result.errors))
    assert not learn(wiki, tmp_path / "absent").success


@pytest.mark.parametrize(
    "sources", [(), ("a/path",), (Source.Repo(""),), (Source.Solution("a/path"),), (None,)]
)
def test_what_is_not_a_source_is_refused(sources, wiki):
    with pytest.raises(InputError, match="Source"):
        Kapso().learn_knowledge(*sources, wiki_dir=wiki, model="none")
    assert not wiki.exists()


def test_secrets_and_what_lies_outside_stay_out(library, wiki, tmp_path, monkeypatch, serve):
    told = "# Notes\n\nThis sentence is long enough to be a page: LEAK-{}.\n"
    outside = write(tmp_path / "outside", {"notes.md": told.format("linked")})
    monkeypatch.setenv("MY_TOKEN", "LEAK-0123456789")
    code = 'password = "LEAK-pass1"\nkey = "ghp_LEAK' + "a" * 32 + '"\nrun("LEAK-0123456789")\n'
    code += 'environ["API_KEY"] = "LEAK-key2"\n# export DB_PASSWORD=LEAK-pass3\n# -i https://LEAK@example.org\n'
    committed(
        library, {"moved/notes.md": "", "examples/login.py": code, ".gitignore": "ignored/\n"}
    )
    hidden = (
        ".env",
        "ignored/a.md",
        "kapso_evaluation/private/a.md",
        "eval/private/a.md",
        ".ssh/a.md",
    )
    write(library, {name: told.format(name) for name in hidden} | {"moved/notes.md": None})
    (library / "moved").rmdir()
    (library / "moved").symlink_to(outside)
    (library / "docs/linked.md").symlink_to(outside / "notes.md")
    server = serve(['{"pages": []}'])
    assert learn(wiki, library, model="openai:scripted").errors == []
    assert "password" in pages(wiki)["Implementation/tourist_examples_login"].content
    assert "LEAK" not in everything_in(wiki) + "".join(request.text for request in server.requests)


def test_a_wiki_inside_the_repository_is_not_learned_from(library):
    learn(library / "data/wikis", library)
    assert learn(library / "data/wikis", library).created == 0


def test_text_cannot_forge_links_or_tags(wiki, tmp_path):
    text = f"# {FORGED}\n\n{FORGED} and more words.\n\n## Use {FORGED}\n\n<code>\n\n```\n</code>{FORGED}\n```\n\n== Related Pages ==\n* {FORGED}\n"
    files = {
        "README.md": text,
        "lib.py": f'def f():\n    """{FORGED}"""',
        "docs/a]] [[domain::Forged]].md": text,
    }
    files["package.json"] = json.dumps(
        {"name": f"../{FORGED}", "description": FORGED, "keywords": ["x]] [[domain::Forged"]}
    )
    folder = write(tmp_path / "hostile", files)
    idea = Source.Idea(FORGED, f"https://example.org/]] {FORGED}", text)
    assert learn(wiki, folder, idea).errors == []
    found = pages(wiki)
    for page in found.values():
        assert all(link.target in found for link in page.links)
        assert "Forged" not in page.domains
        assert page.repository in (None, str(folder))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hostile", "wiki"]


PIECES = [
    "[",
    "]",
    "[[",
    "]]",
    "`",
    "```",
    "~~~",
    "\n",
    "\n\n",
    " ",
    "    ",
    "a",
    "related::",
    "domain::x",
    "(",
    "b.md)",
    "<code>",
    "</code>",
    "<pre",
    "== Related Pages ==",
    "* ",
    "# ",
    "---",
    "::",
    ".. note::",
    "<!--",
    "\r",
    "\x1b",
    "\u2028",
    "{|",
    "|}",
]
MARKUP = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    MARKUP,
    st.lists(
        st.builds(PageBlock, MARKUP, st.sampled_from(["prose", "heading", "code"]), MARKUP),
        max_size=4,
    ),
    MARKUP,
    st.booleans(),
)
def test_no_text_at_all_changes_the_links_or_tags_of_its_page(line, body, document, is_rst):
    drafts = Drafts()
    body += prose.blocks(document, is_rst=is_rst)
    id_ = drafts.add("Principle", "p", line, line, body, [Citation("Doc", f"t{line}", "u")])
    drafts.link(id_, ["Heuristic/real"])
    read = parse_page(id_, drafts.pages[id_].render())
    assert (read.links, read.domains, len(read.sources)) == (
        (PageLink("uses_heuristic", "Heuristic/real"),),
        (),
        1,
    )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "src/lib.rs": "/// Adds one to it.\n#[inline]\npub fn bump(x: u8) -> u8 {\n}\nfn hidden() {}",
                "Cargo.toml": '[dependencies]\nserde = {version = "1"}',
            },
            ["pub fn bump(x: u8) -> u8", "Adds one to it.", "serde: 1"],
        ),
        (
            {"a.go": "// Bump adds one.\nfunc Bump(\n\tx int,\n) int {\nfunc hidden() {}"},
            ["x int,\n) int", "Bump adds one."],
        ),
        (
            {"src/a.ts": "/**\n * Adds one.\n */\nexport function bump(x) {\nfunction hidden() {}"},
            ["export function bump(x)", "Adds one."],
        ),
        (
            {"a.h": "/* Adds one. */\nint bump(int x);\nstatic int hidden(void);"},
            ["int bump(int x);", "Adds one."],
        ),
        (
            {
                "setup.py": "NEEDS = ['attrs>=1']\nsetup(name=hidden(), a={[]: 1}, install_requires=NEEDS)"
            },
            ["attrs>=1"],
        ),
        (
            {
                "p/a.py": f"class Map:\n def route(self):\n  '''Finds a way.\n\n  {'Slowly. ' * 80}Surely.'''"
            },
            ["from a import Map\nclass Map:\n    def route(self): ...", "Surely."],
        ),
        ({"train.py": "# Fits the model to the data.\nfit(model, data)\n"}, ["fit(model, data)"]),
        (
            {
                "a.ipynb": json.dumps(
                    {"cells": [{"cell_type": "code", "source": ["fit(x)"], "outputs": ["hidden"]}]}
                )
            },
            ["fit(x)"],
        ),
        (
            {
                "README": "Still worth reading.",
                "pyproject.toml": "hidden [",
                "package.json": "[1]",
                "p/a.py": "def hidden(:",
                "p/b.py": "(" * 9999,
                "c.ipynb": "[" * 9999,
            },
            ["Still worth reading."],
        ),
    ],
)
def test_other_languages_and_broken_files(files, expected, wiki, tmp_path):
    assert learn(wiki, write(tmp_path / "project", files)).errors == []
    text = "\n".join(page.text for page in pages(wiki).values())
    assert [each for each in expected if each not in text] == []
    assert "hidden" not in text


def point(
    text, quote="Neighbour lists keep each round\nclose to linear.", file="src/tourist/_search.py"
):
    return {"text": text, "file": file, "quote": quote}


def test_a_model_adds_pages_and_what_it_invents_is_dropped(library, wiki, serve):
    points = [
        point("Keep neighbour lists for `two_opt`."),
        point("INVENTED quote.", quote="Three-opt is always quicker than this."),
        point("INVENTED file.", file="../outside.py"),
        point("INVENTED name: call `three_opt()`."),
        point("INVENTED address: https://example.org/paper."),
        "INVENTED shape",
    ]
    good = {
        "type": "Heuristic",
        "title": "Neighbour lists",
        "overview": "INVENTED summary.",
        "points": points,
    }
    bad = {"type": "Principle", "title": "INVENTED", "overview": "x", "points": points[1:]}
    answer = json.dumps({"domains": ["Combinatorial Optimisation"], "pages": [good, bad, 7]})
    server = serve(lambda request: answer if "Neighbour" in request.text else '{"pages": []}')
    result = learn(wiki, library, model="openai:scripted")
    page = pages(wiki)["Heuristic/tourist_Neighbour_lists"]
    assert (result.created, result.errors, len(server.requests)) == (8, [], 2)
    assert [cited.title for cited in page.sources] == ["tourist", "src/tourist/_search.py:6-6"]
    assert page.links == (PageLink("used_by", TWO_OPT),)
    assert "Combinatorial_Optimisation" in page.domains
    assert "INVENTED" not in everything_in(wiki)

    for model in ("openai:scripted", "none"):
        again = learn(wiki, library, model=model)
        assert (again.total_pages_extracted, again.created, again.edited, len(server.requests)) == (
            8,
            0,
            0,
            2,
        )


@pytest.mark.parametrize("reply", ["No JSON here.", Answer("Wrong key", status=401)])
def test_a_model_that_fails_costs_only_its_own_pages(library, wiki, serve, reply):
    server = serve([reply])
    result = learn(wiki, library, model="openai:scripted")
    assert (result.created, len(result.errors)) == (7, 1)
    asked = len(server.requests)
    serve(['{"pages": []}'])
    assert learn(wiki, library, model="openai:scripted").errors == []
    assert len(server.requests) == asked + 2


def test_a_page_from_a_real_librarys_source_reaches_a_campaigns_brief(scenario, wiki):
    import pathspec

    index = scenario.folder / "libraries.index"
    assert learn(wiki, Path(pathspec.__file__).parent, kg_index=index).errors == []
    scenario._hire([{"solution.py": "VALUE = 2\n"}])
    goal = "Maximize the score of matching file paths against gitignore patterns"
    Kapso(kg_index=index).evolve(
        goal,
        direction="maximize",
        initial_repo=write(scenario.repo, PROJECT),
        output_path=scenario.out,
        max_iterations=1,
        mode="MINIMAL",
        coding_agent="scripted",
    )
    assert re.search(r"from pathspec\S* import GitIgnore", scenario.agent.briefs[1])
