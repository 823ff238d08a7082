"""Agent selection makes a campaign's agents, models and search strategy. It spends nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kapso.agents.auto import choose_agent
from kapso.agents.base import AgentSetup, CodingAgentFactory, CodingAgentInterface, SupportsAsk
from kapso.config import Config, Mode, StrategyChoice
from kapso.errors import InputError
from kapso.journal.launch import AgentChosen, Launch
from kapso.models.client import ModelClient
from kapso.runtime.process import ProcessRunner
from kapso.search.base import SearchStrategy, SearchStrategyFactory

EXTERNAL = "external"
TUNER = "tuner"


@dataclass(frozen=True)
class AgentSelection:
    """Who works on a campaign, and how."""

    chosen: AgentChosen
    agents: Mapping[str, CodingAgentInterface]
    """By the name that their experiments bear. Empty for an external agent."""
    models: Sequence[ModelClient]
    model: ModelClient | SupportsAsk | None
    """Who answers the campaign's own questions: to read the goal, to audit and to judge."""
    strategy: SearchStrategy
    workers: int
    mode: Mode

    @property
    def agent(self) -> CodingAgentInterface | None:
        return self.agents.get(self.chosen.agent)

    @property
    def can_audit(self) -> bool:
        is_small = isinstance(self.model, ModelClient) and self.model.embedded
        return self.mode.audit and self.model is not None and not is_small

    @property
    def tunes_alone(self) -> bool:
        return list(self.agents) == [TUNER]

    @property
    def runs_tuner(self) -> bool:
        return runs_tuner(self.chosen, self.mode)


def runs_tuner(chosen: AgentChosen, mode: Mode) -> bool:
    """Say whether the tuner can get a turn, as an agent or as the `tune` operator."""
    if chosen.agent == EXTERNAL:
        return False
    if TUNER in (chosen.agent, *(other.type for other in mode.other_agents)):
        return True
    strategy = mode.search_strategy
    operators = strategy.params.get("operators")
    return strategy.type != "linear" and (not isinstance(operators, list) or "tune" in operators)


def select_agents(
    launch: Launch, config: Config, earlier: AgentChosen | None, runner: ProcessRunner
) -> AgentSelection:
    """Make the agents that the launch asks for. A resume keeps what `auto` chose `earlier`."""
    mode = config.mode(launch.mode)
    wanted = mode.coding_agent
    command, name = launch.agent_command or wanted.command, launch.model or wanted.model
    if earlier:
        chosen = earlier.model_copy(update={"model": name or earlier.model})
    else:
        choice = choose_agent(
            launch.coding_agent or wanted.type, name, command, config.models, config.agents
        )
        chosen = AgentChosen(agent=choice.agent, model=choice.model, why=choice.why)
    agent, model = _make_agent(chosen.agent, chosen.model, command, config, runner)
    made = {chosen.agent: (agent, model)}
    for other in mode.other_agents if agent else ():
        choice = choose_agent(other.type, other.model, other.command, config.models, config.agents)
        label = " ".join(filter(None, [choice.agent, choice.model, other.command]))
        made.setdefault(
            label, _make_agent(choice.agent, choice.model, other.command, config, runner)
        )
    # Alone, the tuner has nothing to draft or debug, and goes on with one study.
    return AgentSelection(
        chosen=chosen,
        agents={label: each for label, (each, _) in made.items() if each},
        models=[client for _, client in made.values() if client],
        model=agent if isinstance(agent, SupportsAsk) else model,
        strategy=_strategy(
            StrategyChoice(type="linear") if list(made) == [TUNER] else mode.search_strategy
        ),
        workers=launch.workers or mode.workers,
        mode=mode,
    )


def _make_agent(
    kind: str, name: str | None, command: str | None, config: Config, runner: ProcessRunner
) -> tuple[CodingAgentInterface | None, ModelClient | None]:
    make_agent = None if kind == EXTERNAL else CodingAgentFactory.lookup(kind)
    needs_client = name and not hasattr(
        make_agent, "answer"
    )  # an `SupportsAsk` calls its own model
    model = ModelClient(name, config.models, runner) if name and needs_client else None
    has_budget = config.budget.cost_budget is not None
    if model and has_budget and not model.priced:
        raise InputError(
            f"The price of {model.name} is unknown, so a cost budget cannot be kept. Set "
            f"input_price and output_price under models.overrides.{model.name} in the config, "
            "or drop the budget."
        )
    setup = AgentSetup(config.agents, model, command, name, config.models, has_budget)
    return make_agent(setup) if make_agent else None, model


def _strategy(choice: StrategyChoice) -> SearchStrategy:
    make_strategy = SearchStrategyFactory.lookup(choice.type)
    try:
        return make_strategy(**choice.params)
    except TypeError as error:
        raise InputError(f"search_strategy.params do not fit {choice.type}: {error}") from None
