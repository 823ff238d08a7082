"""What every store does.

Neo4j with Weaviate takes part when KAPSO_TEST_NEO4J_URL, KAPSO_TEST_NEO4J_PASSWORD and
KAPSO_TEST_WEAVIATE_URL are set. The tests leave their indexes behind on those servers.
"""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from secrets import token_hex

import numpy as np
import pytest

from kapso import InputError, Kapso, KapsoError, Source
from kapso.config import load_config
from kapso.knowledge.pages import Citation, PageLink, WikiPage
from kapso.knowledge.stores.base import IndexEntry, IndexInfo, PageVersion, StoreFactory, label
from kapso.knowledge.stores.embedded import EmbeddedStore
from tests.support.postgres import Postgres, missing_postgres
from tests.support.projects import write

INFO = IndexInfo(search_type="kg_graph_search", embedding_model="toy", dimensions=3)
SERVERS = [pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "neo4j_weaviate")]
NEO4J = {
    key: os.environ.get(f"KAPSO_TEST_{key.upper()}")
    for key in ("neo4j_url", "neo4j_password", "weaviate_url", "weaviate_api_key")
}
AWKWARD = [
    "x'); DROP TABLE pages; --",
    'a" OR *:* }) DETACH DELETE p //',
    "%s %(x)s {s} $id \\",
    "NEAR(a b) AND ^",
]


def unit(*numbers):
    return np.array(numbers, np.float32) / np.float32(np.linalg.norm(numbers))


def entry(id_, text="", vector=(1, 0, 0), **fields):
    page = WikiPage(id_, id_.partition("/")[0], fields.pop("title", "Page"), "", text, **fields)
    return IndexEntry(
        page, f"print of {text[:20]!r}", "here", None if vector is None else unit(*vector)
    )


CACHE = entry(
    "Principle/cache",
    "Caching results avoids repeated queries.",
    (1, 0, 0),
    domains=("Data_Bases",),
    links=(
        PageLink("implemented_by", "Implementation/lru"),
        PageLink("related", "Principle/absent"),
    ),
)
LRU = entry(
    "Implementation/lru",
    "An eviction queue for results, in parseRow.",
    (1, 1, 0),
    domains=("Memory",),
)
SORT = entry(
    "Principle/sort",
    "Sorting results before a merge join at the café.",
    (0, 0, 1),
    domains=("Memory", "Data_Bases"),
    links=(PageLink("uses", "Implementation/lru"),),
)


@pytest.fixture(scope="module")
def postgres():
    if reason := missing_postgres():
        pytest.skip(reason)
    with Postgres() as server:
        yield server


@pytest.fixture(params=["embedded", *SERVERS])
def settings(request):
    if request.param == "postgres":
        return {"store": "postgres", "postgres_url": request.getfixturevalue("postgres").url}
    if request.param == "neo4j_weaviate":
        if not (NEO4J["neo4j_url"] and NEO4J["weaviate_url"]):
            pytest.skip("needs KAPSO_TEST_NEO4J_URL and KAPSO_TEST_WEAVIATE_URL")
        return {"store": "neo4j_weaviate"} | {key: value for key, value in NEO4J.items() if value}
    return {"store": "embedded"}


@pytest.fixture
def connect(settings, tmp_path):
    """Opens the test's index, or with a digit, another."""
    prefix, typed = f"kapso_{token_hex(8)[:15]}", load_config({"knowledge": settings}).knowledge
    with ExitStack() as opened:

        def open_(digit=0):
            if typed.store == "embedded":
                return opened.enter_context(closing(EmbeddedStore(tmp_path / f"{digit}.index")))
            return opened.enter_context(
                closing(StoreFactory.create(typed.store, typed, f"{prefix}{digit}"))
            )

        yield open_


@pytest.fixture
def store(connect):
    store = connect()
    store.write(INFO, iter([CACHE, LRU, SORT]), (), clear=True)
    return store


def ids(matches):
    return [id_ for id_, _ in matches]


def contents(store):
    everything = list(store.versions())
    vectors = {id_: vector.tolist() for id_, vector in store.vectors(everything).items()}
    found = store.match_text("results", 9), store.match_vector(unit(3, 2, 1), 9)
    return store.info(), store.versions(), store.pages(everything), vectors, found


def test_before_the_first_write_it_is_empty(connect):
    assert contents(connect()) == (None, {}, {}, {}, ([], []))
    assert connect().linking_to("Principle/cache", 5) == []


def test_what_is_written_comes_back_over_another_connection(store, connect):
    cited = entry(
        "Workflow/é 漢/x",
        "a\0b\r\n𝛑",
        sources=(Citation("Doc", "t", "u"),),
        repository="r",
        last_updated="then",
    )
    store.write(INFO, [cited], (), clear=False)
    other = connect()
    assert other.info() == INFO
    assert other.pages([CACHE.page.id, cited.page.id, "absent"]) == {
        e.page.id: e.page for e in (CACHE, cited)
    }
    assert other.versions()[CACHE.page.id] == PageVersion(
        CACHE.fingerprint, "here", CACHE.page.links
    )
    assert len(other.versions()) == 4
    (vector,) = other.vectors({LRU.page.id, "absent"}).values()
    assert vector.dtype == np.float32
    assert vector == pytest.approx(LRU.vector, abs=1e-3)
    assert other.pages([]) == other.vectors([]) == {}


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("cached QUERY", CACHE),
        ("parse row", LRU),
        ("parserow", LRU),
        ("zebra sorted", SORT),
        ("CAFÉ", SORT),
    ],
)
def test_text_matches_any_word_by_its_stem(store, query, found):
    ((id_, score),) = store.match_text(query, 5)
    assert (id_, score > 0) == (found.page.id, True)


def test_rare_words_and_titles_count_for_more(connect):
    filler = [entry(f"Note/{n}", "common common common words") for n in range(20)]
    special = [
        entry("Note/rare", "scarce words here"),
        entry("Note/titled", "page words here", title="Scarce"),
    ]
    (store := connect()).write(INFO, [*filler, *special], (), clear=True)
    assert ids(store.match_text("common scarce", 2)) == ["Note/titled", "Note/rare"]


def test_vectors_match_by_cosine(store):
    matches = store.match_vector(unit(1, 0, 0), 2)
    assert ids(matches) == [CACHE.page.id, LRU.page.id]
    assert [score for _, score in matches] == pytest.approx([1, 0.5**0.5], abs=1e-3)


@pytest.mark.parametrize(
    ("filters", "passing"),
    [
        ([[label("type", "Principle")]], [CACHE, SORT]),
        ([[label("domain", "memory"), label("domain", "data-bases")]], [CACHE, LRU, SORT]),
        ([[label("type", "Principle")], [label("domain", "Memory")]], [SORT]),
        ([[label("domain", "Data")]], []),
    ],
)
def test_a_page_needs_a_label_of_every_group(store, filters, passing):
    expected = {each.page.id for each in passing}
    assert set(ids(store.match_text("results", 9, filters))) == expected
    assert set(ids(store.match_vector(unit(1, 1, 1), 9, filters))) == expected


def test_a_filter_finds_the_weakest_match_among_many(connect):
    crowd = (entry(f"Note/{n}", "needle needle", (1, 1, n / 3000)) for n in range(1200))
    weak = entry("Heuristic/weak", "needle " + "hay " * 50, (-1, -1, -1))
    (store := connect()).write(INFO, [*crowd, weak], (), clear=True)
    wanted = [[label("type", "Heuristic")]]
    assert ids(store.match_text("needle", 3, wanted)) == ["Heuristic/weak"]
    assert ids(store.match_vector(unit(1, 1, 0), 3, wanted)) == ["Heuristic/weak"]
    assert (
        len(store.match_text("needle", 1100))
        == len(store.match_vector(unit(1, 1, 0), 1100))
        == 1100
    )


def test_links_are_followed_backwards_and_may_dangle(store):
    assert store.linking_to(LRU.page.id, 5) == [
        (CACHE.page.id, "implemented_by"),
        (SORT.page.id, "uses"),
    ]
    assert store.linking_to(LRU.page.id, 1) == [(CACHE.page.id, "implemented_by")]
    assert store.linking_to("Principle/absent", 5) == [(CACHE.page.id, "related")]
    assert store.pages(["Principle/absent"]) == {}


def test_replacing_and_removing_leave_no_trace(store, connect):
    reader = connect()
    contents(reader)
    changed = entry(CACHE.page.id, "Memoising results.", (0, 1, 0))
    store.write(
        INFO, [entry(CACHE.page.id, "A draft."), changed], [SORT.page.id, "absent"], clear=False
    )
    assert reader.pages(list(reader.versions())) == {
        LRU.page.id: LRU.page,
        CACHE.page.id: changed.page,
    }
    assert reader.match_text("caching sorting draft", 5) == reader.linking_to(LRU.page.id, 5) == []
    assert ids(reader.match_text("memoising", 5)) == [CACHE.page.id]
    assert ids(reader.match_vector(unit(0, 1, 0), 5)) == [CACHE.page.id, LRU.page.id]
    assert reader.match_text("results", 5, [[label("domain", "Data_Bases")]]) == []


def test_links_to_a_page_outlive_its_replacement(store):
    store.write(INFO, [LRU], (), clear=False)
    assert ids(store.linking_to(LRU.page.id, 5)) == [CACHE.page.id, SORT.page.id]


@pytest.mark.parametrize("clear", [False, True])
def test_a_failed_write_changes_nothing(store, connect, clear):
    def entries():
        yield from (entry(f"Note/{n}", "results") for n in range(600))
        raise ZeroDivisionError

    before = contents(store)
    with pytest.raises(ZeroDivisionError):
        store.write(
            INFO.model_copy(update={"search_type": "other"}), entries(), [LRU.page.id], clear=clear
        )
    assert contents(store) == contents(connect()) == before


def test_clearing_empties_only_this_index_and_may_change_its_vectors(store, connect):
    (other := connect(1)).write(INFO, [LRU], (), clear=True)
    before, wider = contents(other), INFO.model_copy(update={"dimensions": 4})
    store.write(wider, [entry("Note/new", "results", (1, 2, 3, 4))], (), clear=True)
    assert (store.info(), list(store.versions())) == (wider, ["Note/new"])
    assert (
        ids(store.match_vector(unit(1, 1, 1, 1), 5))
        == ids(store.match_text("results", 5))
        == ["Note/new"]
    )
    assert contents(other) == before


def test_vectors_of_another_model_are_refused_without_clearing(store):
    before = contents(store)
    with pytest.raises(InputError, match="another model"):
        store.write(INFO.model_copy(update={"embedding_model": "other"}), [LRU], (), clear=False)
    assert contents(store) == before


def test_the_nearest_vectors_are_all_found(connect):
    vectors = np.random.default_rng(0).standard_normal((3000, 16))
    info = INFO.model_copy(update={"dimensions": 16})
    entries = [entry(f"Note/{n}", vector=vector) for n, vector in enumerate(vectors)]
    (store := connect()).write(info, entries, (), clear=True)
    nearest = sorted(entries, key=lambda each: -each.vector @ entries[0].vector)[:10]
    assert set(ids(store.match_vector(entries[0].vector, 10))) == {e.page.id for e in nearest}


def test_an_index_may_have_no_vectors(connect):
    info = IndexInfo(search_type="kg_graph_search", embedding_model=None, dimensions=None)
    (store := connect()).write(info, [replace(CACHE, vector=None)], (), clear=False)
    assert store.vectors([CACHE.page.id]) == {}
    assert ids(store.match_text("caching", 5)) == [CACHE.page.id]


@pytest.mark.parametrize("text", AWKWARD)
def test_text_is_never_read_as_a_query_language(store, text):
    odd = entry(f"Note/{text}", f"quokka {text}", domains=(text,), links=(PageLink(text, text),))
    store.write(INFO, [odd], [text], clear=False)
    assert store.pages([odd.page.id, text]) == {odd.page.id: odd.page}
    assert store.linking_to(text, 5) == [(odd.page.id, text)]
    assert ids(store.match_text(f"{text} quokka", 5, [[label("domain", text)]])) == [odd.page.id]
    assert len(store.versions()) == 4
    assert store.match_text("'\"*", 5) == []


def test_the_end_of_a_very_long_page_is_found(store):
    text = " ".join(f"w{n}" for n in range(120_000)) + f" {'z' * 5000} quokka"
    store.write(INFO, [entry("Note/long", text)], (), clear=False)
    assert ids(store.match_text("quokka", 5)) == ["Note/long"]


def test_writers_on_other_threads_and_connections_lose_nothing(store, connect):
    def add(pair):
        number, writer = pair
        writer.write(INFO, [entry(f"Note/{number}", "quokka"), LRU], (), clear=False)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, enumerate([store, connect(), connect(), connect()])))
    assert sorted(ids(store.match_text("quokka", 9))) == [f"Note/{n}" for n in range(4)]
    assert ids(store.match_text("eviction", 9)) == [LRU.page.id]


def test_indexing_learning_and_searching_work_on_it(settings, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(str({"knowledge": settings}))
    wiki = write(
        tmp_path / "wiki", {"principles/Cache.md": "# Caching\n\nKeep the results of slow queries."}
    )
    index = Kapso(config).index_kg(wiki, save_to=tmp_path / "team.index", quiet=True)
    kapso = Kapso(config, kg_index=index)
    idea = Source.Idea("routes", "https://example.org/opt", "Reverse a segment to shorten a tour.")
    assert kapso.learn_knowledge(idea, wiki_dir=wiki, model="none", quiet=True).created == 1
    assert kapso.search_knowledge("shorter tours", 1)[0].id == "Principle/routes"
    assert kapso.search_knowledge("slow query", 1)[0].id == "Principle/Cache"
    kapso.close()


def server_store(name, **settings):
    typed = load_config({"knowledge": settings}).knowledge
    return closing(StoreFactory.create(name, typed, f"kapso_{token_hex(8)}"))


@pytest.mark.slow
def test_postgres_is_reconnected_after_a_restart(postgres):
    with server_store("postgres", postgres_url=postgres.url) as store:
        store.write(INFO, [LRU], (), clear=True)
        postgres.control("restart")
        assert store.info() == INFO


@pytest.mark.slow
def test_postgres_refuses_a_newer_index(postgres, monkeypatch):
    with server_store("postgres", postgres_url=postgres.url) as store:
        with monkeypatch.context() as later:
            later.setattr("kapso.knowledge.stores.postgres.VERSION", 99)
            store.write(INFO, [LRU], (), clear=True)
        for call in (store.info, lambda: store.write(INFO, [], (), clear=True)):
            with pytest.raises(InputError, match="newer Kapso"):
                call()


@pytest.mark.parametrize(
    ("name", "settings", "told"),
    [
        ("postgres", {}, "KAPSO_POSTGRES_URL, which is not set"),
        (
            "postgres",
            {"postgres_url": "postgresql://u:hunter22@/db?host=FOLDER"},
            "Check knowledge.postgres_url",
        ),
        (
            "postgres",
            {"postgres_url": "postgresql://u:hunter22%zz@/db?host=FOLDER"},
            "not an address",
        ),
        ("postgres", {"postgres_url": "hunter22"}, "not an address"),
        ("neo4j_weaviate", {}, "NEO4J_PASSWORD, which is not set"),
        (
            "neo4j_weaviate",
            {"neo4j_password": "p", "neo4j_url": "bolt://u:hunter22@127.0.0.1:PORT"},
            "neo4j_password",
        ),
        (
            "neo4j_weaviate",
            {"neo4j_password": "hunter22", "neo4j_url": "bolt://127.0.0.1:PORT"},
            "Check knowledge.neo4j_url",
        ),
    ],
)
def test_a_server_out_of_reach_is_one_error_without_the_password(name, settings, told, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # ours, and not listening
        port = str(silent.getsockname()[1])
        given = {
            k: v.replace("FOLDER", str(tmp_path)).replace("PORT", port) for k, v in settings.items()
        }
        with pytest.raises(KapsoError, match=told) as caught, server_store(name, **given) as store:
            store.info()
    assert "hunter22" not in str(caught.value)
