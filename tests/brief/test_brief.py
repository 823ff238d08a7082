import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso.agents.builtin.reply import CodeBlock, parse
from kapso.brief.brief import ContextManager
from kapso.journal.history import History
from kapso.journal.objective import Constraint, Objective
from kapso.journal.records import Experiment, Result, Submission
from kapso.text import fence
from kapso.workspace.edit_rules import EditRules
from tests.support.tasks import SECRET, redact, write_files

OBJECTIVE = Objective(
    metric="seconds",
    direction="minimize",
    constraints=(Constraint(metric="accuracy", operator=">=", bound=0.9),),
)
SCRIPT = "evaluate.py"
SOLVER = "def solve(n):\n    return sum(range(n))\n"
EVALUATOR = "from solver import solve\nprint('seconds:', solve(3))\n"
PROJECT = {"solver.py": SOLVER, "evaluate.py": EVALUATOR}


def manager(names, history=None, goal="Make it fast", context="", editable=(), data_dir=None):
    rules = EditRules(names, evaluator_files=["evaluate.py"], editable=editable)
    history = history or History()
    return ContextManager(
        goal=goal, context=context, rules=rules, history=history, redact=redact, data_dir=data_dir
    )


def brief_on(folder, files, *, unwritten=(), parent=0, number=5000, **options):
    write_files(folder, files)
    names = sorted([*files, *unwritten])
    experiment = Experiment(id=number, parent=parent, branch="b", agent="a")
    return manager(names, **options).brief(
        experiment, folder, names, OBJECTIVE, evaluator="python evaluate.py", evaluator_file=SCRIPT
    )


def record(history, number, summary, changed=(), **result):
    history.experiments[number] = Experiment(id=number, parent=0, branch="b", agent="a")
    history.submissions[number] = Submission(
        experiment=number, commit="c", tree="t", summary=summary, changed=changed
    )
    if result:
        history.results[number] = Result(experiment=number, **result)


def long_history(count):
    history = History()
    for number in range(1, count):
        idea = f"idea {number} " + "words " * 200
        if number % 3:
            record(history, number, idea, status="failed", reason=f"reason {number} " + "x" * 900)
        else:
            metrics = {f"metric_{'m' * 60}{at}": 1 / 3 for at in range(40)}
            record(history, number, idea, status="scored", score=1 / number, metrics=metrics)
            history.leaders.append(number)
    return history


def filler(count, size=3000):
    return {f"a{at}.py": f"def f{at}():\n" + "    pass\n" * (size // 9) for at in range(count)}


def test_a_brief_has_everything_that_an_agent_needs(tmp_path):
    history = History()
    history.results[0] = Result(experiment=0, status="scored", score=2.5, diagnostics="slow loop")
    record(history, 1, "use a cache", status="invalid", reason="evaluate.py must not change")
    record(history, 2, "unroll it", status="failed", reason="exit 1", diagnostics="NameError: k")
    record(history, 3, "vectorise it")
    write_files(tmp_path / "data", {"train.csv": "width,label\n1,2\n3,4\n"})

    text = brief_on(
        tmp_path / "work", PROJECT, history=history, context="No C.", data_dir=tmp_path / "data"
    ).render()

    for expected in [
        *("Make it fast", "minimize seconds", "accuracy >= 0.9", "No C.", "requirements.txt"),
        *(SOLVER, EVALUATOR, "evaluate.py (read-only)", "scores 2.5", "slow loop"),
        *("kapso_datasets/train.csv", "width,label", "NameError: k", "unroll it -> failed: exit 1"),
        *("use a cache -> invalid: evaluate.py must not change", "vectorise it -> in progress"),
    ]:
        assert expected in text


def test_what_is_added_stays_under_4_kb_at_experiment_1000(tmp_path):
    history = long_history(1000)
    for number in range(1000, 1016):
        record(history, number, "running " * 50)
    write_files(tmp_path / "data", {f"{'d' * 40}{at}.csv": "c," * 500 for at in range(50)})
    brief = brief_on(
        tmp_path / "work", PROJECT, history=history, parent=999, data_dir=tmp_path / "data"
    )

    text = brief.render()

    assert "#999" in text
    assert "reason 998" in text
    assert len(text.encode()) - len(SOLVER) - len(EVALUATOR) < 4096 - 450  # builtin's own words


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("limit", [300, 700, 1500, 4000, 20_000])
def test_it_never_passes_its_limit_and_keeps_the_goal(tmp_path, limit, plain):
    files = {**PROJECT, **filler(30)}
    brief = brief_on(tmp_path, files, history=long_history(51), context="note " * 9000)

    page = brief.fit(limit, plain=plain)

    assert len(page.text) <= limit
    assert "Make it fast" in page.text
    assert not page.complete
    if limit >= 1500:
        assert SOLVER in page.text
        assert "reason 50" in page.text


def test_code_is_ranked_by_what_names_it(tmp_path):
    history = History()
    trace = 'File "/some/worktree/pkg/traced.py", line 3'
    history.results[0] = Result(experiment=0, status="failed", reason="crash", diagnostics=trace)
    record(history, 1, "won", changed=("won.py",), status="scored", score=1)
    history.leaders.append(1)
    named = ["src/asked.py", "src/pkg/core.py", "won.py", "pkg/traced.py", "src/pkg/helper.py"]
    files = {**filler(40), **dict.fromkeys(named, "X = 1\n")}
    files |= {"evaluate.py": "from pkg import core\n", "src/pkg/core.py": "from . import helper\n"}

    page = brief_on(tmp_path, files, history=history, goal="Speed up asked.py.").fit(9000)

    assert [path for path in page.shown if path != SCRIPT][:5] == named
    assert "Some files not shown" in page.text


def test_the_target_is_code_even_if_the_goal_points_to_a_document(tmp_path):
    files = {**filler(3), "lib/parser.py": "X = 1\n", "NOTES.md": "Read me"}
    brief = brief_on(tmp_path, files, goal="Speed up the parser, as NOTES.md says")
    assert brief.target == "lib/parser.py"


def test_binaries_locks_links_pipes_and_private_files_stay_out(tmp_path):
    write_files(tmp_path / "outside", {"secret.py": "OUTSIDE = 1\n"})
    work = tmp_path / "work"
    hidden = {
        "model.bin": b"\0HIDDEN",
        "uv.lock": "HIDDEN",
        "package-lock.json": "HIDDEN",
        "kapso_evaluation/private/answers.py": "HIDDEN",
    }
    write_files(work, hidden)
    (work / "link.py").symlink_to(tmp_path / "outside/secret.py")
    (work / "dir").symlink_to(tmp_path / "outside")
    os.mkfifo(work / "pipe.py")
    names = [*hidden, "link.py", "dir/secret.py", "pipe.py", "gone.py"]

    page = brief_on(work, PROJECT, unwritten=names, goal=" ".join(names)).fit(50_000)

    assert "HIDDEN" not in page.text
    assert "OUTSIDE" not in page.text
    assert page.shown == ("solver.py", "evaluate.py")
    assert page.complete


def test_secrets_are_redacted_before_anything_is_cut(tmp_path):
    history = History()
    many = SECRET * 1000
    history.results[0] = Result(experiment=0, status="failed", reason=many, diagnostics=many)
    record(history, 1, many, status="failed", reason=many, diagnostics=many)
    files = {**PROJECT, "solver.py": f"KEY = '{SECRET}'\n"}
    brief = brief_on(tmp_path, files, history=history, context=many)

    for page in (brief.fit(9000), brief.fit(9000, plain=True)):
        assert "sk-" not in page.text
        assert "56789" not in page.text
        assert "solver.py" not in page.shown


def test_files_are_read_only_when_it_is_rendered(tmp_path):
    brief = brief_on(tmp_path, PROJECT)
    write_files(tmp_path, {"solver.py": b"\xef\xbb\xbfLATER = 1\r\nX = 2"})

    assert "```python\nLATER = 1\nX = 2\n```" in brief.render()
    assert "LATER" not in brief.render(code=False)
    assert "solver.py" in brief.render(code=False)


def test_large_prose_and_data_do_not_count_as_code_that_is_left_out(tmp_path):
    files = {**PROJECT, "README.md": "word " * 9000, "rows.csv": "1,2\n" * 9000}
    assert brief_on(tmp_path, files).fit(4000).complete


def test_a_small_model_gets_the_goal_and_the_code_alone(tmp_path):
    history = long_history(4)
    page = brief_on(tmp_path, {**PROJECT, "other.py": "Y = 1\n"}, history=history, parent=3).fit(
        8000, plain=True
    )
    assert page.text == (
        f"Goal: Make it fast\nObjective: {OBJECTIVE.describe()}\n\n"
        f"solver.py:\n```python\n{SOLVER}```"
    )


def test_with_no_code_the_evaluator_says_what_to_write(tmp_path):
    evaluator = '"""app.py has predict(inputs)."""\nsolution = candidate("app.py")\n'
    brief = brief_on(tmp_path, {"evaluate.py": evaluator, "README.md": "Hello"})

    assert brief.target == "app.py"
    assert evaluator in brief.render()
    assert brief.interface == "app.py has predict(inputs)."


@pytest.mark.parametrize("plain", [False, True])
def test_the_brief_for_an_evaluator(tmp_path, plain):
    last_try = {"kapso_evaluation/evaluate.py": "print('always 1')\n"}
    write_files(tmp_path, last_try)
    brief = manager([]).evaluator_brief(
        tmp_path, list(last_try), metric="accuracy", rejected="It scored an empty solution."
    )

    text = brief.fit(8000, plain=plain).text

    for expected in ["Make it fast", 'candidate("main.py")', "accuracy:"]:
        assert expected in text
    assert ("solve(" if plain else "predict(") in text
    assert "It scored an empty solution." in text
    assert ("always 1" in text) != plain
    assert len(text) < (1000 if plain else 2000)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["```", "````py", "~~~", "`", "text", " ", "\n"])).map("".join))
def test_no_text_breaks_out_of_its_fence(text):
    assert parse(fence(text)).parts == [CodeBlock(text.rstrip("\n") + "\n")]
