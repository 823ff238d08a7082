"""The evaluate gate lets an agent score its work without seeing the evaluator's private files."""

from kapso.campaign.tool_access import ToolAccess
from kapso.errors import OutOfBudget
from kapso.models.tool import Tool, as_tools
from kapso.tools.gates.history_gate import describe_score


def tools(access: ToolAccess) -> list[Tool]:
    """Return the tool that scores the agent's worktree."""

    async def evaluate() -> str:
        """Score the code with the real evaluator."""
        try:
            run = await access.evaluate()
        except OutOfBudget:
            return "No evaluations are left. Leave your best code in place and finish."
        if run.score is None:
            return f"Failed: {run.failure}\n{run.diagnostics}"
        score = describe_score(run.score, run.metrics, access.objective)
        return f"Score: {score}\n{run.diagnostics}"

    return as_tools(evaluate)
