"""The publisher pushes extracted pages to a repository on GitHub, where people can review them."""

import asyncio
import os
import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import httpx2

from kapso.errors import InputError, KapsoError
from kapso.files import write_atomically
from kapso.knowledge.corpus import fingerprint
from kapso.knowledge.pages import WikiPage, parse_page
from kapso.runtime.process import ProcessRunner
from kapso.text import one_line
from kapso.workspace.git import Git

REPOSITORY = "kapso-knowledge"
GIT_SECONDS = 600

_SETTINGS = {
    "core.autocrlf": "false",
    "core.symlinks": "false",
    "commit.gpgSign": "false",
    "user.name": "Kapso",
    "user.email": "kapso@localhost",
}


@dataclass(frozen=True)
class GitHubPublisher:
    """A publisher to the repository `kapso-knowledge` of one organisation."""

    organisation: str
    is_private: bool
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls, organisation: str, is_private: bool) -> Self:
        """Make a publisher with the token in GITHUB_TOKEN or GH_TOKEN. Raises `InputError`."""
        if not re.fullmatch(r"[A-Za-z\d][\w-]{0,99}", organisation, re.ASCII):
            raise InputError(f"{organisation!r} cannot be a GitHub organisation. Give its login.")
        token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("Publishing under github_org needs a token. Set GITHUB_TOKEN.")
        return cls(organisation, is_private, token)

    async def publish(self, pages: Sequence[WikiPage], runner: ProcessRunner) -> str:
        """Commit `pages` to the repository, which is made if need be, and return its address."""
        try:
            repository = await self._repository()
            url, address = str(repository["clone_url"]), str(repository["html_url"])
            is_open = not repository["private"] or repository.get("visibility") == "internal"
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
            raise KapsoError(
                f"GitHub's API failed ({error!r}). Check GITHUB_API_URL and the network."
            ) from None
        if self.is_private and is_open:
            raise KapsoError(
                f"{address} is not private. Make it so, or pass is_private=False (--public)."
            )
        try:
            async with asyncio.timeout(GIT_SECONDS):
                await self._push(url, pages, runner)
        except (KapsoError, TimeoutError) as error:
            said = one_line(str(error).replace(self.token, ""), 400) or "git took too long."
            raise KapsoError(f"{said} Check the network, and that the token may push.") from None
        return address

    async def _repository(self) -> Any:
        """Create or find the repository, and return GitHub's description of it."""
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        base = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        wanted = {
            "name": REPOSITORY,
            "private": self.is_private,
            "description": "Wiki pages from Kapso",
        }
        async with httpx2.AsyncClient(base_url=base, headers=headers, timeout=60) as github:
            answer = await github.post(f"/orgs/{self.organisation}/repos", json=wanted)
            if answer.status_code in (403, 422):  # it exists, or only others may make one
                existing = await github.get(f"/repos/{self.organisation}/{REPOSITORY}")
                answer = existing if existing.is_success else answer
        if not answer.is_success:
            said = one_line(answer.text.replace(self.token, ""), 300)
            raise KapsoError(
                f"GitHub answered {answer.status_code}: {said} "
                f"Check that the token may create repositories in {self.organisation}."
            )
        return answer.json()

    async def _push(self, url: str, pages: Sequence[WikiPage], runner: ProcessRunner) -> None:
        (folder := runner.scratch_path()).mkdir()
        git = Git(runner, folder, self._environment(url)).output
        await git("clone", "--quiet", "--depth=1", "--template=", "--", url, ".")
        for page in pages:
            write_atomically(_file_for(page, folder), page.render())
        await git("add", "--all", "--force")
        if await git("status", "--porcelain"):
            await git("commit", "--quiet", "--message", f"Add or update {len(pages)} wiki pages")
            await git("push", "--quiet", "origin", "HEAD")

    def _environment(self, url: str) -> dict[str, str]:
        """Return git's settings as variables, since anyone could read a token on a command line."""
        settings = dict(_SETTINGS)
        if url.startswith(("https://", "http://")):
            basic = b64encode(f"x-access-token:{self.token}".encode()).decode()
            settings[f"http.{url}.extraHeader"] = f"Authorization: Basic {basic}"
        env = {"GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env


def _file_for(page: WikiPage, folder: Path) -> Path:
    """Return the file for `page`.

    A page replaces what its own source gave before, and never a page of the same name from another
    source.
    """
    file, source = folder / page.path, page.sources[:1]
    if (
        file.exists()
        and parse_page(page.id, file.read_text("utf-8", "replace")).sources[:1] != source
    ):
        return file.with_stem(f"{file.stem}_{fingerprint(repr(source), 8)}")
    return file
