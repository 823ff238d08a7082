"""This module opens the lesson bank and the knowledge index for a campaign.

It is passed to the campaign as an argument, since the campaign's package may import neither.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path

from kapso.brief.provider import ContextProvider
from kapso.campaign.sources import Ask, ContextSources
from kapso.config import Config
from kapso.errors import KapsoError
from kapso.journal.launch import Launch
from kapso.journal.records import BankPinned, ReferenceKind
from kapso.journal.store import Journal


@asynccontextmanager
async def open_sources(
    journal: Journal, config: Config, ask: Ask | None, say: Callable[[str], None]
) -> AsyncIterator[ContextSources]:
    """Yield the sources that briefs and tools draw on: lesson cards and wiki pages, if any."""
    launch = journal.latest(Launch)
    mode = config.mode(launch.mode)
    wanted = mode.knowledge_search
    providers: dict[ReferenceKind, ContextProvider] = {}
    with ExitStack() as opened:
        try:
            if (bank := config.learning.bank.folder(launch.bank)).exists() or journal.find(
                BankPinned
            ):
                from kapso.lessons import serving

                if cards := serving.open_provider(bank, config, journal):
                    providers["card"] = opened.enter_context(closing(cards))
        except KapsoError as error:  # the user may not even know of the default bank
            say(f"No lessons are served: {error}")
        if not (launch.kg_index and wanted.enabled):
            yield ContextSources(journal, providers)
            return
        from kapso.knowledge.page_provider import open_provider

        pages = await open_provider(
            Path(launch.kg_index),
            config,
            goal=launch.goal,
            search_type=wanted.type,
            ask=ask,
            say=say,
        )
        providers["page"] = opened.enter_context(closing(pages))
        yield ContextSources(
            journal, providers, pages.starter_repository, mode.context_manager.type != "plain"
        )
