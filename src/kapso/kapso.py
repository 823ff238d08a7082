"""The `Kapso` class is the Python interface.

Each method loads its part of the engine on first use.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from inspect import getdoc, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kapso.config import Config, load_config, read_config
from kapso.deployment.base import DeployStrategy as DeployStrategy
from kapso.errors import InputError
from kapso.evolve_options import as_parameter, options_of

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult
    from kapso.deployment.software import Software
    from kapso.journal.records import Request
    from kapso.knowledge.base import KnowledgeHit
    from kapso.knowledge.ingest.pipeline_result import PipelineResult
    from kapso.knowledge.knowledge_base import KnowledgeBase
    from kapso.lessons.lesson_result import LessonResult, MemoryStatus
    from kapso.operation import Operation
    from kapso.research.findings import ResearchDepth, ResearchFindings, ResearchMode
    from kapso.scoring.callback import IterationEvaluator
    from kapso.status.reporter import StatusCallback
    from kapso.status.view import OperationStatusView

StrPath = str | os.PathLike[str]
T = TypeVar("T")
_KEYWORDS = options_of("python")


class Kapso:
    """Runs campaigns, researches, learns and deploys.

    `config_path` names a YAML file that is laid over the packaged config. `kg_index` names a
    knowledge index, which turns knowledge search on. `bank` is the lesson bank's folder.

    Each long method reports its progress on stderr unless `quiet`, and passes its status to
    `on_status`. Input that cannot work raises `InputError`, which names the cause and the remedy.
    """

    def __init__(
        self,
        config_path: StrPath | None = None,
        kg_index: StrPath | None = None,
        bank: StrPath | None = None,
    ) -> None:
        self._layer = None if config_path is None else read_config(config_path)
        self._kg_index = _absolute(kg_index)
        self._bank = _absolute(bank)
        if self._kg_index and not self._kg_index.is_file():
            raise InputError(f"There is no index at {kg_index}. Make one with index_kg.")
        self._knowledge: KnowledgeBase | None = None
        self._clients = ExitStack()
        weakref.finalize(self, self._clients.close)

    def evolve(
        self,
        goal: str | None = None,
        context: Sequence[object] | None = None,
        output_path: StrPath | None = None,
        initial_repo: StrPath | None = None,
        max_iterations: int | None = None,
        time_budget_minutes: float | None = None,
        cost_budget: float | None = None,
        finalization_reserve_minutes: float | None = None,
        resume: bool = False,
        iteration_evaluator: IterationEvaluator | None = None,
        iteration_evaluator_failure_policy: str = "record",
        mode: str | None = None,
        coding_agent: str | None = None,
        eval_dir: StrPath | None = None,
        data_dir: StrPath | None = None,
        additional_context: str = "",
        serving_scope: dict[str, str] | None = None,
        on_status: StatusCallback | None = None,
        **options: Any,
    ) -> SolutionResult:
        """Run a campaign of experiments toward `goal`, and deliver the best code.

        Ctrl-C ends the campaign with the best so far. Each parameter is declared and explained in
        `kapso/evolve_options.py`, and `help(Kapso.evolve)` lists them all.
        """
        arguments = {name: value for name, value in locals().items() if name in _KEYWORDS}
        if unknown := options.keys() - _KEYWORDS.keys():
            raise TypeError(f"Kapso.evolve() got an unexpected keyword argument {min(unknown)!r}")
        arguments |= options | {
            "config": self._layer,
            "kg_index": self._kg_index,
            "bank": self._bank,
        }
        from kapso.campaign.lifecycle import evolve
        from kapso.tools.context_sources import open_sources
        from kapso.tools.toolkit import open_toolkit

        return evolve(**arguments, open_toolkit=open_toolkit, open_sources=open_sources)

    def research(
        self,
        objective: str,
        *,
        mode: ResearchMode | Sequence[ResearchMode] = ("idea", "implementation"),
        depth: ResearchDepth = "deep",
        model: str | None = None,
        on_status: StatusCallback | None = None,
        quiet: bool = False,
    ) -> ResearchFindings:
        """Search the web for `objective`, and write up what the retrieved pages say.

        `mode` is `idea`, `implementation`, `study` or several of them, and `depth` is `light` or
        `deep`. `model` writes the findings; by default Kapso finds one.
        """
        from kapso.research.researcher import research

        work = partial(research, objective=objective, mode=mode, depth=depth, model=model)
        return self._operate("research", objective, work, on_status, quiet)

    def learn(
        self,
        source: SolutionResult | StrPath,
        *,
        trajectory_id: str | None = None,
        learner_version: str | None = None,
        exam: bool = True,
        push: bool | None = None,
        on_status: StatusCallback | None = None,
        model: str | None = None,
        quiet: bool = False,
    ) -> LessonResult:
        """Add what a finished campaign measured to the lesson bank.

        `source` is its result, its folder or a stored trajectory's id. `exam` first grades the bank
        against it, and `push` sends the lesson to the bank's `origin`.
        """
        from kapso.lessons.learning import learn

        place = _folder_of(source)
        work = partial(
            learn,
            source=place,
            bank=self._bank_folder,
            trajectory_id=trajectory_id,
            learner_version=learner_version,
            exam=exam,
            push=push,
            model=model,
        )
        return self._operate("learn", place, work, on_status, quiet)

    def learn_knowledge(
        self,
        *sources: object,
        wiki_dir: StrPath = "data/wikis",
        skip_merge: bool = False,
        kg_index: StrPath | None = None,
        github_org: str | None = None,
        is_private: bool | None = None,
        on_status: StatusCallback | None = None,
        model: str | None = None,
        quiet: bool = False,
    ) -> PipelineResult:
        """Turn `Source` variants and `ResearchFindings` into wiki pages, and merge them in."""
        from kapso.knowledge.ingest.pipeline import learn_knowledge

        self.close()
        work = partial(
            learn_knowledge,
            sources=sources,
            wiki_dir=Path(os.path.expanduser(wiki_dir)),
            skip_merge=skip_merge,
            kg_index=_absolute(kg_index) or self._kg_index,
            github_org=github_org,
            is_private=is_private,
            model=model,
        )
        return self._operate("learn_knowledge", str(wiki_dir), work, on_status, quiet)

    def index_kg(
        self,
        wiki_dir: StrPath | None = None,
        data_path: StrPath | None = None,
        save_to: StrPath | None = None,
        search_type: str | None = None,
        force: bool = False,
        *,
        on_status: StatusCallback | None = None,
        quiet: bool = False,
    ) -> str:
        """Index a wiki folder or a JSON graph, and return the path of the `.index` file."""
        from kapso.knowledge.indexing import index_kg

        self.close()
        work = partial(
            index_kg,
            wiki_dir=_absolute(wiki_dir),
            data_path=_absolute(data_path),
            save_to=_absolute(save_to),
            search_type=search_type,
            force=force,
        )
        return self._operate("index_kg", str(wiki_dir or data_path), work, on_status, quiet).path

    def search_knowledge(
        self,
        query: str,
        top_k: int = 10,
        *,
        page_types: str | Sequence[str] | None = None,
        domains: str | Sequence[str] | None = None,
        rerank: bool | None = None,
    ) -> list[KnowledgeHit]:
        """Return the pages of `kg_index` that best answer `query`, best first."""
        from kapso.knowledge.knowledge_base import KnowledgeBase

        if self._kg_index is None:
            raise InputError("Knowledge search is off. Pass kg_index to Kapso (--kg-index).")
        if self._knowledge is None:
            self._knowledge = KnowledgeBase(self._kg_index, self._config)
            self._clients.callback(self._knowledge.close)
        return self._knowledge.search(
            query, top_k, page_types=page_types, domains=domains, rerank=rerank
        )

    def deploy(
        self,
        solution: SolutionResult | StrPath,
        strategy: DeployStrategy | str = DeployStrategy.AUTO,
        env_vars: Mapping[str, str] | None = None,
        coding_agent: str | None = None,
        model: str | None = None,
        *,
        on_status: StatusCallback | None = None,
        quiet: bool = False,
    ) -> Software:
        """Turn a solution into running software."""
        from kapso.deployment.deploying import deploy

        return deploy(
            Path(_folder_of(solution)),
            self._config,
            goal=getattr(solution, "goal", None),
            strategy=strategy,
            env_vars=env_vars,
            coding_agent=coding_agent,
            model=model,
            on_status=on_status,
            quiet=quiet,
        )

    @property
    def memory(self) -> MemoryStatus:
        """What this agent knows, in its knowledge index and in its lesson bank."""
        from kapso.lessons.lesson_result import MemoryStatus

        return MemoryStatus.read(self._kg_index, self._bank_folder)

    def close(self) -> None:
        """Release the knowledge index and its clients. They open again when they are needed."""
        self._knowledge = None
        self._clients.close()

    @staticmethod
    def inbox(campaign: StrPath) -> list[Request]:
        """Return what the campaign is waiting on you for, oldest first."""
        from kapso.campaign.commands.replying import open_requests

        return open_requests(campaign)

    @staticmethod
    def inbox_ideas(campaign: StrPath) -> dict[int, str]:
        """Return each experiment's idea in one line, by its id."""
        from kapso.campaign.commands.replying import ideas

        return ideas(campaign)

    @staticmethod
    def reply(campaign: StrPath, request_id: int, note: str = "") -> SolutionResult | None:
        """Answer a request and, if its experiment has no other open, resume the campaign.

        Returns None if it has, or if the campaign needs your script's `iteration_evaluator`.
        """
        from kapso.campaign.commands.replying import record_reply

        if record_reply(campaign, request_id, note):
            return Kapso().evolve(output_path=campaign, resume=True)
        return None

    @staticmethod
    def status(path: StrPath) -> OperationStatusView:
        """Read a workspace, a status file, or the newest in a folder of either."""
        from kapso.status.view import OperationStatusView

        return OperationStatusView.read(path)

    @cached_property
    def _config(self) -> Config:
        return load_config(self._layer or {})

    @property
    def _bank_folder(self) -> Path:
        return self._config.learning.bank.folder(self._bank)

    def _operate(
        self,
        name: str,
        goal: str,
        work: Callable[[Operation], Awaitable[T]],
        on_status: StatusCallback | None,
        quiet: bool,
    ) -> T:
        from kapso.operation import operate

        return operate(name, str(goal), self._config, work, on_status=on_status, quiet=quiet)


def _document_options(evolve: Any) -> None:
    """Put every declared option into the signature and the docstring of `Kapso.evolve`."""
    own = signature(evolve)
    *positional, _ = own.parameters.values()
    keywords = (as_parameter(name) for name in _KEYWORDS if name not in own.parameters)
    evolve.__signature__ = own.replace(parameters=[*positional, *keywords])
    lines = (f"    {name}: {option.help}" for name, option in _KEYWORDS.items())
    evolve.__doc__ = "\n".join([getdoc(evolve) or "", "", "Args:", *lines])


_document_options(Kapso.evolve)


def _absolute(path: StrPath | None) -> Path | None:
    return Path(os.path.expanduser(path)).resolve() if path else None


def _folder_of(solution: object) -> str:
    place = getattr(solution, "code_path", solution)
    if not isinstance(place, str | os.PathLike):
        raise InputError(f"Expected a SolutionResult or a path, not {type(solution).__name__}.")
    return str(os.fspath(place))
