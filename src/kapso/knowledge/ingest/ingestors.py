"""From a source of any kind to its pages."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kapso.agents.model_session import ModelSession
from kapso.errors import InputError
from kapso.formatting import number
from kapso.knowledge.corpus import fingerprint
from kapso.knowledge.ingest.campaigns import CampaignPages, is_campaign, topic
from kapso.knowledge.ingest.checkout import check_out, masker, public_address
from kapso.knowledge.ingest.drafts import Block, Drafts
from kapso.knowledge.ingest.findings import Finding, findings_pages
from kapso.knowledge.ingest.insights import Insights
from kapso.knowledge.ingest.merger import Extraction
from kapso.knowledge.ingest.repository import RepositoryPages
from kapso.knowledge.ingest.wiki import Wiki
from kapso.knowledge.pages import Citation, WikiPage
from kapso.operation import Operation
from kapso.research.findings import ResearchFindings, Source
from kapso.text import one_line
from kapso.workspace.snapshot import is_url

AnySource = Source.Repo | Source.Solution | Finding | ResearchFindings


def checked(source: object) -> AnySource:
    if hasattr(source, "code_path"):
        source = Source.Solution(source)
    if isinstance(source, Source.Solution) and not (
        _is_path(getattr(source.obj, "code_path", None)) and hasattr(source.obj, "goal")
    ):
        raise InputError("Source.Solution takes a SolutionResult, with its code_path.")
    if isinstance(source, Source.Repo) and not _is_path(source.url):
        raise InputError("Source.Repo takes the URL or the path of a repository.")
    if not isinstance(source, AnySource):
        raise InputError(
            f"Cannot learn from a {type(source).__name__}. Give Source.Repo(url_or_path), "
            "Source.Solution(result), another Source variant, or ResearchFindings."
        )
    return source


def _is_path(given: object) -> bool:
    return (
        isinstance(given, str | os.PathLike) and str(given).strip() != "" and "\0" not in str(given)
    )


def name_of(source: AnySource) -> str:
    if isinstance(source, Source.Repo):
        return public_address(source.url) if is_url(source.url) else source.url
    if isinstance(source, Source.Solution):
        return str(source.obj.code_path)
    return f"{type(source).__name__} on {one_line(masker()(str(source.query)), 80)!r}"


@dataclass(frozen=True)
class Ingestor:
    operation: Operation
    session: ModelSession | None
    wiki: Wiki
    complain: Callable[[str], None]
    """Takes a failure that costs only some of the pages."""

    async def extract(self, source: AnySource) -> Extraction:
        if isinstance(source, Source.Repo):
            extraction = await self._repository(source.url)
        elif isinstance(source, Source.Solution):
            extraction = await self._solution(source.obj)
        else:
            pages = list(findings_pages(source, self.complain).pages.values())
            extraction = Extraction("".join(map(WikiPage.render, pages)), pages, is_general=True)
        if not extraction.pages:
            raise InputError("There is nothing in it to make a page of.")
        return extraction

    async def _repository(self, url: str) -> Extraction:
        checkout = await check_out(url, self.operation.runner, self.wiki.folder)
        earlier, digest = self.wiki.learned(checkout.address), fingerprint(repr(checkout.files))
        model = self.session.name if self.session else None
        if earlier.digest == digest and model in (earlier.model, None):  # paid for already
            return Extraction(checkout.address, earlier.pages, digest=digest, model=earlier.model)
        repository = await asyncio.to_thread(RepositoryPages, checkout)
        for kind, count in repository.left_out.items():
            self.operation.event(
                f"{repository.name} is large: {count} pages of {kind} are left out"
            )
        is_read = self.session is not None and await Insights(repository).add(
            self.operation, self.session, self.complain
        )
        extraction = Extraction(checkout.address, list(repository.drafts.pages.values()))
        return replace(extraction, digest=digest, model=model) if is_read else extraction

    async def _solution(self, solution: Any) -> Extraction:
        root = Path(public_address(os.fspath(solution.code_path)))
        if is_campaign(root):
            drafts = (await asyncio.to_thread(CampaignPages, root)).drafts
        else:
            checkout = await check_out(str(root), self.operation.runner, self.wiki.folder)
            repository = await asyncio.to_thread(RepositoryPages, checkout)
            drafts = repository.drafts
            account = _account(drafts, solution, repository.home)
            drafts.link(account, [*repository.page_of.values()][:12])
            drafts.link(account, filter(None, [repository.workflow]))
        return Extraction(f"solution {root}", list(drafts.pages.values()))


def _account(drafts: Drafts, solution: Any, home: Citation) -> str:
    """Of a solution with no journal, all that is known is what its maker says."""
    mask, score = masker(), getattr(solution, "final_score", None)
    goal, logs = mask(str(solution.goal)), getattr(solution, "experiment_logs", [])
    scored = f" Its reported score is {number(score)}." if isinstance(score, int | float) else ""
    body = [Block("Goal", "heading"), Block(goal)]
    if logs:
        listed = "\n".join(f"* {one_line(mask(str(log)), 400)}" for log in logs[-40:])
        body += [Block("Experiments", "heading"), Block(listed)]
    overview = f"A solution for: {topic(goal).rstrip('.')}.{scored}"
    return drafts.add("Workflow", "Solution", topic(goal) or "A solution", overview, body, [home])
