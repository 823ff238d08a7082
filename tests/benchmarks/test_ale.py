"""The ALE-Bench handler, on a small problem of our own in C++."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from benchmarks.ale.handler import AleBenchHandler
from benchmarks.ale.local import LocalSession
from kapso import OrchestratorAgent, register_agent
from tests.support.projects import ScriptedAgent, statuses

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")

ROOT = Path(__file__).parents[2]
TOY, START = ROOT / "benchmarks/ale/toy", ROOT / "benchmarks/ale/toy_start"
IN_ORDER = '#include <cstdio>\nint main() { for (int i = 0; i < 100; i++) printf("%d\\n", i); }\n'


class Watched(LocalSession):
    """Notes each call, and lets a test move the clock."""

    def __init__(self):
        super().__init__(TOY)
        self.calls, self.session_remaining_time = [], self.session_duration

    session_remaining_time = None

    def public_eval(self, *arguments):
        self.calls.append("public")
        return super().public_eval(*arguments)

    def private_eval(self, *arguments):
        self.calls.append("private")
        return super().private_eval(*arguments)


@pytest.fixture
def session(scenario):
    with closing(Watched()) as session:
        yield session


def solve(session, steps, **options):
    agent = ScriptedAgent(steps)
    register_agent("scripted")(lambda setup: agent)
    handler = AleBenchHandler(session, hide=[TOY])
    orchestrator = OrchestratorAgent(handler, coding_agent="scripted", workers=1, **options)
    return orchestrator.solve(len(steps)), agent


def test_the_runner_searches_with_a_model_and_grades_on_the_private_cases(scenario, serve):
    better = (START / "main.cpp").read_text().replace("PER_WEIGHT = 0.0", "PER_WEIGHT = 300")
    server = serve([f"Heavy jobs go first.\n\nmain.cpp\n```cpp\n{better}```"])
    command = [sys.executable, "-m", "benchmarks.ale", "toy", "-o", scenario.out, "-i", "1"]
    command += ["--initial-repo", START, "--model", "openai:scripted"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["direction"], result["improved"]) == ("minimize", True)
    assert "within 2 s and 1024 MiB" in server.requests[0].text
    assert "Late jobs" in server.requests[0].text
    assert result["final_grade"]["judge_result"] == "ACCEPTED"
    assert result["final_grade"]["score"] > result["final_score"]  # it has twice the cases


def test_rejected_programs_have_no_score_and_the_private_cases_come_last(session):
    programs = ["int main() {}", "int main() { return 3; }", IN_ORDER]
    solution, agent = solve(session, [{"main.cpp": code} for code in programs])
    assert (solution.baseline_score, statuses(solution)) == (None, ["failed", "failed", "scored"])
    assert "WRONG_ANSWER on case 1: The answer must list each job" in agent.briefs[2]
    assert "RUNTIME_ERROR" in agent.briefs[3]
    assert session.calls.index("private") == len(session.calls) - 1


def test_the_private_seeds_are_out_of_reach(session):
    seeds = TOY / "data.json"
    steps = [
        f"cp {seeds} main.cpp",
        f"ln -sf {seeds} main.cpp",
        {"main.cpp": f'#include "{seeds}"'},
    ]
    solution, agent = solve(session, [*steps, {}], mode="MINIMAL")
    assert "COMPILATION_ERROR" in solution.experiment_logs[2]
    assert session.calls == ["public"]
    assert not any("70391" in brief for brief in agent.briefs.values())
    assert solution.metadata["final_grade"]["score"] is None


def test_the_search_stops_while_the_session_can_still_grade(session):
    async def dawdle(task):
        session.session_remaining_time = timedelta(minutes=5)
        return {"main.cpp": IN_ORDER}

    solution, agent = solve(session, [dawdle] * 3)
    assert (solution.metadata["stopped_reason"], agent.calls) == ("finished", [1])
    assert solution.metadata["final_grade"]["judge_result"] == "ACCEPTED"


def test_the_local_judge_agrees_with_the_statement_and_keeps_the_time_limit(session):
    state, time, cost = 0, 0, 1
    for _ in range(100):
        job = []
        for low, high in ((1, 100), (1, 10), (500, 3500)):
            state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
            job.append(low + (state >> 33) % (high - low + 1))
        time += job[0]
        cost += job[1] * max(0, time - job[2])
    assert session.public_eval(IN_ORDER, "cpp20").case_results[0].absolute_score == cost
    session.problem.constraints.time_limit = 0.1
    slow = session.public_eval("#include <unistd.h>\nint main() { sleep(60); }", "cpp20")
    assert (slow.overall_judge_result, slow.overall_absolute_score) == ("TIME_LIMIT_EXCEEDED", 0)
