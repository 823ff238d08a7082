"""The planner asks the search strategy what to try next, and makes that an experiment."""

from functools import cached_property
from random import Random

from kapso.campaign.context import CampaignContext
from kapso.campaign.operators import merge_changes, prunable_hunks
from kapso.campaign.setup.agent_selection import TUNER, AgentSelection
from kapso.campaign.tasks import TaskBuilder
from kapso.campaign.tunable import Tunables
from kapso.journal.objective import Objective
from kapso.journal.records import EvaluatorSpec, Experiment
from kapso.scoring.evidence import Evidence
from kapso.search.base import Proposal, Situation

OPERATOR_AGENTS = {"tune": TUNER, "merge": "merge", "prune": "prune"}


class Planner:
    """Describes the campaign to its strategy as a `Situation`, and reads the `Proposal`."""

    def __init__(
        self, context: CampaignContext, tasks: TaskBuilder, selection: AgentSelection
    ) -> None:
        self._tasks = tasks
        self._context = context
        self._history = context.history
        self._budget = context.budget
        self._selection = selection
        self._objective = context.journal.latest(Objective)
        self._tunables = Tunables(context, tasks.rules)
        self._tunables.check_and_announce(selection)

    def next(self, *, goal_achieved: bool = False) -> Experiment | None:
        """Return the next experiment, or None if the strategy has none now."""
        id_ = len(self._history.experiments) + 1
        proposal = self._selection.strategy.propose(self._situation(id_, goal_achieved))
        if proposal is None or (goal_achieved and proposal.operator != "prune"):
            return None
        if (agent := self._agent(proposal)) is None:
            return None
        # Whoever works on the code next can mend a declaration that keeps the tuner out.
        problem = self._tunables.problems.get(proposal.parent)
        return Experiment(
            id=id_,
            parent=proposal.parent,
            branch=self._branch(id_, proposal),
            agent=agent,
            operator=proposal.operator,
            advice="\n".join(filter(None, [proposal.advice, problem])),
            merged=proposal.merged,
            trials=proposal.trials,
        )

    def _agent(self, proposal: Proposal) -> str | None:
        """Name who runs the proposal. A tuner with nothing to try gives way to another agent."""
        if operator := OPERATOR_AGENTS.get(proposal.operator):
            return operator
        agent = proposal.agent or self._selection.chosen.agent
        if agent != TUNER or self._has_points_left(proposal.parent):
            return agent
        other = next((name for name in self._selection.agents if name != TUNER), None)
        if other is None and not self._budget.in_flight:
            self._context.progress.event("The tuner finds no values left to try.")
        return other

    def _has_points_left(self, experiment: int) -> bool:
        """Say whether a new study is sure of a trial, even if those in flight use all theirs."""
        budget, usual = self._budget, self._context.config.agents.tuner.evaluations
        if not self._tunables.can_tune(experiment):
            return False
        studies = [id_ for id_ in budget.in_flight if self._history.experiments[id_].agent == TUNER]
        taken = len(self._history.evaluations) + sum(
            1 + (budget.trials_for(id_) or usual) for id_ in studies
        )
        return not studies or taken < self._tunables.combinations(experiment)

    def _situation(self, id_: int, goal_achieved: bool) -> Situation:
        context, budget = self._context, self._budget
        return Situation(
            history=self._history,
            objective=self._objective,
            in_flight=[self._history.experiments[each] for each in budget.in_flight],
            agents=list(self._selection.agents) or [self._selection.chosen.agent],
            random=Random(context.seed_for(id_)),
            experiments_left=budget.experiments_left(),
            evaluations_left=budget.affordable(),
            seconds_per_dollar=budget.seconds_per_dollar(),
            can_tune=lambda id_: self._has_operators and self._tunables.can_tune(id_),
            can_merge=lambda onto, other: (
                self._has_operators and bool(merge_changes(context, onto, other))
            ),
            prunable_parts=self._prunable_parts,
            has_learned_values=lambda: self._has_learned_values,
            goal_achieved=goal_achieved,
            declares_more=self._tunables.declares_more,
        )

    @cached_property
    def _has_operators(self) -> bool:
        """Whether tune, merge and prune may run: not for an external agent, or a judged goal."""
        judged = bool(self._context.journal.latest(EvaluatorSpec).criteria)
        return bool(self._selection.agents) and not judged

    @cached_property
    def _has_learned_values(self) -> bool:
        """Whether the lesson bank has values for the tuner to try on this code."""
        tasks, best = self._tasks, self._history.best
        if "card" not in tasks.sources.providers:
            return False
        id_ = len(self._history.experiments) + 1
        study = Experiment(id=id_, parent=best, branch="", agent=OPERATOR_AGENTS["tune"])
        with self._context.worktree(
            "evaluation", self._context.history.commit_of(best)
        ) as worktree:
            return tasks.sources.has_values(study, tasks.brief(study, worktree))

    def _prunable_parts(self) -> int:
        """Count the best's hunks.

        Under noise none is prunable, since a small gain would not show.
        """
        if not self._has_operators or Evidence(self._objective, self._history).noisy():
            return 0
        return len(
            prunable_hunks(self._context, self._context.history.commit_of(self._history.best))
        )

    def _branch(self, id_: int, proposal: Proposal) -> str:
        if proposal.operator != "debug":
            return f"kapso/exp-{id_:03}"
        root, depth = self._history.debug_root(proposal.parent)
        return f"kapso/exp-{root:03}-debug-{depth + 1}"
