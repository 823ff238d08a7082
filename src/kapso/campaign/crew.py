"""Who works on a campaign. Choosing them spends nothing, so a wrong choice costs nothing."""

from dataclasses import dataclass

from kapso.agents.auto import choose_agent
from kapso.agents.base import AgentSetup, CodingAgentFactory, CodingAgentInterface
from kapso.config import Config, Mode
from kapso.errors import InputError
from kapso.journal.launch import AgentChosen, Launch
from kapso.runtime.model import ModelClient
from kapso.runtime.process import ProcessRunner
from kapso.search.base import SearchStrategy, SearchStrategyFactory

EXTERNAL = "external"


@dataclass(frozen=True)
class Crew:
    chosen: AgentChosen
    agent: CodingAgentInterface | None
    """None for an agent outside, which takes experiments by command."""
    model: ModelClient | None
    strategy: SearchStrategy
    workers: int
    mode: Mode


def hire(
    launch: Launch, config: Config, earlier: AgentChosen | None, runner: ProcessRunner
) -> Crew:
    """A resumed campaign keeps the agent that `auto` chose for it."""
    mode = config.mode(launch.mode)
    wanted = mode.coding_agent
    command = launch.agent_command or wanted.command
    name = launch.model or wanted.model
    if earlier:
        chosen = earlier.model_copy(update={"model": name or earlier.model})
    else:
        choice = choose_agent(launch.coding_agent or wanted.type, name, command, config.models)
        chosen = AgentChosen(agent=choice.agent, model=choice.model, why=choice.why)
    make_agent = None if chosen.agent == EXTERNAL else CodingAgentFactory.lookup(chosen.agent)
    needs_client = not hasattr(make_agent, "answer")  # an `Adviser` calls its model itself
    model = (
        ModelClient(chosen.model, config.models, runner) if chosen.model and needs_client else None
    )
    if model and config.budget.cost_budget and not model.priced:
        raise InputError(
            f"The price of {model.name} is unknown, so a cost budget cannot be kept. Set "
            f"input_price and output_price under models.overrides.{model.name} in the config, "
            "or drop the budget."
        )
    priced = config.budget.cost_budget is not None
    setup = AgentSetup(config.agents, model, command, chosen.model, config.models, priced)
    agent = make_agent(setup) if make_agent else None
    make_strategy = SearchStrategyFactory.lookup(mode.search_strategy.type)
    try:
        strategy = make_strategy(**mode.search_strategy.params)
    except TypeError as error:
        raise InputError(
            f"search_strategy.params do not fit {mode.search_strategy.type}: {error}"
        ) from None
    return Crew(chosen, agent, model, strategy, launch.workers or mode.workers, mode)
