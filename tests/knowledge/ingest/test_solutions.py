import json
import re

from kapso import ResearchFindings, SolutionResult, Source
from tests.support.libraries import everything_in, learn, pages
from tests.support.projects import PROJECT, kapso, value, write


def test_a_campaign_gives_what_worked_and_what_did_not_but_nothing_hidden(scenario, wiki):
    evaluator = "import solution\nprint(open('kapso_evaluation/private/key.txt').read())\nprint('score:', solution.VALUE * {})\n"
    folders = {
        f"{name}_dir": write(
            scenario.folder / name,
            {"evaluate.py": evaluator.format(factor), "private/key.txt": "SEALED"},
        )
        for name, factor in (("eval", 1), ("holdout", 1111))
    }
    steps = [value(5), value(2), {"solution.py": "VALUE = None\n"}, value(7)]
    solution = scenario.evolve(steps, files={"solution.py": PROJECT["solution.py"]}, **folders)
    assert solution.holdout_score == 7777
    assert learn(wiki, Source.Solution(solution)).created == 3
    result, change, others = (
        pages(wiki)[id_]
        for id_ in (
            "Workflow/Campaign_out_Result",
            "Implementation/Campaign_out_Change",
            "Heuristic/Campaign_out_Not_Kept",
        )
    )
    assert "went from 1 to 7" in result.overview
    assert (
        "Experiment 1 (score 5, from 1): step 1\n* Experiment 4 (score 7, from 5): step 4"
        in result.content
    )
    assert "-VALUE = 1\n+VALUE = 7" in change.content
    assert "Experiment 2 (score 2, from 5): step 2\n* Experiment 3 (failed)" in others.content
    assert not re.search("SEALED|7777|1111|holdout", everything_in(wiki))

    again = json.loads(
        kapso(
            "learn_knowledge", scenario.out, "--wiki-dir", wiki, "--model", "none", "--json"
        ).stdout
    )
    assert (again["total_pages_extracted"], again["created"], again["edited"]) == (3, 0, 0)


def test_a_solution_built_by_hand_gives_its_account_and_its_code(library, wiki):
    solution = SolutionResult(
        "Plan short tours", str(library), ["Tried or-opt: no gain"], final_score=0.5
    )
    assert learn(wiki, Source.Solution(solution)).errors == []
    account = pages(wiki)["Workflow/tourist_Solution"]
    assert account.overview == "A solution for: Plan short tours. Its reported score is 0.5."
    assert "Tried or-opt" in account.content
    assert ("step", "Implementation/tourist_two_opt") in account.links


def test_the_command_takes_folders_and_saved_findings(library, wiki, tmp_path):
    findings = ResearchFindings(
        "Saving memory", [Source.Idea("q", "https://example.org", "Quantise the weights.")]
    )
    (saved := tmp_path / "findings.json").write_text(json.dumps(findings.to_dict()), "utf-8-sig")
    options = ("--wiki-dir", wiki, "--model", "none")
    done = kapso("learn_knowledge", library, saved, *options, "--json")
    assert (done.returncode, json.loads(done.stdout)["created"]) == (0, 8)
    assert "7 pages" in done.stderr

    done = kapso("learn_knowledge", library, write(tmp_path / "empty", {}), *options, "-q")
    assert (done.returncode, done.stderr) == (1, "")
    assert "7 unchanged" in done.stdout
    for bad in (tmp_path / "absent", library / "README.md"):
        done = kapso("learn_knowledge", bad, *options)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
