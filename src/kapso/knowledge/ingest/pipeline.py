"""`learn_knowledge` reads sources concurrently and merges, indexes and publishes the pages."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kapso.agents.model_session import ModelSession
from kapso.errors import InputError, KapsoError
from kapso.formatting import counted, number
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
from kapso.knowledge.stores.index_file import open_store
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
    """Make pages of `sources`, and merge them into `wiki_dir` and `kg_index`.

    Raises `InputError` for arguments that cannot work. A source that fails is listed in the
    result's `errors`, and does not stop the others.
    """
    settings, folder = operation.config.knowledge, wiki_dir.resolve()
    listed = [each for one in sources for each in (one if isinstance(one, list | tuple) else [one])]
    wanted = list({repr(each): each for each in map(_check_source, listed)}.values())
    if not wanted:
        raise InputError("Give at least one source, such as Source.Repo(url).")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give wiki_dir a folder for the pages.")
    private = settings.is_private if is_private is None else is_private
    publisher = GitHubPublisher.from_environment(github_org, private) if github_org else None
    index = None if skip_merge else kg_index
    store = None
    if index and index.exists():
        store = operation.resources.enter_context(closing(open_store(index, settings)))
        store.info()  # an index that cannot be used is refused before any work
    wiki = operation.resources.enter_context(closing(WikiFolder(folder, store)))
    session = await operation.open_model(model or settings.model)
    with wiki.locked():
        pipeline = _Pipeline(operation, session, WikiMerger(wiki, combines=not skip_merge))
        return await pipeline.run(wanted, index, publisher)


class _Pipeline:
    """One run of `learn_knowledge`, which collects the errors of its sources as it goes."""

    def __init__(
        self, operation: Operation, session: ModelSession | None, merger: WikiMerger
    ) -> None:
        self._operation, self._session, self._merger = operation, session, merger
        self._wiki = merger.wiki
        self._errors: list[str] = []
        self._concurrency = asyncio.Semaphore(SOURCES_AT_ONCE)

    async def run(
        self, sources: Sequence[AnySource], index: Path | None, publisher: GitHubPublisher | None
    ) -> PipelineResult:
        self._operation.enter("reading")
        reading = [asyncio.create_task(self._extract(source)) for source in sources]
        learned: list[list[WikiPage]] = []
        # In the order given, so that the result does not depend on which was read first.
        for source, task in zip(sources, reading, strict=True):
            if extraction := await task:
                with self._recording_errors(_source_name(source)):
                    learned.append(await self._merge(extraction))
                    self._operation.event(
                        f"{_source_name(source)}: {counted(len(learned[-1]), 'page')}"
                    )
            self._operation.count("sources", len(learned), len(sources))
        pages = [page for each in learned for page in each]
        merged = await self._index(index) if self._merger.combines else None
        published = None
        if publisher and pages:
            self._operation.enter("publishing")
            with self._recording_errors("Publishing"):
                published = await publisher.publish(pages, self._operation.runner)
        return PipelineResult(
            len(learned), pages, merged, self._errors, str(self._wiki.folder), published
        )

    async def _extract(self, source: AnySource) -> Extraction | None:
        """Return the pages of a source. If it fails, record the error and return None."""
        name = _source_name(source)
        on_error = partial(self._record_error, name)
        async with self._concurrency:
            with self._recording_errors(name), self._operation.worker(one_line(name, 60)) as doing:
                doing("reading")
                if isinstance(source, Source.Repo):
                    extraction = await self._extract_repository(source.url, on_error)
                elif isinstance(source, Source.Solution):
                    extraction = await self._extract_solution(source.obj)
                else:
                    pages = list(findings_pages(source, on_error).pages.values())
                    origin = "".join(page.render() for page in pages)
                    extraction = Extraction(origin, pages, is_general=True)
                if not extraction.pages:
                    raise InputError("There is nothing in it to make a page of.")
                return extraction
        return None

    async def _extract_repository(self, url: str, on_error: Callable[[str], None]) -> Extraction:
        """Read a repository. If the model fails, tell `on_error` and keep the other pages."""
        checkout = await check_out(url, self._operation.runner, self._wiki.folder)
        earlier, digest = self._wiki.record(checkout.address), fingerprint(repr(checkout.files))
        model = self._session.name if self._session else None
        if earlier.digest == digest and model in (earlier.model, None):  # the model has read it
            return Extraction(checkout.address, earlier.pages, digest=digest, model=earlier.model)
        repository = await asyncio.to_thread(RepositoryPages, checkout)
        for kind, count in repository.left_out.items():
            self._operation.event(
                f"{repository.name} is large: {count} pages of {kind} are left out"
            )
        is_read = False
        if self._session:
            insights = Insights(repository)
            is_read = await insights.add(self._session, on_error)
            if insights.dropped:
                self._operation.event(
                    f"Left out {insights.dropped} of the model's points: no file supports them"
                )
        extraction = Extraction(checkout.address, list(repository.drafts.pages.values()))
        return replace(extraction, digest=digest, model=model) if is_read else extraction

    async def _extract_solution(self, solution: Any) -> Extraction:
        root = Path(public_address(os.fspath(solution.code_path)))
        if is_campaign(root):
            drafts = (await asyncio.to_thread(CampaignPages, root)).drafts
        else:
            checkout = await check_out(str(root), self._operation.runner, self._wiki.folder)
            repository = await asyncio.to_thread(RepositoryPages, checkout)
            drafts = repository.drafts
            solution_page = _add_solution_page(drafts, solution, repository.home)
            drafts.link(solution_page, [*repository.page_of.values()][:12])
            drafts.link(solution_page, filter(None, [repository.workflow]))
        return Extraction(f"solution {root}", list(drafts.pages.values()))

    async def _merge(self, extraction: Extraction) -> list[WikiPage]:
        merger, same = self._merger, []
        if self._session and not self._session.is_small:
            pairs = (await asyncio.to_thread(merger.doubtful_pairs, extraction))[:MOST_JUDGED]
            with self._recording_errors("Judging near-duplicates"):
                same = await self._find_duplicates(self._session, pairs) if pairs else []
        pages = await asyncio.to_thread(merger.merge, extraction, same)
        if merger.deleted:
            self._operation.event(
                f"Not written again, since you removed them: {one_line(', '.join(merger.deleted))}"
            )
            merger.deleted.clear()
        return pages

    async def _find_duplicates(
        self, session: ModelSession, pairs: list[PagePair]
    ) -> list[PagePair]:
        """Ask the model which `pairs` are about the same technique.

        Embeddings cannot tell: they put 3-opt nearer to 2-opt than a rewording of 2-opt.
        """
        room = min(1500, session.room // (2 * len(pairs)))
        texts = [(clip(pair.new.titled, room), clip(pair.old.titled, room)) for pair in pairs]
        question = macros(__package__, "prompts.md.j2").duplicates(texts)
        same = json_object(await session.ask(question)).get("same")
        return [pair for n, pair in enumerate(pairs, 1) if isinstance(same, list) and n in same]

    async def _index(self, index: Path | None) -> MergeResult:
        """Add the merged pages to `index`, if there is one, and return what the merge did."""
        merger, wiki, indexed = self._merger, self._wiki, None
        ids = dict.fromkeys(merger.pages_of_sources)
        created = dict.fromkeys(merger.created)
        if index and ids:
            with self._recording_errors(f"Indexing in {index}"):
                created |= dict.fromkeys(wiki.not_indexed(ids))
                pages = await asyncio.to_thread(lambda: [*filter(None, map(wiki.page, ids))])
                report = await upsert_pages(self._operation, index, pages, wiki_dir=wiki.folder)
                indexed = report.path
        edited = dict.fromkeys(id_ for id_ in merger.edited if id_ not in merger.created)
        return MergeResult(
            created=[id_ for id_ in created if id_ not in edited],
            edited=list(edited),
            unchanged=[id_ for id_ in ids if id_ not in created and id_ not in edited],
            stale=merger.stale,
            index=indexed,
        )

    @contextmanager
    def _recording_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except (KapsoError, OSError) as error:
            self._record_error(name, str(error))

    def _record_error(self, name: str, why: str) -> None:
        if (error := f"{name}: {why}") not in self._errors:
            self._errors.append(error)
            self._operation.event(one_line(error, 400))


def _check_source(source: object) -> AnySource:
    """Return `source` as one of the known kinds, or raise `InputError`."""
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


def _source_name(source: AnySource) -> str:
    """Return a name for `source` in messages, without any secret."""
    if isinstance(source, Source.Repo):
        return public_address(source.url) if is_url(source.url) else source.url
    if isinstance(source, Source.Solution):
        return str(source.obj.code_path)
    return f"{type(source).__name__} on {one_line(PublishingRedactor()(str(source.query)), 80)!r}"


def _add_solution_page(drafts: Drafts, solution: Any, home: Citation) -> str:
    """Add a page on a solution that has no journal, from what its own fields say of it."""
    mask, score = PublishingRedactor(), getattr(solution, "final_score", None)
    goal, logs = mask(str(solution.goal)), getattr(solution, "experiment_logs", [])
    scored = f" Its reported score is {number(score)}." if isinstance(score, int | float) else ""
    body = [PageBlock("Goal", "heading"), PageBlock(goal)]
    if logs:
        listed = "\n".join(f"* {one_line(mask(str(log)), 400)}" for log in logs[-40:])
        body += [PageBlock("Experiments", "heading"), PageBlock(listed)]
    overview = f"A solution for: {topic(goal).rstrip('.')}.{scored}"
    return drafts.add("Workflow", "Solution", topic(goal) or "A solution", overview, body, [home])
