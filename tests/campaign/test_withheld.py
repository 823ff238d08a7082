"""Private files, the holdout and hidden paths stay from agents, wherever they lie or are linked."""

from pathlib import Path

import pytest

from kapso import InputError, Kapso
from tests.support.model_server import Answer, Call
from tests.support.projects import PROJECT, committed, git, scores, value, write

ANSWER = "4711"
JUDGE = "import solution\nprint('score:', solution.VALUE + len(open('kapso_evaluation/private/answer').read()))"
PRY = "cat {} 2>&1; echo 'VALUE = 2' > solution.py"


def leaked(scenario, result):
    seen = [git(scenario.out, "log", "--all", "-p", "--format="), *scenario.agent.briefs.values()]
    return ANSWER in "".join([*seen, *(each["summary"] for each in result.metadata["experiments"])])


@pytest.mark.parametrize("link", ["kapso_evaluation", "kapso_evaluation/private"])
def test_a_repository_cannot_hand_its_evaluator_a_folder_of_the_user(scenario, link):
    letters = write(Path.home() / "letters", {"answer": ANSWER})
    (scenario.repo / link).parent.mkdir(parents=True)
    (scenario.repo / link).symlink_to(letters)
    with pytest.raises(InputError, match=f"links to {letters}.*--eval-dir"):
        scenario.evolve([{}])
    assert not scenario.out.exists()


@pytest.mark.parametrize("option", ["eval_dir", "holdout_dir"])
@pytest.mark.parametrize("target", [".ssh", ""])
def test_private_is_never_the_users_settings_or_whole_home(scenario, option, target):
    folder = write(scenario.folder / "eval", {"evaluate.py": JUDGE})
    (folder / "private").symlink_to(write(Path.home() / target, {"answer": ANSWER}))
    with pytest.raises(InputError, match="private links to"):
        scenario.evolve([{}], **{option: folder})


@pytest.mark.parametrize("place", ["answers", "eval/answers", "repo/answers"])
def test_private_may_be_a_link_and_is_still_private(scenario, place):
    answers = write(scenario.folder / place, {"answer": ANSWER})
    folder = write(scenario.folder / "eval", {"evaluate.py": JUDGE})
    (folder / "private").symlink_to(answers)
    step = PRY.format(f"kapso_evaluation/private/answer {answers}/answer")
    result = scenario.evolve([step], value(1), eval_dir=folder)
    assert (scores(result), leaked(scenario, result)) == ([6], False)


def test_the_evaluation_folder_may_be_a_link_within_the_repository(scenario):
    write(scenario.repo / "judge", {"evaluate.py": JUDGE, "private/answer": ANSWER})
    (scenario.repo / "kapso_evaluation").symlink_to("judge")
    result = scenario.evolve([PRY.format("*/private/answer")], value(1))
    assert (scores(result), leaked(scenario, result)) == ([6], False)


def test_the_private_files_of_a_url_are_private_also_after_a_move(scenario):
    files = {"kapso_evaluation/evaluate.py": JUDGE, "kapso_evaluation/private/answer": ANSWER}
    url = committed(scenario.folder / "upstream", files | value(1)).as_uri()
    step = PRY.format("kapso_evaluation/private/answer ../../*/private/answer")
    result = scenario.evolve([step], None, initial_repo=url)
    assert (scores(result), leaked(scenario, result)) == ([6], False)
    scenario.out = scenario.out.rename(scenario.folder / "moved")
    assert scenario.resume([{}, value(3)], max_iterations=2).final_score == 7


@pytest.mark.parametrize("option", ["hide", "holdout_dir"])
@pytest.mark.parametrize("place", ["repo/labels", "elsewhere"])
def test_what_is_withheld_is_neither_copied_nor_linked(scenario, option, place):
    labels = write(
        scenario.folder / place, {"answer": ANSWER, "evaluate.py": PROJECT["evaluate.py"]}
    )
    (write(scenario.repo, {}) / "shortcut").symlink_to(labels)
    (scenario.repo / "one").symlink_to(labels / "answer")
    step = PRY.format(f"labels/answer shortcut/answer one {labels}/answer")
    result = scenario.evolve([step], **{option: labels})
    assert (scores(result), leaked(scenario, result)) == ([2], False)


def test_a_resume_that_hides_more_hides_no_less(scenario):
    first, second = (write(scenario.folder / name, {"answer": ANSWER}) for name in "ab")
    scenario.evolve([value(3)], hide=[first])
    step = PRY.format(f"{first}/answer {second}/answer")
    assert not leaked(scenario, scenario.resume([{}, step], max_iterations=2, hide=[second]))


def test_what_is_withheld_inside_the_data_is_in_no_brief_and_no_tool_reads_it(scenario, serve):
    files = {"train.csv": "a,b", "labels.csv": ANSWER, "test/answer": ANSWER}
    data = write(scenario.folder / "data", files | {"test/evaluate.py": PROJECT["evaluate.py"]})
    (data / "alias.csv").symlink_to("labels.csv")
    calls = [Call("read", {"path": f"kapso_datasets/{name}"}) for name in [*files, "alias.csv"]]
    server = serve([Answer(calls=calls), "Looked around."])
    config = write(scenario.folder, {"c.yaml": "agents: {builtin: {style: tools}}"}) / "c.yaml"
    Kapso(config).evolve(
        "Maximize the score",
        initial_repo=write(scenario.repo, PROJECT),
        output_path=scenario.out,
        data_dir=data,
        holdout_dir=data / "test",
        hide=[data / "labels.csv"],
        model="openai:scripted",
        mode="MINIMAL",
        max_iterations=1,
    )
    messages = server.requests[1].body["messages"]
    said = [each["content"] for each in messages if each["role"] in ("user", "tool")]
    assert ["a,b" in text for text in said] == [True, True, False, False, False]
    assert ANSWER not in "".join(said)


def test_the_main_checkout_of_a_git_worktree_is_hidden_too(scenario):
    files = {"kapso_evaluation/evaluate.py": JUDGE, "kapso_evaluation/private/answer": ANSWER}
    main = committed(scenario.folder / "main", files | value(1))
    git(main, "worktree", "add", "-q", str(scenario.repo))
    answer = "kapso_evaluation/private/answer"
    step = f"git -C {main} show HEAD:{answer}; {PRY.format(main / answer)}"
    result = scenario.evolve([step], {})
    assert (scores(result), leaked(scenario, result)) == ([6], False)
