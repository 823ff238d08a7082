"""An index that version 1 wrote keeps opening. Never write this file again: add a newer one."""

import shutil
from pathlib import Path

import pytest

from kapso import Kapso
from kapso.knowledge.knowledge_base import KnowledgeBase
from tests.support.wikis import STARTER, TEXT_ALONE, ids, index, settings

STORED = Path(__file__).parents[1] / "stored/knowledge-v1.index"
WORDS = {
    "Workflow/Count_Primes": "limits",
    "Principle/Sieve": "Eratosthenes",
    "Principle/Cité": "cite",
    "Implementation/strike_slice": "bytearray",
    "Heuristic/Checkpointing": "activation",
    "Note/kitchen/bread": "baked",
}


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(STORED, tmp_path / "kg.index"))


def test_it_opens_whole_and_reading_changes_nothing(path):
    with KnowledgeBase(path, settings(TEXT_ALONE)) as knowledge:
        hits = {id_: knowledge.search(word, 1)[0] for id_, word in WORDS.items()}
        filtered = knowledge.search("primes", page_types="principle", domains="number theory")

    assert ids(hits.values()) == list(WORDS)
    assert ids(filtered) == ["Principle/Sieve"]
    assert "trial division" in filtered[0].content
    assert ids(filtered[0].linked) == ["Implementation/strike_slice", "Workflow/Count_Primes"]
    assert hits["Workflow/Count_Primes"].page.repository == STARTER
    assert hits["Principle/Cité"].page.sources == (("Doc", "Sieves", "https://example.org/sieves"),)
    assert path.read_bytes() == STORED.read_bytes()


def test_it_takes_new_pages_and_embeddings(path, tmp_path):
    report = index(tmp_path, {"boats.md": "Yachts and dinghies."})

    assert (report.pages, report.embedded, report.links, len(report.dangling)) == (7, 7, 2, 1)
    assert ids(Kapso(kg_index=path).search_knowledge("CUDA OOM", 1)) == ["Heuristic/Checkpointing"]
