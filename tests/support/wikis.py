"""A small wiki, and ways to index it."""

import json
from functools import partial

from kapso.config import load_config
from kapso.knowledge.indexing import index_kg
from kapso.operation import operate
from tests.support.projects import write

STARTER = "https://github.com/example/primes"
TEXT_ALONE = {"embedding_model": None}


def page(kind, name, overview, *lines):
    return f"# {kind}: {name}\n\n== Overview ==\n{overview}\n\n" + "\n".join(lines) + "\n"


WIKI = {
    "workflows/Count_Primes.md": page(
        "Workflow",
        "Count_Primes",
        "Count the prime numbers below a limit quickly.",
        f"[[repository::{STARTER}]] [[domain::Number_Theory]]",
        "Start with [[step::Principle:Sieve]].",
    ),
    "principles/Sieve.md": page(
        "Principle",
        "Sieve",
        "The sieve of Eratosthenes finds primes by crossing out multiples.",
        "It counts prime numbers far sooner than trial division. [[domain::Number_Theory]]",
        "[[implemented_by::Implementation:strike_slice]] [[uses_heuristic::Heuristic:Wheel]]",
    ),
    "implementations/strike_slice.md": page(
        "Implementation",
        "strike_slice",
        "Assigns zeros to every nth byte of a bytearray at once.",
        "[[domain::Python]]",
    ),
    "heuristics/Checkpointing.md": page(
        "Heuristic",
        "Checkpointing",
        "Recompute activations in the backward pass when GPU memory runs out.",
        "[[domain::Deep_Learning]] [[domain::Python]]",
    ),
    "kitchen/bread.md": "# Sourdough\n\nLet the dough rise overnight, then bake the loaf.\n",
}


def index(folder, files=None, knowledge=None, *, quiet=True, **options):
    """Writes `files` into `folder`/wiki, indexes that into `folder`/kg.index, and reports."""
    if "data_path" not in options:
        options.setdefault("wiki_dir", write(folder / "wiki", files or {}))
    work = partial(index_kg, **{"save_to": folder / "kg.index"} | options)
    return operate("index_kg", "", settings(knowledge), work, quiet=quiet)


def settings(knowledge=None):
    return load_config({"knowledge": knowledge or {}})


def graph(path, nodes, edges=()):
    path.write_text(json.dumps({"nodes": nodes, "edges": list(edges)}))
    return path


def ids(hits):
    return [hit.id for hit in hits]
