"""Knowledge search: how well it ranks, and what it costs on large indexes.

    python -m benchmarks.knowledge DATA [quality] [scale] [--pages N ...] [--store postgres]

DATA holds documents.jsonl (id, title, text) and queries.jsonl (text, relevant), such as the
Cranfield collection. PostgreSQL is started from the initdb and pg_config on PATH.
"""

import argparse
import json
import math
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from kapso import Kapso
from tests.support.postgres import Postgres, missing_postgres

FORMS = {
    "wiki pages": ("principles/{id}.md", "# Principle: {title}\n\n== Overview ==\n{text}\n"),
    "wiki pages, title as overview": (
        "principles/{id}.md",
        "# Principle: Doc_{id}\n\n== Overview ==\n{title}\n\n=== Description ===\n{text}\n",
    ),
    "Markdown notes": ("{id}.md", "# {title}\n\n{text}\n"),
    "JSON graph": None,
}
SENTENCES_A_PAGE = 10
clock = time.process_time if "--cpu-time" in sys.argv else time.perf_counter


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def configured(folder, **knowledge):
    settings = {"knowledge": knowledge, "status_dir": str(folder / "status")}
    return write(folder / "config.yaml", json.dumps(settings))


def source_of(documents, form, folder):
    if FORMS[form] is None:
        nodes = {d["id"]: {"name": d["title"], "content": d["text"]} for d in documents}
        return {"data_path": write(folder / "graph.json", json.dumps({"nodes": nodes}))}
    name, text = FORMS[form]
    for document in documents:
        write(folder / "wiki" / name.format(**document), text.format(**document))
    return {"wiki_dir": folder / "wiki"}


def ndcg(hits, relevant):
    ids = [hit.id.rpartition("/")[2] for hit in hits]
    gain = sum(1 / math.log2(at + 2) for at, id_ in enumerate(ids) if id_ in map(str, relevant))
    return gain / sum(1 / math.log2(at + 2) for at in range(min(10, len(relevant))))


def quality(documents, queries, store):
    print("| Given as | Search | nDCG@10 | Tuning half | Other half | ms a query | Index s |")
    print("|---|---|---|---|---|---|---|")
    runs = [(form, "default", {}) for form in FORMS]
    runs += [("JSON graph", "full text alone", {"embedding_model": None})]
    runs += [("JSON graph", "reranked", {"rerank": True})]
    if store != "embedded":  # the forms are parsed alike for every store
        runs = runs[-3:-1]
    for form, name, settings in runs:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            config = configured(folder, store=store, **settings)
            seconds = index(config, source_of(documents, form, folder), folder / "kg.index")
            kapso, start = Kapso(config, folder / "kg.index"), clock()
            scores = [ndcg(kapso.search_knowledge(q["text"]), q["relevant"]) for q in queries]
            each = (clock() - start) / len(queries) * 1000
            kapso.close()
        means = (f"{statistics.mean(part):.3f}" for part in (scores, scores[::2], scores[1::2]))
        print(f"| {form} | {name} | {' | '.join(means)} | {each:.0f} | {seconds:.1f} |", flush=True)


def index(config, source, path):
    start = clock()
    Kapso(config).index_kg(**source, save_to=path, quiet=True)
    return clock() - start


def large_wiki(documents, count, folder):
    """Pages of sentences from the documents, so that most words of a query are in many pages."""
    chance = random.Random(0)
    sentences = [part for document in documents for part in document["text"].split(" . ")]
    for number in range(count):
        overview, *rest = chance.sample(sentences, SENTENCES_A_PAGE)
        links = "".join(f"* [[uses::Principle:{chance.randrange(count)}]]\n" for _ in range(3))
        write(
            folder / f"principles/{number}.md",
            f"# Principle: {chance.choice(documents)['title']}\n\n== Overview ==\n{overview}\n\n"
            f"{' . '.join(rest)} [[domain::D{number % 10}]]\n\n== Related Pages ==\n{links}",
        )


def build(config, source, path):
    """With random vectors in place of the model's, which take as long to store and to search."""
    import numpy as np

    from kapso.models.embeddings import Embedder, unit

    def random_vector(self, text):
        return unit(np.random.default_rng(abs(hash(text))).standard_normal(384))

    with patch.object(Embedder, "embed", random_vector):
        return index(config, source, path), peak_mb()


def use(config, path, queries):
    def milliseconds(text, **filters):
        start = clock()
        assert len(kapso.search_knowledge(text, **filters)) == 10
        return (clock() - start) * 1000

    kapso = Kapso(config, path)
    opening = milliseconds(queries[0]) / 1000
    warm = sorted(map(milliseconds, queries))
    filtered = statistics.median(milliseconds(text, domains="D3") for text in queries)
    return opening, statistics.median(warm), warm[len(warm) * 95 // 100], filtered, peak_mb()


def peak_mb():
    """Not ru_maxrss, which a process inherits from its parent."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def scale(documents, queries, store, sizes):
    print(
        "| Store | Pages | Open and first query s | Query ms, median | 95th | Filtered | Memory MB "
        "| Re-index after one edit s | Build s | Build memory MB | File MB |"
    )
    print("|---" * 11 + "|")
    for count in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            large_wiki(documents, count, folder / "wiki")
            config, path = configured(folder, store=store), folder / "kg.index"
            source = {"wiki_dir": folder / "wiki"}
            building, built_mb = in_new_process(build, config, source, path)
            opening, *warm = in_new_process(use, config, path, [q["text"] for q in queries])
            write(folder / "wiki/principles/7.md", "# Principle: Edited\n\nIt says something new.")
            again = in_new_process(index, config, source, path)
            figures = [f"{opening:.2f}", *(f"{figure:.0f}" for figure in warm), f"{again:.1f}"]
            figures += [f"{size:.0f}" for size in (building, built_mb, path.stat().st_size / 2**20)]
        print(f"| {store} | {count:,} | {' | '.join(figures)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["quality", "scale"])
    parser.add_argument("--pages", type=int, nargs="+", default=[25_000, 250_000])
    parser.add_argument("--store", choices=["embedded", "postgres"], default="embedded")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; omits a server"
    )
    options = parser.parse_args()
    documents, queries = (rows(options.data / f"{name}.jsonl") for name in ("documents", "queries"))
    with ExitStack() as stack:
        if options.store == "postgres":
            if reason := missing_postgres():
                parser.error(f"--store postgres {reason}")
            os.environ["KAPSO_POSTGRES_URL"] = stack.enter_context(Postgres()).url
        if "quality" in options.parts:
            quality(documents, queries, options.store)
        if "scale" in options.parts:
            scale(documents, queries, options.store, options.pages)


if __name__ == "__main__":
    main()
