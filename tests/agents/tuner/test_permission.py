"""What the tuner may change, and when it gets a turn, in whole campaigns."""

import pytest

from kapso import InputError, Kapso
from tests.support.projects import kapso, statuses, write

# Fewer ROUNDS always score better, as with a weaker hash, a coarser grid or a smaller test split.
CODE = "ROUNDS = 600\nRATE = 1.0\n"
DECLARED = "ROUNDS = 600\nRATE = 1.0  # kapso: 0..9\n"
EVALUATOR = "from solution import *\nprint('score:', -abs(RATE - 3) - ROUNDS / 100)\n"


def project(code=CODE):
    return {"solution.py": code, "evaluate.py": EVALUATOR}


def with_agent(scenario, steps, code=CODE, **options):
    options = {"mode": "GENERIC", "workers": 1, "max_iterations": 4} | options
    return scenario.evolve(steps, project(code), **options)


def alone(scenario, code=CODE, **options):
    options = {"coding_agent": "tuner", "max_iterations": 1, "max_evaluations": 12} | options
    return scenario.evolve([], project(code), **options)


def column(result, name):
    return [experiment[name] for experiment in result.metadata["experiments"]]


def changed(scenario):
    """The names of the constants that the delivered code has with another value."""
    before, after = {}, {}
    exec(CODE, {}, before)
    exec((scenario.out / "solution.py").read_text(), {}, after)
    return {name for name in before if before[name] != after[name]}


def test_with_nothing_declared_it_stays_out_of_a_default_campaign(scenario):
    result = with_agent(scenario, [{"solution.py": CODE.replace("1.0", "2.0")}])
    assert column(result, "agent") == ["scripted"] * 4
    assert changed(scenario) == {"RATE"}


@pytest.mark.parametrize("start", ["1.0", "2.0", "0.5"], ids=["same", "better", "worse"])
def test_it_joins_when_an_agent_declares_a_constant_whatever_that_scores(scenario, start):
    result = with_agent(scenario, [{"solution.py": DECLARED.replace("1.0", start)}, {}])
    assert column(result, "agent")[:2] == ["scripted", "tuner"]
    assert result.final_score == pytest.approx(-6, abs=0.1)
    assert changed(scenario) == {"RATE"}


def test_it_leaves_when_an_agent_removes_the_declaration(scenario):
    steps = [{"solution.py": CODE.replace("1.0", "2.0")}]
    assert column(with_agent(scenario, steps, DECLARED), "agent") == ["scripted"] * 4


def test_an_agent_is_told_of_a_declaration_that_cannot_be_followed(scenario):
    result = with_agent(scenario, [{"solution.py": "ROUNDS = 600\nRATE = 2.5  # kapso: 0..2\n"}])
    assert column(result, "agent") == ["scripted"] * 4
    assert "solution.py:2: cannot follow `kapso: 0..2`" in scenario.agent.briefs[2]


def test_as_one_of_several_agents_it_waits_for_a_declaration(scenario):
    config = {"modes": {"GENERIC": {"other_agents": [{"type": "tuner"}]}}}
    result = with_agent(scenario, [{}], config=config, max_iterations=8)
    assert column(result, "agent") == ["scripted"] * 8


@pytest.mark.parametrize(("mode", "invited"), [("GENERIC", True), ("MINIMAL", False)])
def test_a_brief_invites_declarations_where_a_tuner_would_search_them(scenario, mode, invited):
    async def read_plain_brief(task):
        assert "kapso:" not in task.brief.fit(4000, plain=True).text

    with_agent(scenario, [read_plain_brief], mode=mode, max_iterations=1)
    assert ("# kapso: " in scenario.agent.briefs[1]) == invited


def test_alone_with_nothing_declared_it_lists_the_candidates_and_the_flag(scenario):
    repo = write(scenario.repo, project())
    command = ["evolve", "-g", "Maximize score", "--initial-repo", repo, "-o", scenario.out]
    refused = kapso(*command, "-a", "tuner")
    assert refused.returncode == 2
    for expected in ("ROUNDS = 600  (solution.py:1)", "RATE = 1.0", "--tune ROUNDS", "--tune '*'"):
        assert expected in refused.stderr
    assert "Measuring the baseline" not in refused.stderr
    assert not scenario.out.exists()


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        (DECLARED, {"protect": "solution.py"}, r"nothing that it may change.*\nNo constant was"),
        (CODE, {"protect": "solution.py", "tune": "*"}, "nothing that it may change"),
        (CODE, {"tune": ["RATE", "rounds"]}, r"(?s)--tune rounds matches no.*ROUNDS = 600"),
        (DECLARED, {"tune": "X", "coding_agent": "scripted"}, "--tune X matches no"),
        (DECLARED.replace("0..9", "9..0"), {}, "solution.py:2: cannot follow"),
    ],
)
def test_a_launch_that_cannot_tune_what_it_was_asked_to_is_refused(
    scenario, code, options, message
):
    with pytest.raises(InputError, match=message):
        alone(scenario, code, **options)


@pytest.mark.parametrize(
    ("code", "tune", "names"),
    [(DECLARED, None, {"RATE"}), (CODE, "RA*", {"RATE"}), (DECLARED, "ROUNDS", {"RATE", "ROUNDS"})],
)
def test_it_changes_what_is_declared_or_named_and_says_so(scenario, capsys, code, tune, names):
    alone(scenario, code, tune=tune, max_evaluations=20)
    assert changed(scenario) == names
    [line] = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Tunable")]
    assert set(line.replace(",", "").split()[1:]) == names


def test_a_star_also_covers_constants_that_an_agent_writes_later(scenario):
    start = "ROUNDS = RATE = len('x')\n"
    result = with_agent(
        scenario, [{"solution.py": "ROUNDS = 0\nRATE = 2.0\n"}, {}], start, tune="*"
    )
    assert "tuner" in column(result, "agent")


def test_a_resume_may_change_the_permission(scenario):
    alone(scenario, tune="RATE")
    rate = (scenario.out / "solution.py").read_text().splitlines()[1]
    scenario.resume([], tune="ROUNDS", max_iterations=2, max_evaluations=20)
    assert changed(scenario) == {"RATE", "ROUNDS"}
    assert rate in (scenario.out / "solution.py").read_text()


def test_a_resume_with_a_wrong_glob_leaves_the_campaign_as_it_was(scenario):
    first = alone(scenario, tune="RATE")
    with pytest.raises(InputError, match="--tune RAT matches no"):
        scenario.resume([], tune="RAT", max_iterations=5)
    assert Kapso().evolve(output_path=scenario.out, resume=True).final_score == first.final_score
    assert len(statuses(scenario.resume([], max_iterations=2, max_evaluations=20))) == 2
    assert changed(scenario) == {"RATE"}


def test_a_resume_goes_on_after_an_agent_renamed_what_a_glob_matched(scenario):
    steps = [{"solution.py": "ROUNDS = 600\nRATE = len('xxx')\n"}]
    with_agent(scenario, steps, tune="RATE", max_iterations=1)
    assert column(scenario.resume(steps, max_iterations=2), "agent") == ["scripted"] * 2


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("budget", [None, 12])
def test_it_stops_when_every_value_has_been_tried(scenario, workers, budget):
    code = "ROUNDS = 0\nRATE = 1  # kapso: 1..4\n"
    result = alone(scenario, code, workers=workers, max_iterations=10, max_evaluations=budget)
    assert (result.final_score, result.metadata["stopped_reason"]) == (0, "finished")
    assert all(summary.startswith(("Tune", "Try")) for summary in column(result, "summary"))
    again = scenario.resume([], max_iterations=20)
    assert statuses(again) == statuses(result)


@pytest.mark.parametrize("dollars", [3, 6])
def test_a_budget_that_leaves_no_room_for_a_study_is_named_as_the_cause(scenario, dollars):
    files = project(DECLARED) | {"evaluate.py": EVALUATOR + "print('cost_usd: 1')\n"}
    result = scenario.evolve(
        [], files, coding_agent="tuner", max_iterations=10, cost_budget=dollars
    )
    assert result.metadata["stop_detail"] == f"the cost budget of ${dollars} is spent"
    assert column(result, "summary")[-1].startswith("Try RATE")
    assert not any("0 trials" in summary for summary in column(result, "summary"))
