"""Reads pages, within limits of size and time and away from private addresses."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache

import httpx2
from anyio import to_thread
from httpx2 import URL

from kapso.config import ResearchSettings
from kapso.research import addresses
from kapso.research.addresses import Unreadable
from kapso.research.web_page import WebPage, extract
from kapso.text import one_line

MOST_REDIRECTS = 5
CONNECT_SECONDS = 5
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Kapso)", "Accept-Encoding": "gzip"}
_READABLE = re.compile(r"text/|application/(xhtml|json)|$")
_ARXIV_PDF = re.compile(r"^(https?://arxiv\.org)/pdf/(.+?)(\.pdf)?$")


@dataclass(frozen=True)
class PageRequest:
    """An address worth reading."""

    url: str
    home: str | None = None
    """An address on the one private site that it and its redirects may go to."""


async def read_page(lead: PageRequest, settings: ResearchSettings) -> WebPage:
    """Raises `Unreadable`."""
    async with within_limits(settings):
        url = URL(_ARXIV_PDF.sub(r"\1/abs/\2", lead.url))  # The abstract is there as text.
        home = lead.home
        for _ in range(1 + MOST_REDIRECTS):
            home = home if home and addresses.same_site(url, URL(home)) else None  # No way back.
            response = await _guarded(url, bool(home), settings)
            if not response.has_redirect_location:
                page = await _page(response, str(url.copy_with(fragment=None)))
                return replace(page, asked_as=lead.url, home=home)
            url = url.join(response.headers["location"])
    raise Unreadable("it redirects too often")


@asynccontextmanager
async def within_limits(settings: ResearchSettings) -> AsyncIterator[None]:
    """One deadline for everything inside, which a slow drip cannot put off."""
    try:
        async with asyncio.timeout(settings.fetch_seconds):
            yield
    except TimeoutError:
        raise Unreadable(f"it took over {settings.fetch_seconds:g} s") from None
    # The last two come of malformed addresses, and of a SOCKS proxy without its library.
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
        raise Unreadable(one_line(str(error) or type(error).__name__).rstrip(".")) from None


async def download(url: URL, most_mb: float, address: str | None = None) -> httpx2.Response:
    """One request, sent to `address` if that is given. Only a success comes with its body."""
    target = url.copy_with(host=address) if address else url
    # A client of its own shares no cookie or connection between two names at one address.
    client = httpx2.AsyncClient(
        proxy=addresses.proxy_for(url),
        trust_env=False,
        verify=_certificates(),
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        headers={**_HEADERS, "Host": url.netloc.decode()},
    )
    names = {"sni_hostname": url.raw_host.decode()}
    async with client, client.stream("GET", target, extensions=names) as response:
        body = await _body(response, most_mb) if response.is_success else b""
    kept = [pair for pair in response.headers.raw if pair[0].lower() != b"content-encoding"]
    return httpx2.Response(response.status_code, headers=kept, content=body)


async def _guarded(url: URL, at_home: bool, settings: ResearchSettings) -> httpx2.Response:
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise Unreadable("it leads to no plain web address")
    if (url.port or 0) not in range(65536):
        raise Unreadable("there is no such port")
    if at_home or addresses.is_listed(url, settings.allow_hosts):
        return await download(url, settings.max_page_mb)
    # Connecting by name would look it up again, and the second answer could be another.
    *others, last = await addresses.public_addresses(url)
    for address in others:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await download(url, settings.max_page_mb, address)
    return await download(url, settings.max_page_mb, last)


async def _body(response: httpx2.Response, most_mb: float) -> bytes:
    if not _READABLE.match(kind := response.headers.get("content-type", "").lower()):
        raise Unreadable(f"it is not text but {one_line(kind, 40)}")
    if "," in response.headers.get("content-encoding", ""):  # Inner layers would go uncounted.
        raise Unreadable("it is compressed more than once")
    body = bytearray()
    async for piece in response.aiter_bytes():  # Decompressed, a megabyte at most at a time.
        body += piece
        if len(body) > most_mb * 2**20:
            raise Unreadable(f"it is larger than {most_mb:g} MB")
    return bytes(body)


async def _page(response: httpx2.Response, url: str) -> WebPage:
    if not response.is_success:
        raise Unreadable(f"HTTP {response.status_code}")
    return await to_thread.run_sync(extract, response, url, abandon_on_cancel=True)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
