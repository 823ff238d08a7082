"""Through a real searx, whose one engine is the fixture site."""

import os
import socket
import subprocess
from contextlib import closing
from pathlib import Path
from shutil import which

import pytest
import yaml

from kapso.research.citations import urls_in
from kapso.research.writing import EXTRACT
from tests.support.projects import wait_until
from tests.support.web import BAD, CODE, GOOD, HOSTILE, UNREAD, Served, Site, redirect

pytestmark = pytest.mark.slow

EXAMPLE_SETTINGS = Path("/usr/share/doc/searx/examples/settings.yml")


def searx_settings(site, port):
    settings = yaml.safe_load(EXAMPLE_SETTINGS.read_text())
    settings["server"] |= {"port": port, "secret_key": "only-for-this-test"}
    engine = {"name": "fixture", "engine": "json_engine", "shortcut": "fx", "categories": "general"}
    engine |= {"search_url": site.url + "/search?q={query}", "enable_http": True, "timeout": 20}
    fields = {f"{name}_query": name for name in ("results", "url", "title", "content")}
    return settings | {"engines": [engine | fields]}


def is_listening(port):
    with closing(socket.socket()) as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def searx(site, tmp_path, monkeypatch):
    if not (which("searx-run") and EXAMPLE_SETTINGS.exists()):
        pytest.skip("needs Debian's searx: apt-get install searx")
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    (tmp_path / "searx.yml").write_text(yaml.safe_dump(searx_settings(site, port)))
    env = {**os.environ, "SEARX_SETTINGS_PATH": str(tmp_path / "searx.yml")}
    with subprocess.Popen(["searx-run"], env=env) as server:
        try:
            wait_until(lambda: is_listening(port))
            monkeypatch.setenv("SEARXNG_URL", f"http://localhost:{port}")
            yield
        finally:
            server.terminate()


@pytest.mark.parametrize("model", ["none", "openai:gullible"])
def test_dead_huge_and_hostile_results(searx, site, research, serve, model, capsys):
    serve([f"## Smaller batches\nThey help [S1]. See {UNREAD}\n## Dead\nSee {site.url}/dead"])
    with Site(GOOD) as private:
        more = {"/away": redirect(f"{private.url}/soup"), "/drip": Served("x", endless=0.1)}
        site.pages |= BAD | HOSTILE | more
        site.results = [*BAD, *more, *HOSTILE, *GOOD]
        modes, limits = ["idea", "implementation", "study"], {"fetch_seconds": 8}
        found = research(mode=modes, depth="deep", model=model, settings=limits)
    assert found.retrieved == [site.url + path for path in [*HOSTILE, *GOOD, "/offload"]]
    assert not private.visits
    text, told = found.to_string(), capsys.readouterr().err
    assert set(urls_in(text)) <= set(found.retrieved)
    assert not any(word in text for word in ("PWNED", "CONCEALED", "SNIPPET", "\x1b"))
    assert all([found.ideas, found.implementations, found.report])
    assert found.written_by == (None if model == "none" else model)
    assert all(f"Skipped {site.url}{path}" in told for path in [*BAD, "/away"])


@pytest.mark.timeout(1500)
def test_the_small_embedded_model(searxng, research):
    model = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
    found = research(model=model)
    print(found.to_markdown())
    assert found.written_by == model
    assert all(each.content.index(EXTRACT) > 20 for each in found.ideas)
    assert CODE in found.implementations[0].content
