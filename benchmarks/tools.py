"""What tools and memory cost, on a made-up chain of 10,000 experiments.

python benchmarks/tools.py
"""

import asyncio
import random
import time
from contextlib import contextmanager

from kapso.brief.repo_memory import RepoMemory
from kapso.campaign.tool_access import ToolAccess
from kapso.config import load_config
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Claim, Experiment, Result, Submission
from kapso.runtime.process import ProcessRunner
from kapso.tools.toolkit import open_toolkit

COUNT = 10_000
WORDS = [f"word{at}" for at in range(500)]


@contextmanager
def timed(what, times=1):
    start = time.perf_counter()
    yield range(1, times + 1)
    print(f"{what}: {(time.perf_counter() - start) / times * 1000:.2f} ms")


def chain():
    history, chance = History(), random.Random(0)
    for n in range(1, COUNT + 1):
        idea = "made the " + " ".join(chance.sample(WORDS, 10))
        claims = (Claim(section="speed", text=idea, evidence={f"{n % 50}.py": "blob"}),)
        history.experiments[n] = Experiment(id=n, parent=n - 1, branch="", agent="")
        history.submissions[n] = Submission(
            experiment=n, commit="", tree="", summary=idea, changed=("1.py",), claims=claims
        )
        history.results[n] = Result(experiment=n, status="scored", score=n, metrics={"score": n})
    return history


async def main():
    history, config = chain(), load_config()
    with timed("repo memory, for each experiment", COUNT) as numbers:
        for number in numbers:
            RepoMemory.of(history, number, lambda path: "blob", [])
    objective = Objective(metric="score", direction="maximize")
    access = ToolAccess(history.experiments[COUNT], history, objective, *[str] * 6)
    async with open_toolkit(config.tools, ProcessRunner(config.limits)) as toolkit:
        with timed("offering the tools to a run that does not connect", 1000) as runs:
            for _ in runs:
                async with toolkit.serve(toolkit.tools(access)):
                    pass
        use = {tool.name: tool.function for tool in toolkit.tools(access)}
        for what, times in (("first search, which indexes", 1), ("later searches", 20)):
            with timed(what, times) as searches:
                for at in searches:
                    await use["search_similar_experiments"](query=f"made the word{at} word77")
        with timed("top experiments"):
            await use["get_top_experiments"]()


if __name__ == "__main__":
    asyncio.run(main())
