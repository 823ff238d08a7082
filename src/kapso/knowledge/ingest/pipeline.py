"""`learn_knowledge`: read the sources side by side, merge their pages in, index, and publish."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from kapso.agents.model_session import ModelSession
from kapso.errors import InputError, KapsoError
from kapso.knowledge.indexing import upsert_pages
from kapso.knowledge.ingest.ingestors import AnySource, Ingestor, checked, name_of
from kapso.knowledge.ingest.merger import Extraction, Merger, Pair
from kapso.knowledge.ingest.publishing import Staging
from kapso.knowledge.ingest.results import MergeResult, PipelineResult
from kapso.knowledge.ingest.wiki import Wiki
from kapso.knowledge.pages import WikiPage
from kapso.knowledge.stores.base import open_store
from kapso.operation import Operation
from kapso.text import clip, json_object, macros, one_line

SOURCES_AT_ONCE = 4
MOST_JUDGED = 20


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
    staging = Staging.at(github_org, private) if github_org else None
    index = None if skip_merge else kg_index
    store = None
    if index and index.exists():
        store = operation.resources.enter_context(closing(open_store(index, settings)))
        store.info()  # an index that cannot be used is refused before any work
    wiki = operation.resources.enter_context(closing(Wiki(folder, store)))
    session = await operation.open_model(model or settings.model)
    with wiki.locked():
        return await _Pipeline(operation, session, Merger(wiki, not skip_merge)).run(
            wanted, index, staging
        )


class _Pipeline:
    def __init__(self, operation: Operation, session: ModelSession | None, merger: Merger) -> None:
        self._operation, self._session, self._merger = operation, session, merger
        self._wiki = merger.wiki
        self._errors: list[str] = []
        self._turns = asyncio.Semaphore(SOURCES_AT_ONCE)

    async def run(
        self, sources: Sequence[AnySource], index: Path | None, staging: Staging | None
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

    async def _judge(self, session: ModelSession, pairs: list[Pair]) -> list[Pair]:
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
