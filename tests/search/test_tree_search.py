"""The tree search and its operators, in whole campaigns."""

import asyncio
from pathlib import Path

import pytest

from kapso import InputError, register_agent, register_strategy
from kapso.agents.base import Report
from kapso.search.base import Proposal
from tests.support.projects import PROJECT, git, scores, statuses, value, write

BROKEN = {"solution.py": "VALUE = undefined\n"}
PARTS = {
    "evaluate.py": "import solution\nprint('score:', len(solution.A + solution.B))",
    "solution.py": 'A = "x"\n\n\nUNUSED = ""\n\n\nB = "x"\n',
}


def evolve(scenario, steps, operators, files=PROJECT, mode="GENERIC", params=None, **options):
    settings = {"search_strategy": {"params": {"operators": operators, **(params or {})}}}
    options = {"workers": 1} | options
    return scenario.evolve(steps, files, mode=mode, config={"modes": {mode: settings}}, **options)


def column(result, name):
    return [experiment[name] for experiment in result.metadata["experiments"]]


def setting(**texts):
    async def step(task):
        code = (task.worktree / "solution.py").read_text().splitlines()
        names = [line.partition(" =")[0] for line in code]
        lines = [
            f'{name} = "{texts[name]}"' if name in texts else line
            for name, line in zip(names, code, strict=True)
        ]
        return {"solution.py": "\n".join(lines) + "\n"}

    return step


def test_a_failure_is_debugged_on_its_own_branch(scenario):
    result = evolve(scenario, [value(2), BROKEN, value(5), value(6)], ["debug"])
    assert column(result, "branch") == [
        "kapso/exp-001",
        "kapso/exp-002",
        "kapso/exp-002-debug-1",
        "kapso/exp-004",
    ]
    assert column(result, "parent") == [0, 1, 2, 3]
    assert "NameError" in scenario.agent.briefs[3]
    assert git(scenario.out, "show", "kapso/exp-002-debug-1:solution.py") == "VALUE = 5"


def test_debugging_ends_at_its_depth(scenario):
    steps = [{"solution.py": f"VALUE = undefined_{n}"} for n in range(5)]
    result = evolve(scenario, steps, ["debug"], PROJECT | BROKEN, goal="Fix the code")
    assert column(result, "operator") == ["draft", "debug", "debug", "draft", "debug"]
    assert column(result, "branch")[2] == "kapso/exp-001-debug-2"


def test_a_stall_asks_for_another_strategy_and_then_for_a_fresh_look(scenario):
    result = evolve(scenario, [value(9), *(value(-n) for n in range(7))], ["explore"])
    assert column(result, "operator") == [*["improve"] * 5, "explore", "improve", "restart"]
    assert "different algorithm" in scenario.agent.briefs[6]
    assert "step 6" in scenario.agent.briefs[7]
    assert "step 7" not in scenario.agent.briefs[8]


def test_the_wide_mode_starts_with_drafts(scenario):
    result = evolve(scenario, [value(n) for n in range(2, 7)], [], mode="TREE_SEARCH")
    assert column(result, "parent") == [0, 0, 0, 3, 4]


def test_parallel_workers_are_told_what_the_others_try(scenario):
    evolve(scenario, [value(2), value(3), value(4)], [], workers=3)
    advice = [
        text.partition("Other workers are on this code")[2]
        for text in scenario.agent.briefs.values()
    ]
    assert [bool(text) for text in advice] == [False, True, True]
    assert advice[2].partition("\n")[0].count(" / ") == 1


def test_two_independent_gains_are_merged_without_an_agent(scenario):
    async def idle(task):
        await asyncio.sleep(0.3)

    result = evolve(
        scenario,
        [setting(A="xxx"), setting(B="xxxx"), idle],
        ["merge"],
        PARTS,
        workers=2,
        max_iterations=6,
    )
    (merge,) = [each for each in result.metadata["experiments"] if each["operator"] == "merge"]
    assert (merge["score"], result.final_score) == (7, 7)
    assert merge["id"] not in scenario.agent.calls


def test_a_new_structure_is_tuned_without_an_agent(scenario):
    files = {
        "evaluate.py": "import solution\nprint('score:', -abs(solution.f() - 3))",
        "solution.py": "f = int\n",
    }
    structure = {"solution.py": "RATE = 1.0  # kapso: 0..9\n\ndef f():\n    return RATE\n"}
    result = evolve(scenario, [structure, {}, {}], ["tune"], files)
    assert column(result, "agent")[:2] == ["scripted", "tuner"]
    assert result.final_score == pytest.approx(0, abs=0.1)


def test_a_paid_evaluator_is_not_flooded_with_trials(scenario):
    files = PROJECT | {"evaluate.py": PROJECT["evaluate.py"] + "print('cost_usd: 0.5')"}
    result = evolve(scenario, [value(n) for n in range(2, 8)], ["tune"], files, tune="VALUE")
    assert column(result, "agent") == ["scripted"] * 6


@pytest.mark.parametrize(("options", "experiments"), [({"target": 6}, 2), ({}, 10)])
def test_at_the_end_what_did_not_help_is_dropped(scenario, options, experiments):
    steps = [setting(A="xxx", UNUSED="clutter", B="xxx"), {}]
    result = evolve(scenario, steps, ["prune"], PARTS, max_iterations=10, **options)
    assert (len(scores(result)), column(result, "operator")[-1]) == (experiments, "prune")
    assert (result.final_score, result.improved) == (6, True)
    assert Path(result.code_path, "solution.py").read_text() == PARTS["solution.py"].replace(
        '"x"', '"xxx"'
    )


def test_the_budget_goes_to_the_agent_that_gains(scenario):
    class Climber:
        async def run(self, task):
            write(task.worktree, value(task.id + 1))
            return Report("climb")

    register_agent("climber")(lambda setup: Climber())
    mode = {"other_agents": [{"type": "climber"}], "search_strategy": {"params": {"operators": []}}}
    result = scenario.evolve(
        [{}], mode="GENERIC", config={"modes": {"GENERIC": mode}}, workers=1, max_iterations=30
    )
    assert column(result, "agent").count("climber") >= 24


@pytest.mark.parametrize("params", [{"operators": ["magic"]}, {"patience": 0}, {"colour": "red"}])
def test_wrong_params_are_named(scenario, params):
    with pytest.raises(InputError, match=next(iter(params))):
        evolve(scenario, [{}], [], params=params)


def test_a_strategy_of_ones_own(scenario):
    @register_strategy("always_from_the_start")
    class Sampling:
        def propose(self, situation):
            return Proposal(parent=0) if len(situation.history.experiments) < 2 else None

    config = {"modes": {"MINE": {"search_strategy": {"type": "always_from_the_start"}}}}
    result = scenario.evolve([value(2), value(3), value(4)], mode="MINE", config=config, workers=1)
    assert (column(result, "parent"), result.metadata["stopped_reason"]) == ([0, 0], "finished")


def test_a_cheap_first_stage_spares_hopeless_code_the_full_evaluation(scenario):
    files = PROJECT | value(100) | {"quick_check.py": PROJECT["evaluate.py"]}
    steps = [value(50), BROKEN, value(95), value(120), {"quick_check.py": "print('score: 999')"}]
    result = scenario.evolve(steps, files, screen_command="python quick_check.py")
    assert scores(result) == [None, None, 95, 120, None]
    assert statuses(result)[-1] == "invalid"
    assert "screened out: it has 50 where the best has 100" in result.experiment_logs[0]


def test_each_worker_has_its_own_gpus(scenario, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    files = PROJECT | {
        "evaluate.py": "import os, solution\nprint('score:', solution.VALUE * int(os.environ['CUDA_VISIBLE_DEVICES'][0]))"
    }
    steps = [f"echo $CUDA_VISIBLE_DEVICES; echo 'VALUE = {n}' > solution.py" for n in (10, 100)]
    result = scenario.evolve(steps, files, workers=2)
    assert (column(result, "summary"), scores(result)) == (["4,5", "6,7"], [40, 600])


def test_what_the_goal_may_have_asked_for_is_not_pruned(scenario):
    steps = [setting(A="xxx", UNUSED="a friendly title", B="xxx"), {}]
    result = evolve(
        scenario,
        steps,
        ["prune"],
        PARTS,
        goal="Maximize the score, and give it a title",
        direction="maximize",
        target=6,
    )
    assert "a friendly title" in Path(result.code_path, "solution.py").read_text()
