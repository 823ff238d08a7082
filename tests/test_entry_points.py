"""The command finds the extensions of an installed package."""

import json
import os

from tests.support.projects import PROJECT, kapso, write

PACKAGE = {
    "mine-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: mine\nVersion: 1\n",
    "mine-1.dist-info/entry_points.txt": """
        [kapso.agents]
        counter = mine:Counter
        [kapso.strategies]
        twice = mine:Twice
    """,
    "mine.py": """
        from kapso import Proposal, Report

        class Counter:
            def __init__(self, setup): pass
            async def run(self, task):
                (task.worktree / "solution.py").write_text(f"VALUE = {10 * task.id}")
                return Report("Counted")

        class Twice:
            def propose(self, situation):
                return Proposal(parent=0) if len(situation.history.experiments) < 2 else None
    """,
}


def test_an_agent_and_a_strategy_come_from_entry_points(scenario):
    site = write(scenario.folder / "site", PACKAGE)
    write(scenario.folder, {"config.yaml": "modes: {GENERIC: {search_strategy: {type: twice}}}"})
    done = kapso(
        *("evolve", "-g", "Maximize the score", "--initial-repo", write(scenario.repo, PROJECT)),
        *("-a", "counter", "--config", "config.yaml", "--json"),
        env=os.environ | {"PYTHONPATH": str(site)},
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [(each["parent"], each["score"]) for each in result["experiments"]] == [(0, 10), (0, 20)]
    assert result["stopped_reason"] == "finished"
