import gzip
import ssl
import subprocess
from shutil import which

import pytest
from httpx2 import URL

from kapso import KapsoError
from kapso.config import load_config
from kapso.research import addresses, fetching
from kapso.research.addresses import Unreadable, is_listed, is_public
from kapso.research.fetching import PageRequest, read_page
from tests.support.web import BAD, CODE, GOOD, Served, Site, article, redirect

pytestmark = pytest.mark.anyio


async def read(url, trusted_site=None, **settings):
    return await read_page(
        PageRequest(url, trusted_site), load_config({"research": settings}).research
    )


@pytest.fixture
def public(site, names, monkeypatch):
    """`site` under a name whose address, the first time that it is looked up, passes for public."""
    names["public.test"] = ["127.0.0.1"]
    verdicts = iter([True])
    monkeypatch.setattr(addresses, "is_public", lambda address: next(verdicts, is_public(address)))
    return f"http://public.test:{site.port}"


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "198.18.0.1", "192.0.0.9", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::", "2001::1"],
)  # fmt: skip
def test_private_addresses_in_every_spelling(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
)
def test_public_addresses(address):
    assert is_public(address)


@pytest.mark.parametrize(
    ("url", "entry", "listed"),
    [
        ("http://wiki.corp/a", "Wiki.corp", True),
        ("http://a.wiki.corp/", "wiki.corp", False),
        ("http://a.wiki.corp/", "*.corp", True),
        ("https://wiki.corp/", "wiki.corp:443", True),
        ("http://wiki.corp:81/", "wiki.corp:80", False),
        ("http://wiki.corp.other.test/", "wiki.corp", False),
        ("http://[fd00::1]:81/", "[fd00::1]:81", True),
        ("http://[fd00::1]/", "fd00::1", True),
    ],
)
def test_allowed_hosts(url, entry, listed):
    assert is_listed(URL(url), [entry]) == listed


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "inner.test"])
async def test_a_private_host_is_read_only_when_allowed(site, names, host):
    names["inner.test"] = ["127.0.0.1"]
    url = f"http://{host}:{site.port}/precision"
    with pytest.raises(Unreadable, match="is private"):
        await read(url)
    assert not site.visits
    assert (await read(url, allow_hosts=[host])).title == "Mixed precision"


async def test_the_connection_goes_to_the_address_that_was_checked(site, names, public):
    names["public.test"] = ["127.0.0.1", ""]
    assert (await read(f"{public}/precision")).url == f"{public}/precision"
    assert site.hosts == [f"public.test:{site.port}"]


async def test_one_private_address_among_a_hosts_is_enough_to_refuse(site, names, public):
    names["public.test"] = ["127.0.0.1 127.0.0.2"]
    with pytest.raises(Unreadable, match="is private"):
        await read(f"{public}/precision")


@pytest.mark.parametrize("place", ["{private}/precision", "/precision"])
async def test_each_redirect_is_checked_anew(site, public, place):
    site.pages["/go"] = redirect(place.format(private=site.url))
    with pytest.raises(Unreadable, match="is private"):
        await read(f"{public}/go")
    assert site.visits == ["/go"]


async def test_a_public_page_cannot_redirect_back_to_a_vouched_site(site, public):
    site.pages |= {"/out": redirect(f"{public}/back"), "/back": redirect(f"{site.url}/soup")}
    with pytest.raises(Unreadable, match="is private"):
        await read(f"{site.url}/out", trusted_site=site.url)
    assert site.visits == ["/out", "/back"]


async def test_a_proxy_is_given_the_checked_address(site, public, monkeypatch):
    with Site(GOOD) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        await read(f"{public}/precision")
        with pytest.raises(Unreadable, match="is private"):
            await read(f"{public}/soup")
        await read(f"{site.url}/soup", trusted_site=site.url)
        monkeypatch.setenv("no_proxy", "public.test")
        await read(f"{public}/checkpointing", allow_hosts=["public.test"])
    assert proxy.visits == [f"{site.url}/precision"]
    assert site.visits == ["/soup", "/checkpointing"]


@pytest.mark.skipif(not which("openssl"), reason="needs openssl to make a certificate")
async def test_the_certificate_must_be_the_named_hosts(tmp_path, names, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=x -addext subjectAltName=DNS:right.test"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    names |= {"right.test": ["127.0.0.1"], "wrong.test": ["127.0.0.1"]}
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.1")
    monkeypatch.setattr(fetching, "_certificates", lambda: ssl.create_default_context(cafile=certificate))  # fmt: skip
    with Site(GOOD, tls=tls) as site:
        assert (await read(f"https://right.test:{site.port}/soup")).title == "Leek soup"
        with pytest.raises(Unreadable, match="certificate"):
            await read(f"https://wrong.test:{site.port}/soup")


def test_searxng_vouches_for_its_own_host_but_pages_do_not(searxng, research):
    with Site(GOOD) as docs, Site(GOOD) as other:
        link = f"See <a href='{other.url}/precision'>training memory</a>."
        docs.pages |= {"/old": redirect("/new"), "/new": article("New", link)}
        docs.pages["/away"] = redirect(f"{other.url}/checkpointing")
        searxng.results = [f"{docs.url}/old", f"{docs.url}/away"]
        assert research(depth="deep").retrieved == [f"{docs.url}/new"]
    assert not other.visits


def test_searxng_does_not_vouch_for_a_name_that_points_at_it(searxng, research, names):
    names["outside.test"] = ["127.0.0.1"]
    searxng.results = [f"http://outside.test:{searxng.port}/precision"]
    with pytest.raises(KapsoError, match=r"outside\.test is private"):
        research()
    assert not searxng.visits


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        (BAD["/endless"], "larger than 1 MB"),
        (BAD["/bomb"], "larger than 1 MB"),
        (Served(gzip.compress(BAD["/bomb"].body), headers={"Content-Encoding": "gzip, gzip"}), "more than once"),
        (Served("Not gzip", headers={"Content-Encoding": "gzip"}), "decompress"),
        (Served("<p>drip</p>", endless=0.05), "took over 1 s"),
        (Served(delay=30), "took over 1 s"),
        (BAD["/paper"], "not text"),
        (Served(""), "no text"),
        (Served("ab", headers={"Content-Type": "text/html; charset=hex"}), "charset"),
        (Served("ab", headers={"Content-Type": "text/plain; charset=rot13"}), "charset"),
        (redirect("/page"), "redirects too often"),
        (redirect("file:///notes.txt"), "no plain web address"),
        (redirect("http://me:word@127.0.0.1/"), "no plain web address"),
        (redirect("http://127.0.0.1:99999/"), "port"),
        (redirect("http://[/"), "."),
        (Served(status=302), "HTTP 302"),
    ],
)  # fmt: skip
async def test_a_bad_page_is_refused_with_its_reason(site, page, reason):
    site.pages["/page"] = page
    with pytest.raises(Unreadable, match=reason):
        await read(f"{site.url}/page", site.url, max_page_mb=1, fetch_seconds=1)


@pytest.mark.parametrize(
    "markup",
    [
        "<pre>{}</pre>",
        "<div class='highlight'><pre><span></span>{}</pre></div>",
        "<figure class='highlight'><pre><code>{}</code></pre></figure>",
    ],
)
async def test_code_comes_fenced_and_indented(site, markup):
    site.pages["/page"] = article("T", "Some words on my_function. " * 15, markup.format(CODE))
    text = (await read(f"{site.url}/page", site.url)).text
    assert f"```\n{CODE}\n```" in text
    assert "my_function" in text


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (article("T", "Größe zählt").encode("latin-1"), {"Content-Type": "text/html; charset=latin-1"}),
        (article("T", "Größe zählt").encode("utf-8-sig"), {}),
        (article("T", "Größe zählt").encode(), {"Content-Type": "text/html; charset=nonsense"}),
        (gzip.compress(article("T", "Größe zählt").encode()), {"Content-Encoding": "gzip"}),
        ("\ufeffGröße zählt\r\n".encode(), {"Content-Type": "text/markdown"}),
        ("<p>Größe zählt</p>".encode(), {}),
        (article("T", "Größe zählt", "<div>" * 5000, "<pre>a\x0c\x01b</pre>").encode(), {}),
        (article("T", "Größe zählt", "<ul><li>x" * 120).encode(), {}),
    ],
    ids=range(8),
)  # fmt: skip
async def test_pages_as_they_are_really_served(site, body, headers):
    site.pages["/page"] = Served(body, headers=headers)
    assert "Größe zählt" in (await read(f"{site.url}/page", site.url)).text
