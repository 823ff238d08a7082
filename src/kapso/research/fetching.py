"""This module downloads pages within limits of size and time, and avoids private addresses."""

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
    """The address of a page to read, from a search result or a link."""

    url: str
    trusted_site: str | None = None
    """An address on the one private site that this request and its redirects may go to."""


async def read_page(request: PageRequest, settings: ResearchSettings) -> WebPage:
    """Download a page and extract its text, checking each redirect anew. Raises `Unreadable`."""
    async with within_limits(settings):
        url = URL(_ARXIV_PDF.sub(r"\1/abs/\2", request.url))  # The abstract is there as text.
        trusted_site = request.trusted_site
        for _ in range(1 + MOST_REDIRECTS):
            if trusted_site and not addresses.same_site(url, URL(trusted_site)):
                trusted_site = None  # A redirect cannot lead back to it.
            response = await _download_if_allowed(url, bool(trusted_site), settings)
            if not response.has_redirect_location:
                if not response.is_success:
                    raise Unreadable(f"HTTP {response.status_code}")
                read_at = str(url.copy_with(fragment=None))
                page = await to_thread.run_sync(extract, response, read_at, abandon_on_cancel=True)
                return replace(page, requested_url=request.url, trusted_site=trusted_site)
            url = url.join(response.headers["location"])
    raise Unreadable("it redirects too often")


@asynccontextmanager
async def within_limits(settings: ResearchSettings) -> AsyncIterator[None]:
    """Put one deadline on everything inside, and turn network errors into `Unreadable`.

    A server that sends its bytes slowly cannot put the deadline off.
    """
    try:
        async with asyncio.timeout(settings.fetch_seconds):
            yield
    except TimeoutError:
        raise Unreadable(f"it took over {settings.fetch_seconds:g} s") from None
    # The last two come of malformed addresses, and of a SOCKS proxy without its library.
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
        raise Unreadable(one_line(str(error) or type(error).__name__).rstrip(".")) from None


async def download(url: URL, most_mb: float, address: str | None = None) -> httpx2.Response:
    """Make one GET request, to the IP `address` if that is given. Only a success has a body."""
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


async def _download_if_allowed(
    url: URL, is_trusted: bool, settings: ResearchSettings
) -> httpx2.Response:
    """Download `url` if its host is public, trusted or in `research.allow_hosts`."""
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise Unreadable("it leads to no plain web address")
    if (url.port or 0) not in range(65536):
        raise Unreadable("there is no such port")
    if is_trusted or addresses.is_listed(url, settings.allow_hosts):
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


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
