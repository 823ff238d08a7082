"""What research costs, on a made-up site and a scripted model that both answer after a delay.

python -m benchmarks.research
"""

import os
import random
import tempfile
import time

import httpx2

from kapso import Kapso
from kapso.research.addresses import Unreadable
from kapso.research.passages import split
from kapso.research.web_page import extract
from tests.support.model_server import Answer, ScriptedServer
from tests.support.web import BAD, OBJECTIVE, Served, Site, article

PAGE_SECONDS, MODEL_SECONDS = 0.5, 2.0
WORDS = [f"word{at}" for at in range(2000)]
MEGABYTE = 2**20
ODD_PAGES = {
    "paragraphs": "<p>Some words of an ordinary sentence, with <a href='/a'>a link</a>.</p>",
    "table rows": "<tr><td>a</td><td>b</td></tr>",
    "tags never closed": "<div><b>a ",
    "one word": "a",
    "backticks and brackets": "`[(http://",
}


def made_up_page(number):
    chance = random.Random(number)
    paragraphs = [" ".join(chance.sample(WORDS, 80)) for _ in range(100)]
    for at in chance.sample(range(100), 10):
        paragraphs[at] += " This can reduce training memory."
    return Served(article(f"Page {number}", *paragraphs), delay=PAGE_SECONDS)


def reply(request):
    queries = f'{{"queries": ["memory {len(request.text)}"]}}'
    text = queries if "JSON alone" in request.text else "## An idea\nIt helps [S1]."
    return Answer(text, delay=MODEL_SECONDS)


def whole_runs():
    pages = {f"/{number}": made_up_page(number) for number in range(30)}
    print("| Run | Pages read | Model calls | Characters sent | Seconds | CPU seconds |")
    print("|---|---|---|---|---|---|")
    with Site(pages | BAD, ["/dead", "/bomb", *pages]) as site, ScriptedServer(reply) as server:
        os.environ.update(server.env, SEARXNG_URL=site.url)
        Kapso().research(OBJECTIVE, depth="light", model="openai:scripted", quiet=True)  # Imports.
        for depth in ("light", "deep"):
            for model in ("none", "openai:scripted"):
                server.requests.clear()
                began, cpu = time.perf_counter(), time.process_time()
                found = Kapso().research(OBJECTIVE, depth=depth, model=model, quiet=True)
                sent = sum(len(request.text) for request in server.requests)
                print(
                    f"| {depth}, {model} | {len(found.retrieved)} | {len(server.requests)} "
                    f"| {sent:,} | {time.perf_counter() - began:.1f} "
                    f"| {time.process_time() - cpu:.1f} |"
                )


def seconds_to_read(html):
    began = time.process_time()
    try:
        split(extract(httpx2.Response(200, html=html), "http://example.test/"))
    except Unreadable:
        return f"{time.process_time() - began:.2f} (refused)"
    return f"{time.process_time() - began:.2f}"


def odd_pages():
    print("\n| Page of | CPU seconds at 0.5 MB | at 5 MB |\n|---|---|---|")
    for name, piece in ODD_PAGES.items():
        sizes = (piece * int(size * MEGABYTE / len(piece)) for size in (0.5, 5))
        print(f"| {name} | {' | '.join(seconds_to_read(article('T', each)) for each in sizes)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["HOME"]:  # For the status files.
        whole_runs()
        odd_pages()
