"""What a campaign starts from, and that the user's own files are only read."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from kapso import InputError, Kapso
from tests.support.projects import (
    PROJECT,
    committed,
    fingerprint,
    git,
    scores,
    statuses,
    value,
    write,
)


def baseline_files(scenario):
    return set(git(scenario.out, "ls-tree", "-rz", "--name-only", "main").split("\0")) - {""}


def test_a_dirty_repository_is_taken_as_it_stands_and_left_untouched(scenario):
    committed(
        scenario.repo,
        PROJECT | {".gitignore": "*.log\n", "gone.txt": "x", ".env": "KEY=1", "tests/a.pem": "x"},
    )
    write(
        scenario.repo,
        value(2) | {"gone.txt": None, "né w.txt": "x", "run.log": "x", "deploy.pem": "x"},
    )
    committed(scenario.repo / "vendor", {"lib.py": "x = 1"})
    before = fingerprint(scenario.repo)

    result = scenario.evolve([value(3)], {})

    assert result.baseline_score == 2
    assert baseline_files(scenario) == {
        *PROJECT,
        ".gitignore",
        "né w.txt",
        "tests/a.pem",
        "vendor/lib.py",
    }
    assert git(scenario.out, "rev-list", "--count", "main") == "1"
    assert fingerprint(scenario.repo) == before


def test_a_plain_folder_loses_its_litter_and_environments(scenario):
    extra = {
        ".gitignore": "out/\n",
        "out/a": "",
        "__pycache__/a.pyc": "",
        "env/pyvenv.cfg": "",
        "env/lib/a.py": "",
    }
    scenario.evolve([value(2)], PROJECT | extra)
    assert baseline_files(scenario) == {*PROJECT, ".gitignore"}


@pytest.mark.parametrize("ignored", ["*.log", "repo/"])
def test_a_folder_inside_a_larger_repository(scenario, ignored):
    committed(scenario.folder, {".gitignore": ignored, "other.py": ""})
    scenario.evolve([value(2)])
    assert baseline_files(scenario) == set(PROJECT)


def test_a_git_url(scenario):
    url = committed(scenario.folder / "upstream", PROJECT).as_uri()
    assert scenario.evolve([value(2)], None, initial_repo=url).final_score == 2


def test_credentials_in_a_url_are_not_shown(scenario):
    with pytest.raises(InputError, match="Cannot clone") as refusal:
        scenario.evolve([{}], None, initial_repo="http://me:hunter2@127.0.0.1:9/x.git")
    assert "hunter2" not in str(refusal.value)


def test_nothing_but_an_evaluator(scenario):
    evaluation = write(scenario.folder / "eval", {"evaluate.py": PROJECT["evaluate.py"]})
    result = scenario.evolve([value(2)], None, eval_dir=evaluation)
    assert (result.baseline_score, result.final_score) == (None, 2)


def test_the_users_git_settings_change_nothing(scenario):
    hooks = write(
        scenario.folder / "hooks",
        {"pre-commit": "#!/bin/sh\nexit 1", "post-checkout": "#!/bin/sh\nexit 1"},
    )
    for hook in hooks.iterdir():
        hook.chmod(0o755)
    settings = f"[core]\nhooksPath = {hooks}\nautocrlf = true\n[commit]\ngpgsign = true\n[init]\ndefaultBranch = trunk\n"
    write(Path.home(), {".gitconfig": settings})

    assert scenario.evolve([value(2)]).final_score == 2
    assert (scenario.out / "solution.py").read_bytes() == b"VALUE = 2\n"
    assert baseline_files(scenario) == set(PROJECT)


def test_the_default_folder_stays_out_of_the_users_repository(scenario, monkeypatch):
    monkeypatch.chdir(committed(scenario.repo, PROJECT))
    command = "echo 'VALUE = 2' > solution.py"
    for _ in range(2):
        result = Kapso().evolve(
            "Maximize the score", initial_repo=".", agent_command=command, max_iterations=1
        )
    assert Path(result.code_path).parent == scenario.repo / "kapso-runs"
    assert set(git(result.code_path, "ls-files").split()) == set(PROJECT)
    assert git(scenario.repo, "status", "--porcelain") == ""


def test_data_of_any_size_is_linked_and_read_only(scenario):
    data = write(scenario.repo / "data", {"bonus.txt": "10"})
    with (data / "huge.bin").open("wb") as file:
        file.truncate(50 * 2**30)
    evaluator = "import solution\nprint('score:', solution.VALUE + int(open('kapso_datasets/bonus.txt').read()))"
    steps = ["echo 99 > kapso_datasets/bonus.txt; echo 'VALUE = 2' > solution.py"]
    steps += ["rm kapso_datasets; mkdir kapso_datasets; echo 99 > kapso_datasets/bonus.txt"]

    result = scenario.evolve(steps, PROJECT | {"evaluate.py": evaluator}, data_dir=data)

    assert (scores(result), statuses(result)) == ([12, None], ["scored", "invalid"])
    assert "bonus" not in git(scenario.out, "log", "--all", "--name-only", "--format=")
    assert (scenario.out / "kapso_datasets/bonus.txt").read_text() == "10"


def test_an_ignored_path_can_be_linked(scenario):
    files = PROJECT | {".gitignore": "models/", "models/v1/w.txt": "4"}
    step = {"solution.py": "VALUE = int(open('models/v1/w.txt').read())"}
    assert scenario.evolve([step], files, link=["models/v1"]).final_score == 4


def test_an_eval_command_that_names_the_original_runs_the_frozen_copy(scenario):
    evaluation = write(scenario.folder / "eval", {"score.py": PROJECT["evaluate.py"]})

    async def meanwhile(task):
        write(evaluation, {"score.py": "print('score: 999')"})
        return value(2)

    result = scenario.evolve(
        [meanwhile], value(1), eval_dir=evaluation, eval_command=f"python {evaluation}/score.py"
    )
    assert result.final_score == 2


@pytest.fixture
def environment(scenario, monkeypatch):
    """The site-packages of an empty environment that the user has activated."""
    prefix = scenario.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(prefix))
    return next(prefix.glob("lib/*/site-packages"))


PACKAGE_EVALUATOR = {"evaluate.py": "import tool\nprint('score:', tool.VALUE)"}


@pytest.mark.parametrize("layout", ["src", "python/lib"])
def test_an_editable_install_resolves_to_the_worktree(scenario, environment, layout):
    write(environment, {"tool.pth": str(scenario.repo / layout)})
    module = f"{layout}/tool/__init__.py"
    result = scenario.evolve([{module: "VALUE = 2"}], PACKAGE_EVALUATOR | {module: "VALUE = 1"})
    assert (result.baseline_score, result.final_score) == (1, 2)


def test_an_import_hook_that_pins_the_original_is_refused(scenario, environment):
    hook = f"""
        import sys, importlib.util
        class Finder:
            def find_spec(name, *_):
                if name == "tool":
                    return importlib.util.spec_from_file_location(name, "{scenario.repo}/tool/__init__.py")
        sys.meta_path.insert(0, Finder)
    """
    write(environment, {"hook.py": hook, "hook.pth": "import hook"})
    with pytest.raises(InputError, match="would import tool from"):
        scenario.evolve([{}], PACKAGE_EVALUATOR | {"tool/__init__.py": "VALUE = 1"})


def distribution(name, number, requires=""):
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}.0\n"
    return {
        f"{name}.py": f"NUMBER = {number}\n",
        f"{name}-{number}.0.dist-info/METADATA": metadata
        + (requires and f"Requires-Dist: {requires}\n"),
        f"{name}-{number}.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{name}-{number}.0.dist-info/RECORD": "",
    }


@pytest.fixture
def index(scenario, monkeypatch):
    wheels = write(scenario.folder / "wheels", {})
    for name, number, requires in [
        ("alpha", 3, "heavy"),
        ("beta", 7, ""),
        ("tqdm", 4, ""),
        ("heavy", 1, ""),
        ("heavy", 2, ""),
    ]:
        with zipfile.ZipFile(wheels / f"{name}-{number}.0-py3-none-any.whl", "w") as wheel:
            for path, text in distribution(name, number, requires).items():
                wheel.writestr(path, text)
    write(Path.home(), {".config/uv/uv.toml": f"no-index = true\nfind-links = ['{wheels}']"})
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)


@pytest.mark.usefixtures("index")
def test_lacking_requirements_get_a_cached_environment_of_their_own(scenario, environment):
    write(environment, distribution("heavy", 1))
    before = {path for path in environment.rglob("*") if "__pycache__" not in path.parts}
    code = "import alpha, heavy\nVALUE = alpha.NUMBER * heavy.NUMBER"
    files = PROJECT | {"solution.py": code, "requirements.txt": "\ufeffalpha>=3  # why\r\n-e .\r\n"}
    steps = [
        {"requirements.txt": "beta", "solution.py": "from beta import NUMBER as VALUE"},
        {"requirements.txt": "unheard-of"},
        {"requirements.txt": f"beta @ {scenario.folder.as_uri()}"},
    ]

    result = scenario.evolve(steps, files)

    assert (result.baseline_score, scores(result)) == (3, [7, None, None])
    assert "unheard-of" in result.metadata["experiments"][1]["reason"]
    assert {path for path in environment.rglob("*") if "__pycache__" not in path.parts} == before
    built = Path.home() / ".cache/kapso/envs"
    assert len(os.listdir(built)) == 2
    assert not list(built.rglob("heavy.py"))


@pytest.mark.usefixtures("index", "environment")
def test_a_well_known_package_that_an_agent_imports_is_declared_for_it(scenario):
    result = scenario.evolve([{"solution.py": "from tqdm import NUMBER as VALUE"}])
    assert (result.final_score, (scenario.out / "requirements.txt").read_text()) == (4, "tqdm\n")


@pytest.mark.usefixtures("index", "environment")
def test_requirements_that_cannot_be_met_are_refused_at_the_start(scenario):
    with pytest.raises(InputError, match="unheard-of"):
        scenario.evolve(
            [{}], PROJECT | {"pyproject.toml": "[project]\ndependencies = ['unheard-of']"}
        )


def test_a_link_from_the_repository_to_data_in_the_home_folder_works(scenario):
    (write(scenario.repo, PROJECT) / "data").symlink_to(write(Path.home() / "sets", {"n": "4"}))
    (scenario.repo / "keys").symlink_to(write(Path.home() / ".ssh", {"n": "9"}))
    steps = [
        {"solution.py": f"VALUE = int(open('{folder}/n').read())"} for folder in ("data", "keys")
    ]
    assert scores(scenario.evolve(steps, {})) == [4, None]


def test_paths_with_spaces_accents_and_signs(scenario, monkeypatch):
    top = scenario.folder / "mon été 'x' $y [z]*%20#?"
    scenario.repo, scenario.out = top / "ré po", top / "sor tie é"
    for name in ("HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(write(top / f"{name} é" / ("long" * 25), {})))
    monkeypatch.setattr("tempfile.tempdir", None)
    judge = """
        from kapso_referee import candidate
        print("score:", candidate("solution.py").f() + int(open("kapso_evaluation/private/é a").read()))
    """
    result = scenario.evolve(
        ["sed -i s/1/2/ solution.py"],
        {"solution.py": "def f(): return 1 + int(open('kapso_datasets/n é').read())"},
        eval_dir=write(top / "é val", {"evaluate.py": judge, "private/é a": "10"}),
        holdout_dir=write(top / "à part", {"private/é a": "20"}),
        data_dir=write(top / "don nées", {"n é": "100"}),
    )
    assert (result.final_score, result.holdout_score) == (112, 122)
    assert Kapso.inbox(scenario.out) == []


@pytest.mark.parametrize("name", ["12:30", "caf\udce9"])
def test_a_folder_in_which_the_evaluator_could_not_be_guarded_is_refused(scenario, name):
    scenario.out = scenario.folder / name
    with pytest.raises(InputError, match="Name another folder"):
        scenario.evolve([{}])
    assert not scenario.out.exists()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"goal": "Maximize the score \udcff"}, "goal has bytes that are not UTF-8"),
        ({"protect": ["\udcff"]}, "protect has bytes that are not UTF-8"),
        ({"data_dir": "~nobody-at-all"}, "does not exist"),
        ({"hide": "a\0b"}, "does not exist"),
    ],
)
def test_odd_arguments_are_refused(scenario, options, complaint):
    with pytest.raises(InputError, match=complaint):
        scenario.evolve([{}], **options)


def test_a_shallow_clone_with_submodules_pointers_links_and_binaries(scenario, capfd):
    library = committed(scenario.folder / "library", {"lib.py": "N = 5"})
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
    files = {"w.bin": pointer, ".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text"}
    upstream, local = (
        committed(scenario.folder / "upstream", PROJECT | files),
        ("-c", "protocol.file.allow=always"),
    )
    for name in ("there", "absent"):
        git(upstream, *local, "submodule", "add", "-q", str(library), name)
    git(upstream, "commit", "-qm", "Add libraries")
    git(scenario.folder, "clone", "-q", "--depth=1", upstream.as_uri(), "repo")
    git(scenario.repo, *local, "submodule", "update", "-q", "--init", "there")
    links = {"loop": "loop", "up": "..", "dead": "nowhere", "lib.py": "there/lib.py"}
    for name, target in links.items():
        (scenario.repo / name).symlink_to(target)
    with (scenario.repo / "huge").open("wb") as file:
        file.truncate(150 * 2**20)
    write(scenario.repo, {"caf\udce9.txt": "", "GIT~1/x": "", "a\nb": ""})

    code = "import os, lib\nVALUE = lib.N + os.path.getsize('huge')"
    assert scenario.evolve([{"solution.py": code}], {}).final_score == 5 + 150 * 2**20

    assert baseline_files(scenario) == {
        *PROJECT,
        *files,
        *links,
        ".gitmodules",
        "there/lib.py",
        "a\nb",
    }
    assert (scenario.out / "w.bin").read_text() == pointer
    said = " ".join(capfd.readouterr().err.split())
    for remark in ("lfs pull`: w.bin", "--init`: absent", "hold them: GIT~1/x, caf.txt"):
        assert remark in said


@pytest.mark.parametrize("as_url", [False, True])
def test_a_repository_with_no_commit(scenario, as_url):
    git(write(scenario.repo, {}), "init", "-q")
    evaluation = write(scenario.folder / "eval", {"evaluate.py": PROJECT["evaluate.py"]})
    source = scenario.repo.as_uri() if as_url else scenario.repo
    assert (
        scenario.evolve([value(2)], None, initial_repo=source, eval_dir=evaluation).final_score == 2
    )


def test_a_bare_repository_is_not_taken_for_code(scenario):
    git(write(scenario.repo, {}), "init", "-q", "--bare")
    with pytest.raises(InputError, match="Give it as file://"):
        scenario.evolve([{}], {})


MESS = """
import os
open(b"caf\\xe9", "w").close()
start = os.getcwd()
for name, depth in ((".GIT", 1), ("git~1", 1), ("a", 1200), ("b" * 99, 50)):
    for _ in range(depth):
        os.makedirs(name, exist_ok=True)
        os.chdir(name)
    open("file", "w").close()
    os.chdir(start)
"""


def test_files_that_git_cannot_hold_end_no_campaign(scenario):
    files = {"mess.py": MESS, "solution.py": "open(b'\\xff', 'w')\nVALUE = 1"}
    steps = ["python mess.py && echo 'import mess; VALUE = 2' > solution.py", value(3)]
    assert scores(scenario.evolve(steps, PROJECT | files)) == [2, 3]
    assert set(git(scenario.out, "ls-files").split()) == {*PROJECT, "mess.py"}
