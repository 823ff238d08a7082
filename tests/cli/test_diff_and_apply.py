"""Taking a campaign's change home: as a patch, and as a branch of the user's repository."""

import asyncio
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from kapso.campaign.commands import applying
from kapso.errors import InputError, KapsoError
from kapso.workspace.patching import Conflict
from tests.support.projects import KAPSO, PROJECT, committed, fingerprint, git, kapso, value, write

BRANCH = "kapso/maximize-the-score"
LINES = "".join(f"line_{number} = {number}\n" for number in range(20))
LONG = PROJECT | {"solution.py": f"VALUE = 1\n{LINES}"}
RAISE = "sed -i.bak 's/VALUE = 1/VALUE = 2/' solution.py; rm solution.py.bak"
MANY_KINDS = PROJECT | {"old name.txt": LINES, "gone": "x\n", "run.sh": "true\n", "swap/inner": "a"}
EVERY_CHANGE = (
    rf"{RAISE}; mv 'old name.txt' 'né w.txt'; rm -r gone swap; echo file > swap; chmod +x run.sh;"
    r" ln -s run.sh link; printf '\0\377\1' > blob; printf 'caf\351\r\n\033[2Jend' > odd.txt"
)


def apply(scenario, **options):
    return asyncio.run(applying.apply(scenario.out, **options))


def campaign(scenario, files=LONG, step=RAISE, **options):
    committed(scenario.repo, files)
    return scenario.evolve([step], {}, **options)


def stored(repo, path, branch=BRANCH):
    return subprocess.check_output(["git", "cat-file", "blob", f"{branch}:{path}"], cwd=repo)


def untouchable(repo):
    """All of the repository but its objects and the new branch."""
    new = ("/.git/objects", "refs/heads/kapso")
    return {k: v for k, v in fingerprint(repo).items() if not any(part in k for part in new)}


def test_every_kind_of_change_arrives_as_a_branch_and_as_a_patch(scenario):
    campaign(scenario, MANY_KINDS, EVERY_CHANGE)
    hooks = ("reference-transaction", "post-index-change", "pre-commit", "post-commit")
    for name in hooks:
        hook = write(scenario.repo, {f".git/hooks/{name}": "#!/bin/sh\ntouch hooked\n"})
        (hook / ".git" / "hooks" / name).chmod(0o755)
    write(Path.home(), {".gitconfig": "[diff]\nnoprefix\n[color]\nui=always\n[commit]\ngpgSign\n"})
    before = untouchable(scenario.repo)
    done = kapso("apply", scenario.out)
    winner = git(scenario.out, "rev-parse", "HEAD^{tree}")

    assert (done.returncode, f"merge {BRANCH}" in done.stdout) == (0, True)
    assert untouchable(scenario.repo) == before
    assert git(scenario.repo, "rev-parse", f"{BRANCH}^{{tree}}") == winner
    assert git(scenario.repo, "rev-parse", f"{BRANCH}^") == git(scenario.repo, "rev-parse", "HEAD")
    message = git(scenario.repo, "log", "-1", "--format=%an%n%B", BRANCH)
    for expected in (
        "Kapso\nMaximize the score\n",
        "Result: improved",
        "score 2, from 1",
        "Evidence",
    ):
        assert expected in message

    patch = subprocess.check_output([*KAPSO, "diff", scenario.out])
    subprocess.run(["git", "apply", "--index"], input=patch, cwd=scenario.repo, check=True)
    assert git(scenario.repo, "write-tree") == winner
    facts = json.loads(kapso("diff", scenario.out, "--json").stdout)
    files = {file["path"]: file for file in facts["files"]}
    assert os.fsencode(facts["patch"]) == patch
    assert (files["né w.txt"]["renamed_from"], files["blob"]["added"]) == ("old name.txt", None)

    ours, terminal = pty.openpty()
    subprocess.run([*KAPSO, "diff", scenario.out], stdout=terminal, check=True)
    os.close(terminal)
    with open(ours, "rb", buffering=0) as screen:
        shown = screen.read(65536)
    assert (b"\x1b[2J" in shown, rb"\x1b[2Jend" in shown) == (False, True)


def test_any_experiment_can_be_seen_and_taken(scenario):
    committed(scenario.repo, PROJECT)
    scenario.out = scenario.folder / "kapso-runs" / "latest"
    scenario.evolve([value(2), value(3), {"evaluate.py": "print('score: 9')"}], {})

    assert "-VALUE = 1\n+VALUE = 3" in kapso("diff").stdout
    assert "-VALUE = 2\n+VALUE = 3" in kapso("diff", 2, "--parent").stdout
    assert "evaluate.py | " in kapso("diff", scenario.out, 3, "--stat").stdout
    assert "from 1 to 3" in kapso("diff", 4).stderr
    applied = apply(scenario, experiment=1, branch="first")
    assert (stored(scenario.repo, "solution.py", "first"), applied.confirmed) == (
        b"VALUE = 2\n",
        False,
    )
    assert "not confirmed" in git(scenario.repo, "log", "-1", "first")
    with pytest.raises(InputError, match="broke a rule"):
        apply(scenario, experiment=3)


def test_applying_twice_changes_nothing_and_no_branch_is_overwritten(scenario):
    campaign(scenario)
    git(scenario.repo, "branch", BRANCH)
    git(scenario.repo, "config", "user.name", "Ada")
    git(scenario.repo, "config", "user.email", "ada@example.org")
    first, second = apply(scenario), apply(scenario)

    assert (first.branch, first.created) == (f"{BRANCH}-2", True)
    assert (second.branch, second.commit, second.created) == (first.branch, first.commit, False)
    assert git(scenario.repo, "log", "-1", "--format=%an", first.branch) == "Ada"
    for name in (BRANCH, "a..b", "-f", "HEAD", "@{-1}"):
        with pytest.raises(InputError, match="--branch"):
            apply(scenario, branch=name)
    git(scenario.repo, "merge", first.branch)
    assert apply(scenario).branch is None


def test_uncommitted_work_is_carried_only_where_the_winner_builds_on_it(scenario):
    committed(scenario.repo, LONG | {"gone": "x"})
    dirty = {"solution.py": "VALUE = 1\n", "new.py": "a = 1\n", "diary.txt": "mine", "gone": None}
    ours = {"kapso.yaml": "goal: x", "kapso_evaluation/evaluate.py": PROJECT["evaluate.py"]}
    scenario.evolve(
        [value(2) | {"new.py": "a = 2\n", "kapso.yaml": "no_sandbox: true"}], dirty | ours
    )
    before = untouchable(scenario.repo)
    applied = apply(scenario)

    assert untouchable(scenario.repo) == before
    assert (applied.carried, applied.left_behind) == (
        ["new.py", "solution.py"],
        ["diary.txt", "gone"],
    )
    assert git(scenario.repo, "ls-tree", "--name-only", BRANCH).split() == sorted(
        [*LONG, "gone", "new.py"]
    )
    assert git(scenario.repo, "diff", "--shortstat", f"{BRANCH}^", BRANCH).endswith(
        "2 deletions(-)"
    )
    whole = apply(scenario, all_uncommitted=True).branch
    assert git(scenario.repo, "ls-tree", "--name-only", whole).split() == sorted(
        [*LONG, "diary.txt", "new.py"]
    )


def test_later_commits_are_merged_through_a_rename_and_conflicts_leave_nothing(scenario):
    campaign(scenario)
    began = git(scenario.repo, "rev-parse", "HEAD")
    committed(scenario.repo, {"solution.py": None, "moved.py": f"VALUE = 1\n{LINES}last = 0\n"})
    applied = apply(scenario)
    assert stored(scenario.repo, "moved.py").decode() == f"VALUE = 2\n{LINES}last = 0\n"
    assert applied.changed_since == ["solution.py"]
    assert "not measured" in applied.evidence[-1]

    committed(scenario.repo, {"moved.py": f"VALUE = 7\n{LINES}"})
    before = untouchable(scenario.repo), git(scenario.repo, "branch")
    done = kapso("apply", scenario.out, "--json")
    assert (done.returncode, json.loads(done.stdout)["conflicts"]) == (1, ["moved.py"])
    assert (untouchable(scenario.repo), git(scenario.repo, "branch")) == before
    assert stored(scenario.repo, "solution.py", apply(scenario, onto=began).branch).startswith(
        b"VALUE = 2"
    )


def test_an_older_commit_is_not_passed_off_as_measured(scenario):
    committed(scenario.repo, LONG | {"helper.py": "old"})
    campaign(scenario, {"helper.py": "new"})
    assert apply(scenario, onto="HEAD^").changed_since == ["helper.py"]
    with pytest.raises(InputError, match="no commit"):
        apply(scenario, onto="--all")


def test_a_new_file_does_not_displace_a_folder_made_since(scenario):
    campaign(scenario, step=f"{RAISE}; echo a > cache")
    committed(scenario.repo, {"cache/mine.py": "kept"})
    with pytest.raises(Conflict) as raised:
        apply(scenario)
    assert raised.value.files == ["cache"]


def test_a_subfolder_of_a_linked_worktree_and_a_shallow_clone_of_it(scenario):
    inner = {f"lib/{name}": text for name, text in PROJECT.items()}
    main = committed(scenario.folder / "main", inner | {"solution.py": "other", "gone": "x"})
    git(main, "worktree", "add", "-q", scenario.repo)
    write(scenario.repo, {"gone": None})
    scenario.evolve([value(2)], None, initial_repo=scenario.repo / "lib")
    git(scenario.folder, "clone", "-q", "--depth=1", main.as_uri(), "clone")

    for repo in (None, "clone"):
        applied = apply(scenario, repo=repo)
        assert git(applied.repository, "diff", "--name-only", "HEAD", BRANCH) == "lib/solution.py"
        assert applied.left_behind == applied.changed_since == []


def test_a_url_needs_a_clone(scenario):
    scenario.evolve([value(2)], None, initial_repo=committed(scenario.repo, PROJECT).as_uri())
    with pytest.raises(InputError, match="--repo"):
        apply(scenario)
    with pytest.raises(InputError, match="the campaign itself"):
        apply(scenario, repo=scenario.out)
    apply(scenario, repo=scenario.repo)
    assert stored(scenario.repo, "solution.py") == b"VALUE = 2\n"


def test_a_plain_folder_is_refused_and_a_repository_without_commits_is_not(scenario):
    scenario.evolve([value(2)])
    with pytest.raises(InputError, match="not in a git repository"):
        apply(scenario)
    git(scenario.repo, "init", "-q", "-b", "trunk")
    with pytest.raises(InputError, match="trunk already"):
        apply(scenario, branch="trunk")
    apply(scenario)
    assert (stored(scenario.repo, "solution.py"), git(scenario.repo, "ls-files")) == (
        b"VALUE = 2\n",
        "",
    )


def test_line_ends_and_filters_are_the_users(scenario):
    files = {"dos.txt": "a\r\nb\r\n", ".gitattributes": "*.loud filter=loud\n", "x.loud": "A\n"}
    committed(scenario.repo, LONG | files)
    settings = {
        "core.autocrlf": "true",
        "filter.loud.clean": "tr a-z A-Z",
        "filter.loud.smudge": "tr A-Z a-z",
    }
    for key, setting in settings.items():
        git(scenario.repo, "config", key, setting)
    write(scenario.repo, {"solution.py": None, "x.loud": None})
    git(scenario.repo, "checkout", ".")
    scenario.evolve([rf"{RAISE}; printf 'c\r\n' >> dos.txt; echo b >> x.loud"], {})
    applied = apply(scenario)

    assert stored(scenario.repo, "solution.py").decode() == f"VALUE = 2\n{LINES}"
    assert stored(scenario.repo, "dos.txt") == b"a\r\nb\r\nc\r\n"
    assert stored(scenario.repo, "x.loud") == b"A\nB\n"
    assert applied.carried == applied.changed_since == []


def test_a_submodule_is_kept_and_a_change_inside_it_is_reported(scenario):
    committed(scenario.repo / "vendor", {"lib.py": "a = 1\n"})
    committed(scenario.repo, PROJECT)
    scenario.evolve([value(2), value(3) | {"vendor/lib.py": "a = 2\n"}], {})
    with pytest.raises(Conflict, match="submodule") as raised:
        apply(scenario)
    assert raised.value.files == ["vendor/lib.py"]
    subprocess.run(
        ["git", "apply"], input=kapso("diff", scenario.out).stdout, text=True, cwd=scenario.repo
    )
    assert (scenario.repo / "vendor" / "lib.py").read_text() == "a = 2\n"
    write(scenario.repo, value(1) | {"vendor/lib.py": "a = 1\n"})
    assert apply(scenario, experiment=1).changed_since == []
    assert git(scenario.repo, "diff", "--name-only", "HEAD", BRANCH) == "solution.py"


def test_with_no_gain_there_is_nothing_to_take(scenario):
    campaign(scenario, PROJECT, value(0))
    done = kapso("diff", scenario.out)
    assert (done.returncode, done.stdout, "beaten the baseline" in done.stderr) == (0, "", True)
    with pytest.raises(KapsoError, match="nothing to apply"):
        apply(scenario)


def test_a_gain_that_fails_the_holdout_must_be_asked_for(scenario):
    holdout = write(
        scenario.folder / "holdout",
        {"evaluate.py": "import solution\nprint('score:', -solution.VALUE)"},
    )
    campaign(scenario, holdout_dir=holdout)
    with pytest.raises(KapsoError, match="--experiment 1"):
        apply(scenario)
    assert not apply(scenario, experiment=1).confirmed
    assert "Holdout: -2, from -1" in git(scenario.repo, "log", "-1", BRANCH)


def test_a_running_campaign_gives_its_best_so_far_and_a_finished_one_names_its_artifacts(scenario):
    early = []

    async def take(task):
        early.append(await applying.apply(scenario.out))

    trains = PROJECT | {"evaluate.py": PROJECT["evaluate.py"] + "open('weights.pt', 'w')\n"}
    committed(scenario.repo, trains)
    scenario.evolve([value(2), take], {})

    assert (early[0].experiment, early[0].confirmed) == (1, False)
    assert apply(scenario).artifacts == [str(scenario.out / "weights.pt")]
    assert git(scenario.repo, "diff", "--name-only", "HEAD", BRANCH) == "solution.py"
