import json

import pytest

from kapso.agents.builtin.builtin_agent import BuiltinAgent
from kapso.errors import AgentFailed, AgentUnavailable, OutOfBudget
from tests.support.model_server import Answer, Call
from tests.support.tasks import SECRET, open_task, read_files, scripted_setup, write_files

pytestmark = pytest.mark.anyio

PROJECT = {"main.py": "X = 1\n", "evaluate.py": "import main\n"}
LARGE = {**PROJECT, "big.py": "".join(f"LINE_{at} = {at}\n" for at in range(1, 9001))}
NO_TOOLS = Answer("This model does not support tools", status=400)


def calls(*each):
    return Answer(calls=[Call(name, arguments) for name, arguments in each])


EDIT = calls(("edit", {"path": "main.py", "old": "X = 1", "new": "X = 2"}))


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def run(work, monkeypatch):
    async def run(script, files=PROJECT, model=None, **task):
        model = {"style": "tools", **(model or {})}
        async with (
            scripted_setup(monkeypatch, script, **model) as (setup, server),
            open_task(work, files, **{"tools": {}, **task}) as task,
        ):
            run.requests = server.requests
            return await BuiltinAgent(setup).run(task)

    return run


def results(request):
    return [turn["content"] for turn in request.body["messages"] if turn["role"] == "tool"]


async def test_each_tool_does_its_job_in_the_order_asked(run, work):
    script = [
        calls(("read", {"path": "big.py", "start": 500, "lines": 2})),
        calls(("edit", EDIT.calls[0].arguments), ("evaluate", {})),
        calls(("write", {"path": "lib/new.py", "content": "Y = 3\n"})),
        calls(("run", {"command": "cat lib/new.py; echo key=$OPENAI_API_KEY; exit 4"})),
        "Raised X to two.",
    ]

    report = await run(script, LARGE, score=lambda work: float((work / "main.py").read_text()[4:]))

    read, _, evaluated, _, ran = results(run.requests[-1])
    assert read == "[lines 500-501 of 9000]\nLINE_500 = 500\nLINE_501 = 501"
    assert evaluated == "Score: 2\n"
    assert ran == "Exit status 4\nY = 3\nkey=\n"
    assert report.summary == "Raised X to two."


async def test_turns_are_transcribed_and_closing_lines_are_no_summary(run):
    transcript = []
    last = "FACT(speed): X is what counts [main.py]\nRaised X to two.\nNOTE: try three"
    script = [calls(("run", {"command": f"echo {SECRET}"})), EDIT, last]

    report = await run(script, transcript=transcript, answers=["the password is hunter-two"])

    assert (report.summary, report.text) == ("Raised X to two.", last)
    ran, edited, reply = map(json.loads, transcript)
    assert ran["arguments"]["command"] == "echo [redacted]"
    assert (edited["name"], edited["output"], reply["text"]) == ("edit", "Saved main.py.", last)
    assert "hunter-two" in run.requests[0].text
    assert "hunter-two" not in "".join(transcript)


@pytest.mark.parametrize("last", ["", "Run this:\n```python\nX = 5\n```"])
async def test_after_a_request_to_the_user_the_turn_just_ends(run, work, last):
    asked = []
    request = dict.fromkeys(("key", "hit", "tried", "fix", "next_steps"), "words")

    await run([calls(("request_from_user", request)), last], requests=asked)

    assert (len(asked), len(run.requests)) == (1, 2)
    assert read_files(work) == PROJECT


@pytest.mark.parametrize(
    ("task", "extra"),
    [
        ({"tools": {"gates": ["evaluate", "notes"]}}, ["evaluate", "leave_note"]),
        ({"tools": {"gates": ["evaluate"]}, "evaluations": 0}, []),
        ({"tools": None}, []),
    ],
)
async def test_it_offers_its_own_tools_and_the_tasks(run, task, extra):
    await run([EDIT, "Done."], **task)
    assert run.requests[0].tools == ["read", "edit", "write", "run", *extra]


@pytest.mark.parametrize(
    ("files", "model", "offered"),
    [(PROJECT, {}, False), (LARGE, {}, True), (LARGE, {"calls_tools": False}, False)],
)
async def test_auto_uses_tools_only_when_the_code_does_not_fit(run, work, files, model, offered):
    await run(["```python\nX = 2\n```"], files, {"style": "auto", **model})

    assert [bool(request.tools) for request in run.requests] == [offered]
    assert read_files(work)["main.py"] == "X = 2\n"


async def test_a_model_that_refuses_tools(run, work):
    await run([NO_TOOLS, "```python\nX = 2\n```"], LARGE, {"style": "auto"})
    assert read_files(work)["main.py"] == "X = 2\n"

    with pytest.raises(AgentUnavailable, match="cannot call tools"):
        await run([NO_TOOLS])


async def test_file_tools_stay_inside_the_worktree_and_the_rules(run, work, tmp_path):
    out = tmp_path / "out"
    write_files(out, {"x.py": "OUTSIDE = 1\n"})
    write_files(tmp_path / "data", {"x.py": "the data\n"})
    paths = ["../out/x.py", f"{out}/x.py", "link.py", "dir/x.py", "pipe", ".git/config", "a\0b"]
    links = f"ln -s {out}/x.py link.py; ln -s {out} dir; ln -s {out} kapso_datasets; mkfifo pipe"
    script = [
        calls(("run", {"command": links})),
        calls(*(("read", {"path": path}) for path in paths)),
        calls(*(("edit", {"path": path, "old": "1", "new": "2"}) for path in paths)),
        calls(
            *(
                ("write", {"path": path, "content": "X = 0"})
                for path in [*paths, "evaluate.py", "conftest.py", "kapso_datasets/x.py"]
            )
        ),
        calls(("read", {"path": "kapso_datasets/x.py"})),
        "Done.",
    ]

    await run(script, data_dir=tmp_path / "data")

    linked, *refused, data = results(run.requests[-1])
    assert linked.startswith("Exit status 0")
    assert [text[:8] for text in refused] == ["Refused:"] * 24
    assert data.endswith("the data")
    assert read_files(out) == {"x.py": "OUTSIDE = 1\n"}
    assert read_files(work) == PROJECT


async def test_output_is_bounded_and_redacted(run):
    script = [calls(("run", {"command": f"yes {SECRET} | head -50000"})), "Done."]
    await run(script)

    (output,) = results(run.requests[-1])
    assert len(output) <= 16_000
    assert "[redacted]" in output
    assert "sk-" not in output


async def test_a_file_with_a_secret_can_be_edited_but_not_replaced(run, work):
    files = {**PROJECT, "main.py": f"KEY = '{SECRET}'\nX = 1\n"}
    write = calls(("write", {"path": "main.py", "content": "KEY = '[redacted]'\nX = 1\n"}))

    await run([write, EDIT, "Done."], files)

    assert read_files(work)["main.py"] == f"KEY = '{SECRET}'\nX = 2\n"


async def test_a_long_conversation_starts_afresh_from_notes(run, work):
    script = [*[calls(("read", {"path": "big.py"}))] * 20, EDIT, "Done."]

    await run(script, LARGE, {"context_tokens": 8000})

    assert max(len(request.text) for request in run.requests) < 8000 * 3
    assert "read big.py -> [lines 1-" in run.requests[-1].text
    assert read_files(work)["main.py"] == "X = 2\n"


@pytest.mark.parametrize("limits", [{"model": {"max_turns": 3}}, {"model_calls": 3}])
async def test_work_is_kept_when_turns_or_budget_run_out(run, work, limits):
    report = await run([EDIT, calls(("read", {"path": "main.py"}))], **limits)

    assert len(run.requests) == 3
    assert read_files(work)["main.py"] == "X = 2\n"
    assert "main.py" in report.summary


async def test_a_budget_that_ends_before_any_work_is_reported(run):
    with pytest.raises(OutOfBudget):
        await run([calls(("read", {"path": "main.py"}))], model_calls=1)


async def test_evaluations_stop_at_the_experiments_share(run):
    scored = []
    script = [calls(*[("evaluate", {})] * 3), "Done."]

    await run(script, evaluations=2, score=lambda work: scored.append(1) or 1.0)

    assert len(scored) == 2
    assert results(run.requests[-1])[-1].startswith("No evaluations are left")


@pytest.mark.parametrize("reply", ["", Answer(calls=EDIT.calls, cut_off=True)])
async def test_an_empty_or_cut_off_reply_is_asked_for_again_once(run, work, reply):
    with pytest.raises(AgentFailed, match="twice"):
        await run([reply])
    assert len(run.requests) == 2
    assert read_files(work) == PROJECT
