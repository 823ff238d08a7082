"""`learn_knowledge`: read the sources side by side, merge their pages in, index, and publish."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kapso.agents.model_session import ModelSession
from kapso.errors import InputError, KapsoError
from kapso.formatting import number
from kapso.knowledge.corpus import fingerprint
from kapso.knowledge.indexing import upsert_pages
from kapso.knowledge.ingest.campaigns import CampaignPages, topic
from kapso.knowledge.ingest.checkout import check_out, public_address
from kapso.knowledge.ingest.drafts import Drafts, PageBlock
from kapso.knowledge.ingest.finding_pages import Finding, findings_pages
from kapso.knowledge.ingest.insights import Insights
from kapso.knowledge.ingest.merger import Extraction, PagePair, WikiMerger
from kapso.knowledge.ingest.pipeline_result import MergeResult, PipelineResult
from kapso.knowledge.ingest.publishing import GitHubPublisher
from kapso.knowledge.ingest.repository_pages import RepositoryPages
from kapso.knowledge.ingest.wiki import WikiFolder
from kapso.knowledge.pages import Citation, WikiPage
from kapso.knowledge.stores.base import open_store
from kapso.operation import Operation
from kapso.research.findings import ResearchFindings, Source
from kapso.runtime.redaction import PublishingRedactor
from kapso.text import clip, json_object, macros, one_line
from kapso.workspace.snapshot import is_url
from kapso.workspace.stored import is_campaign

SOURCES_AT_ONCE = 4
MOST_JUDGED = 20

AnySource = Source.Repo | Source.Solution | Finding | ResearchFindings


async def learn_knowledge(
    operation: Operation,
    *,
    sources: Sequence[object],
    wiki_dir: Path,
    skip_merge: bool = False,
    kg_index: Path | None = None,
    github_org: str | None = None,
    is_private: bool | None = None,
    model: str | None = None,
) -> PipelineResult:
    """Raises `InputError` for arguments that cannot work. A source that fails is in `errors`."""
    settings, folder = operation.config.knowledge, wiki_dir.resolve()
    listed = [each for one in sources for each in (one if isinstance(one, list | tuple) else [one])]
    wanted = list({repr(each): each for each in map(checked, listed)}.values())
    if not wanted:
        raise InputError("Give at least one source, such as Source.Repo(url).")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give wiki_dir a folder for the pages.")
    private = settings.is_private if is_private is None else is_private
    staging = GitHubPublisher.at(github_org, private) if github_org else None
    index = None if skip_merge else kg_index
    store = None
    if index and index.exists():
        store = operation.resources.enter_context(closing(open_store(index, settings)))
        store.info()  # an index that cannot be used is refused before any work
    wiki = operation.resources.enter_context(closing(WikiFolder(folder, store)))
    session = await operation.open_model(model or settings.model)
    with wiki.locked():
        return await _Pipeline(operation, session, WikiMerger(wiki, not skip_merge)).run(
            wanted, index, staging
        )


class _Pipeline:
    def __init__(
        self, operation: Operation, session: ModelSession | None, merger: WikiMerger
    ) -> None:
        self._operation, self._session, self._merger = operation, session, merger
        self._wiki = merger.wiki
        self._errors: list[str] = []
        self._turns = asyncio.Semaphore(SOURCES_AT_ONCE)

    async def run(
        self, sources: Sequence[AnySource], index: Path | None, staging: GitHubPublisher | None
    ) -> PipelineResult:
        self._operation.enter("reading")
        reading = [asyncio.create_task(self._extract(source)) for source in sources]
        learned: list[list[WikiPage]] = []
        # In the order given, so that the result does not depend on which was read first.
        for source, task in zip(sources, reading, strict=True):
            if extraction := await task:
                with self._noting_failure(name_of(source)):
                    learned.append(await self._merge(extraction))
                    self._operation.event(f"{name_of(source)}: {len(learned[-1])} pages")
            self._operation.count("sources", len(learned), len(sources))
        pages = [page for each in learned for page in each]
        merged = await self._index(index) if self._merger.folds else None
        published = None
        if staging and pages:
            self._operation.enter("publishing")
            with self._noting_failure("Publishing"):
                published = await staging.publish(pages, self._operation.runner)
        return PipelineResult(
            len(learned), pages, merged, self._errors, str(self._wiki.folder), published
        )

    async def _extract(self, source: AnySource) -> Extraction | None:
        name = name_of(source)
        ingestor = Ingestor(
            self._operation, self._session, self._wiki, lambda why: self._complain(name, why)
        )
        async with self._turns:
            with self._noting_failure(name), self._operation.worker(one_line(name, 60)) as doing:
                doing("reading")
                return await ingestor.extract(source)
        return None

    async def _merge(self, extraction: Extraction) -> list[WikiPage]:
        merger, same = self._merger, []
        if self._session and not self._session.is_small:
            pairs = (await asyncio.to_thread(merger.doubtful, extraction))[:MOST_JUDGED]
            with self._noting_failure("Judging near-duplicates"):
                same = await self._judge(self._session, pairs) if pairs else []
        pages = await asyncio.to_thread(merger.merge, extraction, same)
        if merger.deleted:
            self._operation.event(
                f"Not written again, since you removed them: {one_line(', '.join(merger.deleted))}"
            )
            merger.deleted.clear()
        return pages

    async def _judge(self, session: ModelSession, pairs: list[PagePair]) -> list[PagePair]:
        """Embeddings cannot: they put 3-opt nearer to 2-opt than a rewording of it."""
        room = min(1500, session.room // (2 * len(pairs)))
        texts = [(clip(pair.new.titled, room), clip(pair.old.titled, room)) for pair in pairs]
        question = macros(__package__, "prompts.md.j2").duplicates(texts)
        same = json_object(await session.ask(question)).get("same")
        return [pair for n, pair in enumerate(pairs, 1) if isinstance(same, list) and n in same]

    async def _index(self, index: Path | None) -> MergeResult:
        merger, indexed = self._merger, None
        held = dict.fromkeys(merger.held)
        created = dict.fromkeys(merger.created)
        if index and held:
            with self._noting_failure(f"Indexing in {index}"):
                created |= dict.fromkeys(self._wiki.not_indexed(held))
                pages = await asyncio.to_thread(
                    lambda: list(filter(None, map(self._wiki.page, held)))
                )
                indexed = (
                    await upsert_pages(self._operation, index, pages, wiki_dir=self._wiki.folder)
                ).path
        edited = dict.fromkeys(id_ for id_ in merger.edited if id_ not in merger.created)
        return MergeResult(
            created=[id_ for id_ in created if id_ not in edited],
            edited=list(edited),
            unchanged=[id_ for id_ in held if id_ not in created and id_ not in edited],
            stale=merger.stale,
            index=indexed,
        )

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except (KapsoError, OSError) as error:
            self._complain(name, str(error))

    def _complain(self, name: str, why: str) -> None:
        if (error := f"{name}: {why}") not in self._errors:
            self._errors.append(error)
            self._operation.event(one_line(error, 400))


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
    return f"{type(source).__name__} on {one_line(PublishingRedactor()(str(source.query)), 80)!r}"


@dataclass(frozen=True)
class Ingestor:
    operation: Operation
    session: ModelSession | None
    wiki: WikiFolder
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
    mask, score = PublishingRedactor(), getattr(solution, "final_score", None)
    goal, logs = mask(str(solution.goal)), getattr(solution, "experiment_logs", [])
    scored = f" Its reported score is {number(score)}." if isinstance(score, int | float) else ""
    body = [PageBlock("Goal", "heading"), PageBlock(goal)]
    if logs:
        listed = "\n".join(f"* {one_line(mask(str(log)), 400)}" for log in logs[-40:])
        body += [PageBlock("Experiments", "heading"), PageBlock(listed)]
    overview = f"A solution for: {topic(goal).rstrip('.')}.{scored}"
    return drafts.add("Workflow", "Solution", topic(goal) or "A solution", overview, body, [home])
