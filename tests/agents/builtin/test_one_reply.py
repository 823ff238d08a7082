import pytest

from kapso.agents.builtin.builtin_agent import BuiltinAgent
from kapso.errors import AgentFailed
from tests.support.model_server import Answer
from tests.support.tasks import SECRET, open_task, read_files, scripted_setup, write_files

pytestmark = pytest.mark.anyio

OLD = "def solve(n):\n    return n\n"
NEW = "def solve(n):\n    return n * 2\n"
DRAFT = "```python\ndef solve(n):\n    return 'draft'\n```"
CLEAN = f"Double it.\n\nsolver.py\n```python\n{NEW}```\n"
PROJECT = {"solver.py": OLD, "evaluate.py": "from solver import solve\nprint(solve(1))\n"}


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def run(work, monkeypatch):
    async def run(script, files=PROJECT, model=None, **task):
        async with (
            scripted_setup(monkeypatch, script, **(model or {})) as (setup, server),
            open_task(work, files, **task) as task,
        ):
            run.requests = server.requests
            return await BuiltinAgent(setup).run(task)

    return run


@pytest.mark.parametrize(
    "reply",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        f"<think>\n{DRAFT}\n</think>\n{CLEAN}",
        f"A draft:\n{DRAFT}\n</think>\n{CLEAN}",
        f"{CLEAN}\nUse it so:\n```python\nfrom solver import solve\n```\n```sh\npython x.py\n```",
    ],
    ids=["clean", "crlf", "think", "think opened by the template", "several fences"],
)
async def test_a_usable_reply_costs_one_call_and_gives_the_summary(run, work, reply):
    report = await run([reply])

    assert read_files(work) == {**PROJECT, "solver.py": NEW}
    assert report.summary == "Double it."
    assert [request.tools for request in run.requests] == [[]]


UNUSABLE = {
    "cut off": Answer(CLEAN.replace("* 2", "* 3"), cut_off=True),
    "fence left open": "```python\ndef solve(n):\n    ret",
    "empty": "",
    "only reasoning": f"<think>{DRAFT}</think>",
    "reasoning never closed": f"<think>\n{DRAFT}",
    "reasoning field": Answer(reasoning=DRAFT),
    "only prose": "I would double it.",
    "no match": "solver.py\n<<<<<<< SEARCH\nreturn m\n=======\nreturn 1\n>>>>>>> REPLACE",
}


@pytest.mark.parametrize("reply", UNUSABLE.values(), ids=UNUSABLE)
async def test_an_unusable_reply_is_asked_for_again_once(run, work, reply):
    with pytest.raises(AgentFailed, match="unusable twice"):
        await run([reply])
    assert len(run.requests) == 2
    assert read_files(work) == PROJECT

    await run([reply, CLEAN])
    assert read_files(work)["solver.py"] == NEW


async def test_the_model_is_told_which_text_did_not_match(run):
    await run([UNUSABLE["no match"], CLEAN])
    assert "is not in solver.py" in run.requests[1].text


async def test_a_reply_that_changes_nothing_is_left_to_the_engine(run, work):
    await run([f"```python\n{OLD}```"])
    assert read_files(work) == PROJECT
    assert len(run.requests) == 1


async def test_a_change_to_a_protected_file_is_left_to_the_engine(run, work):
    await run(["evaluate.py\n```python\nprint(999)\n```"])
    assert read_files(work)["evaluate.py"] == "print(999)\n"


async def test_code_without_a_fence_is_accepted(run, work):
    await run([NEW])
    assert read_files(work)["solver.py"] == NEW


@pytest.mark.parametrize("name", ["../out/x.py", "{out}/x.py", "link.py", "dir/x.py", ".git/x.py"])
async def test_nothing_is_written_outside_and_then_nothing_at_all(run, work, tmp_path, name):
    write_files(tmp_path / "out", {"x.py": "SAFE = 1\n"})
    work.mkdir()
    (work / "link.py").symlink_to(tmp_path / "out/x.py")
    (work / "dir").symlink_to(tmp_path / "out")

    with pytest.raises(AgentFailed, match="Cannot use"):
        await run([f"{CLEAN}\n{name.format(out=tmp_path / 'out')}\n```python\nSAFE = 0\n```"])

    assert read_files(tmp_path / "out") == {"x.py": "SAFE = 1\n"}
    assert read_files(work) == PROJECT


async def test_a_file_that_was_shown_redacted_is_not_replaced_whole(run, work):
    files = {**PROJECT, "solver.py": f"KEY = '{SECRET}'\n{OLD}"}
    edit = "<<<<<<< SEARCH\n    return n\n=======\n    return n * 2\n>>>>>>> REPLACE"

    await run([f"```python\nKEY = '[redacted]'\n{NEW}```", edit], files)

    assert read_files(work)["solver.py"] == f"KEY = '{SECRET}'\n{NEW}"
    assert not any(SECRET in request.text for request in run.requests)


async def test_a_small_model_gets_a_few_plain_words(run, work):
    await run([f"```python\n{NEW}```"], model={"context_tokens": 2048})

    assert len(run.requests[0].text) < 300
    assert read_files(work)["solver.py"] == NEW


@pytest.mark.parametrize("label", ["", "evaluate.py\n", "This scores `main.py`:\n"])
async def test_an_evaluator_lands_in_its_folder(run, work, label):
    await run([f"{label}```python\ndef check():\n    print('score: 1')\n```"], {}, objective=None)
    assert list(read_files(work)) == ["kapso_evaluation/evaluate.py"]


async def test_the_first_code_lands_where_the_evaluator_looks(run, work):
    files = {"kapso_evaluation/evaluate.py": 'solution = candidate("app.py")\n'}
    await run([f"```python\n{NEW}```\nTry:\n```python\nprint(solve(2))\n```"], files)
    assert read_files(work) == {**files, "app.py": NEW}


async def test_a_prompt_that_is_too_long_is_built_again_shorter(run, work):
    def script(request):
        if len(request.text) > 9000:
            return Answer("This model's maximum context length is 5000 tokens.", status=400)
        return CLEAN

    files = {**PROJECT, **{f"m{at}.py": "X = 1\n" * 500 for at in range(9)}}
    await run(script, files, model={"style": "one_reply"})

    assert len(run.requests) == 2
    assert read_files(work)["solver.py"] == NEW


async def test_an_evaluator_and_its_packages_land_there_under_any_name(run, work):
    script = "```python\n# main.py\nfrom kapso_referee import candidate\n```"
    await run([f"{script}\nrequirements.txt\n```\nnumpy\n```"], {}, objective=None)
    assert sorted(read_files(work)) == [
        "kapso_evaluation/evaluate.py",
        "kapso_evaluation/requirements.txt",
    ]
