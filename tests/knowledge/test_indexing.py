import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from kapso import InputError, Kapso
from kapso.knowledge.indexing import upsert_pages
from kapso.knowledge.knowledge_base import KnowledgeBase
from kapso.knowledge.pages import PageLink, parse_page
from kapso.knowledge.stores import embedded
from kapso.models import embeddings
from kapso.operation import operate
from tests.support.projects import start_kapso, wait_until, write
from tests.support.wikis import TEXT_ALONE, WIKI, graph, ids, index, page, settings

WHEEL = page("Heuristic", "Wheel", "Skip the multiples of small primes.")
BREAD = "kitchen/bread.md"


def counts(report):
    return report.pages, report.added, report.updated, report.removed, report.embedded


def found(folder, query, **options):
    with KnowledgeBase(folder / "kg.index", settings()) as knowledge:
        return ids(knowledge.search(query, **options))


def test_an_index_is_one_file_that_works_without_its_pages(tmp_path):
    report = index(tmp_path, WIKI)

    assert (counts(report), report.links) == ((5, 5, 0, 0, 5), 2)
    assert report.dangling == (("Principle/Sieve", "uses_heuristic", "Heuristic/Wheel"),)
    assert sorted(os.listdir(tmp_path)) == ["kg.index", "wiki"]
    assert os.fsencode(tmp_path) not in (tmp_path / "kg.index").read_bytes()
    (tmp_path / "kg.index").rename(write(tmp_path / "else?where #1", {}) / "kg.index")
    write(tmp_path / "wiki", dict.fromkeys(WIKI))
    assert found(tmp_path / "else?where #1", "baking", top_k=1) == ["Note/kitchen/bread"]


def test_indexing_again_embeds_only_what_changed(tmp_path):
    index(tmp_path, WIKI)
    before = (tmp_path / "kg.index").read_bytes()

    assert counts(index(tmp_path)) == (5, 0, 0, 0, 0)
    assert (tmp_path / "kg.index").read_bytes() == before
    changes = {
        BREAD: "Now about bicycles.",
        "heuristics/Wheel.md": WHEEL,
        "heuristics/Checkpointing.md": None,
    }
    report = index(tmp_path, changes)

    assert (counts(report), report.dangling) == ((5, 1, 1, 1, 2), ())
    assert found(tmp_path, "cycling", top_k=1) == ["Note/kitchen/bread"]
    assert "Heuristic/Checkpointing" not in found(tmp_path, "GPU memory")


def test_links_follow_pages_that_come_and_move(tmp_path):
    def target():
        with KnowledgeBase(tmp_path / "kg.index", settings()) as knowledge:
            return knowledge.page("Note/a").links

    assert len(index(tmp_path, {"a.md": "See [[B]]."}).dangling) == 1
    assert index(tmp_path, {"x/b.md": "B"}).embedded == 1
    assert target() == (PageLink("related", "Note/x/b"),)
    assert index(tmp_path, {"x/b.md": None, "y/b.md": "B"}).dangling == ()
    assert target() == (PageLink("related", "Note/y/b"),)


def test_a_moved_folder_is_still_the_same_source(tmp_path):
    index(tmp_path, WIKI)
    moved = write((tmp_path / "wiki").rename(tmp_path / "moved"), {BREAD: None})

    assert counts(index(tmp_path, wiki_dir=moved)) == (4, 0, 0, 1, 0)


def test_sources_add_up_until_force_clears_this_index_alone(tmp_path):
    index(tmp_path, WIKI)
    index(tmp_path, save_to=tmp_path / "other.index")
    (tmp_path / "kg.index").chmod(0o600)
    nodes = {"0": {"name": "Kites", "type": "concept", "content": "Kites fly \ud800\0."}, "1": {}}
    edges = [{"source": 0, "target": 1}, {"source": "0", "target": "x", "relationship": "needs"}, {"source": "y", "target": "1"}]  # fmt: skip
    data = graph(tmp_path / "graph.json", nodes, edges)

    report = index(tmp_path, data_path=data)
    assert (counts(report), report.links, len(report.dangling)) == ((7, 2, 0, 0, 2), 3, 3)
    assert counts(index(tmp_path)) == (7, 0, 0, 0, 0)
    assert counts(index(tmp_path, data_path=data, force=True)) == (2, 2, 0, 0, 2)

    assert found(tmp_path, "sieve", page_types="Concept") == ["0"]
    assert (tmp_path / "kg.index").stat().st_mode & 0o777 == 0o600
    assert index(tmp_path, save_to=tmp_path / "other.index").added == 0


def test_upserted_pages_join_the_others_and_are_not_embedded_twice(tmp_path):
    index(tmp_path, WIKI)
    wheel = parse_page("Heuristic/Wheel", WHEEL)
    wiki = write(tmp_path / "wiki", {wheel.path: wheel.render()})
    work = partial(upsert_pages, index=tmp_path / "kg.index", pages=[wheel], wiki_dir=wiki)

    report = operate("learn_knowledge", "", settings(TEXT_ALONE), work, quiet=True)

    assert (counts(report), report.dangling) == ((6, 1, 0, 0, 1), ())
    assert counts(index(tmp_path)) == (6, 0, 0, 0, 0)


def test_an_unreadable_file_is_reported_and_keeps_its_page(tmp_path, capsys):
    index(tmp_path, WIKI, TEXT_ALONE)
    (tmp_path / "wiki" / BREAD).write_bytes("café".encode("latin-1"))

    report = index(tmp_path, None, TEXT_ALONE, quiet=False)

    assert (report.pages, len(report.skipped)) == (5, 1)
    assert "UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize("force", [False, True])
def test_a_failure_leaves_the_old_index_whole(tmp_path, monkeypatch, force):
    def disk_full(db, entry):
        raise sqlite3.OperationalError("database or disk is full")

    index(tmp_path, WIKI, TEXT_ALONE)
    with monkeypatch.context() as patch:
        patch.setattr(embedded, "_insert", disk_full)
        with pytest.raises(InputError, match="disk is full"):
            index(tmp_path, {BREAD: None, "new.md": "New"}, TEXT_ALONE, force=force)

    assert found(tmp_path, "dough new") == ["Note/kitchen/bread"]
    assert sorted(os.listdir(tmp_path)) == ["kg.index", "wiki"]


KILLED = """
import os, pathlib, sys
from kapso.knowledge.stores import embedded
from tests.support.wikis import TEXT_ALONE, index

def die(db, entry, insert=embedded._insert):
    db.execute("PRAGMA cache_size = 1")  # so that the file itself is half written
    insert(db, entry)
    if entry.page.id == "Note/z":
        os.kill(os.getpid(), 9)

embedded._insert = die
index(pathlib.Path(sys.argv[1]), {"a.md": "new " * 100_000, "z.md": "new"}, TEXT_ALONE)
"""


@pytest.mark.parametrize("then_force", [False, True])
def test_a_kill_in_the_middle_of_a_write_loses_nothing(tmp_path, pytestconfig, then_force):
    index(tmp_path, WIKI, TEXT_ALONE)
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=pytestconfig.rootpath)
    assert killed.returncode == -signal.SIGKILL
    assert (tmp_path / "kg.index-journal").exists()

    if then_force:
        index(tmp_path, {"a.md": None, "z.md": None}, TEXT_ALONE, force=True)

    assert found(tmp_path, "dough new") == ["Note/kitchen/bread"]


def test_without_a_model_it_says_so_and_catches_up_later(tmp_path, capsys):
    report = index(tmp_path, WIKI, {"embedding_model": "./absent"}, quiet=False)

    assert (report.embedding_model, report.embedded) == (None, 0)
    assert capsys.readouterr().err.count("full text alone") == 1
    assert found(tmp_path, "baked loaves") == ["Note/kitchen/bread"]
    assert index(tmp_path).embedded == 5


def test_without_the_extra_an_index_with_embeddings_is_searched_and_not_spoiled(
    tmp_path, monkeypatch, capsys
):
    index(tmp_path, WIKI)
    embeddings.embedder.cache_clear()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)

    kapso = Kapso(kg_index=tmp_path / "kg.index")
    assert (
        ids(kapso.search_knowledge("bake") + kapso.search_knowledge("dough"))
        == ["Note/kitchen/bread"] * 2
    )
    (said,) = capsys.readouterr().err.splitlines()
    assert "full text alone" in said
    assert ".[knowledge]" in said
    with pytest.raises(InputError, match="embedding_model to null"):
        index(tmp_path, {BREAD: "Edited"})
    assert index(tmp_path, None, TEXT_ALONE).updated == 1


@pytest.mark.parametrize("store", ["embedded", "postgres"])
def test_a_file_that_is_not_an_index_is_never_replaced(tmp_path, store):
    write(tmp_path, {"short": "My notes", "long": "My notes\n" * 1000, "json": '{"version": 1}'})
    with closing(sqlite3.connect(tmp_path / "database")) as db:
        db.execute("CREATE TABLE mine (x)")
    for path in (tmp_path / name for name in ("short", "long", "json", "database")):
        before = path.read_bytes()
        with pytest.raises(InputError, match="not a Kapso index"):
            index(tmp_path, WIKI, {"store": store}, save_to=path, force=True)
        with pytest.raises(InputError, match="not a Kapso index"):
            Kapso(kg_index=path).search_knowledge("notes")
        assert path.read_bytes() == before


def test_a_newer_index_is_refused_and_a_damaged_one_can_be_forced(tmp_path):
    path = tmp_path / "kg.index"
    index(tmp_path, WIKI, TEXT_ALONE)
    os.truncate(path, 20_000)
    with pytest.raises(InputError, match="force"):
        found(tmp_path, "dough")
    index(tmp_path, None, TEXT_ALONE, force=True)
    assert found(tmp_path, "dough") == ["Note/kitchen/bread"]

    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="newer Kapso"):
        index(tmp_path, force=True)
    path.write_text(json.dumps({"format": "kapso-index", "version": 2}))
    with pytest.raises(InputError, match="newer Kapso"):
        found(tmp_path, "dough")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"wiki_dir": None}, "either wiki_dir"),
        ({"data_path": "graph.json"}, "either wiki_dir"),
        ({"save_to": None}, "save_to"),
        ({"save_to": "wiki"}, "Is a directory"),
        ({"wiki_dir": "absent"}, "not a folder"),
        ({"wiki_dir": "empty"}, "no pages"),
        ({"search_type": "magic"}, "kg_graph_search"),
    ],
)
def test_wrong_arguments_name_the_cause_and_write_nothing(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(write(tmp_path, {"wiki/a.md": "A", "empty/a.txt": ""}))
    with pytest.raises(InputError, match=cause):
        Kapso().index_kg(**{"wiki_dir": "wiki", "save_to": "kg.index"} | arguments)
    assert sorted(os.listdir()) == ["empty", "wiki"]


def test_it_says_when_an_id_takes_the_page_of_another_source(tmp_path, capsys):
    index(tmp_path, None, TEXT_ALONE, data_path=graph(tmp_path / "a.json", {"0": {"name": "A"}}))
    index(
        tmp_path,
        None,
        TEXT_ALONE,
        data_path=graph(tmp_path / "b.json", {"0": {"name": "B"}}),
        quiet=False,
    )

    assert "another source: 1, such as 0" in capsys.readouterr().err


def test_ctrl_c_while_embedding_leaves_the_old_index(tmp_path):
    path, statuses = tmp_path / "kg.index", Path.home() / ".kapso/status"
    index(tmp_path, WIKI)
    before = path.read_bytes()
    wiki = write(tmp_path / "wiki", {f"{n}.md": "word " * 1000 for n in range(1000)})

    with start_kapso("index_kg", "--wiki-dir", wiki, "-o", path) as process:
        wait_until(
            lambda: any('"embedding"' in file.read_text() for file in statuses.glob("2*.json"))
        )
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]

    assert process.returncode == 130
    assert path.read_bytes() == before


def test_what_a_page_no_longer_says_is_gone_from_the_file(tmp_path):
    index(tmp_path, WIKI | {"a.md": "Key zqxjkvwone " * 3000, "b.md": "Key yqxjkvwtwo"}, TEXT_ALONE)
    assert b"qxjkvw" in (tmp_path / "kg.index").read_bytes()

    index(tmp_path, {"a.md": None, "b.md": "Key removed"}, TEXT_ALONE)

    assert b"qxjkvw" not in (tmp_path / "kg.index").read_bytes()


def test_the_draft_of_a_killed_build_is_cleared_by_the_next(tmp_path, pytestconfig):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=pytestconfig.rootpath)
    assert len(list(tmp_path.glob(".kg.index*"))) == 1

    index(tmp_path, None, TEXT_ALONE)

    assert sorted(os.listdir(tmp_path)) == ["kg.index", "wiki"]


def test_two_sources_that_start_one_index_at_once_both_get_in(tmp_path, monkeypatch):
    def after_a_rival(*arguments, write=embedded.EmbeddedStore.write, **options):
        monkeypatch.setattr(embedded.EmbeddedStore, "write", write)
        index(tmp_path, None, TEXT_ALONE, data_path=graph(tmp_path / "g.json", {"kite": {}}))
        write(*arguments, **options)

    monkeypatch.setattr(embedded.EmbeddedStore, "write", after_a_rival)
    index(tmp_path, WIKI, TEXT_ALONE)

    assert sorted(found(tmp_path, "kite dough")) == ["Note/kitchen/bread", "kite"]


def test_a_source_past_a_limit_is_refused(tmp_path, monkeypatch):
    report = index(tmp_path, WIKI | {"long.md": "x" * 1_000_001}, TEXT_ALONE)
    assert (report.pages, len(report.skipped)) == (5, 1)

    monkeypatch.setattr("kapso.knowledge.corpus.MOST_PAGES", 4)
    with pytest.raises(InputError, match="over 4 pages"):
        index(tmp_path)
    os.truncate(graph(tmp_path / "g.json", {}), 2**30 + 1)
    with pytest.raises(InputError, match="over 1024 MB"):
        index(tmp_path, data_path=tmp_path / "g.json")
