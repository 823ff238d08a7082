"""Which function is served, and how an agent writes one when none is obvious."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from kapso import InputError, KapsoError, SolutionResult
from kapso.deployment.entry_point import find_entry_point
from kapso.deployment.solution import Solution
from tests.support.deployments import SECRET, success
from tests.support.projects import fingerprint, write

EXAMPLES = Path(__file__).parents[2] / "examples"
TWO = {"units.py": "def to_feet(metres): return metres * 3\ndef to_metres(feet): return feet / 3\n"}
ADAPTER = "```python\nimport units\ndef predict(inputs): return units.{}(inputs)\ndef example(): return 2\n```"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"main.py": "def predict(x): ...\ndef other(x): ...", "b.py": "def predict(x): ..."},
            "predict in main.py",
        ),
        (
            {"main.py": "from b import guess as predict", "b.py": "def guess(x): ..."},
            "predict in main.py",
        ),
        (
            {"main.py": "import b\ntry:\n predict = b.Model().predict\nfinally: pass"},
            "predict in main.py",
        ),
        ({"main.py": "\ufeffdef predict(x):\r\n  return x"}, "predict in main.py"),
        ({"main.py": "def predict(x:"}, "predict in main.py"),
        (
            {"main.py": "print(1)", "src/pkg/model.py": "def predict(x): ..."},
            "predict in src/pkg/model.py",
        ),
        (
            {
                "a.py": "def step(x): ...\ndef solve(x): return step(x) or solve(x)\ndef main(argv): solve(1)"
            },
            "solve in a.py",
        ),
        (
            {
                "a.py": "def solve(x): ...",
                "test_a.py": "def check(x): ...",
                "evaluate.py": "def predict(x): ...",
            },
            "solve in a.py",
        ),
        (TWO | {"evaluate.py": "import units\nunits.to_feet(1)"}, "to_feet in units.py"),
        (TWO, "None"),
        ({"main.py": "def train(X, y): ..."}, "None"),
        (
            {
                "main.py": "def helper(x): ...\nclass Model:\n def predict(self, x): return helper(x)"
            },
            "None",
        ),
    ],
)
def test_the_entry_point(tmp_path, files, expected):
    assert str(find_entry_point(Solution(write(tmp_path, files)))) == expected


@pytest.mark.parametrize(
    ("name", "function"),
    [("classifier", "classify"), ("routing", "solve"), ("speedup", "count_primes")],
)
def test_the_examples_need_no_model(name, function):
    assert find_entry_point(Solution(EXAMPLES / name)).function == function


def test_another_function_takes_its_arguments_by_name_or_in_order(deploy):
    files = {
        "src/calc/__init__.py": "",
        "src/calc/core.py": "from .unit import ONE\nasync def add(a, b, c=0): return (a + b + c) * ONE",
        "src/calc/unit.py": "ONE = 1",
    }
    answers = deploy(files).run_batch([{"a": 1, "b": 2}, [1, 2, 3], {"a": 1}])
    assert answers[:2] == [success(3), success(6)]
    assert "missing 1 required positional argument: 'b'" in answers[2]["error"]


def test_predict_takes_its_options_by_name(deploy):
    software = deploy({"main.py": "def predict(inputs, k=2): return [inputs, k]"})
    answers = software.run_batch(["a", {"inputs": "a", "k": 3}, {"k": 3}])
    assert answers == [success(["a", 2]), success(["a", 3]), success([{"k": 3}, 2])]


def test_an_only_argument_may_be_named_or_bare(deploy):
    software = deploy({"count.py": "def size(items): return len(items)"})
    assert software.run_batch([{"items": "abc"}, [1, 2], {"a": 1}]) == [
        success(3),
        success(2),
        success(1),
    ]


@pytest.mark.parametrize(
    ("predict", "output"),
    [
        ("def predict(inputs): return open(inputs['data_path']).read()", "1,2\n"),
        ("def predict(data_path): return open(data_path).read()", "1,2\n"),
        ("data_path = None\ndef predict(inputs): return inputs", [[1, 2]]),
    ],
)
def test_a_table_is_read_only_for_a_model_that_cannot_itself(deploy, tmp_path, predict, output):
    write(tmp_path, {"test.csv": "1,2\n"})
    software = deploy({"main.py": f"def train(X, y): ...\n{predict}"})
    assert software.run({"data_path": "./test.csv"}) == success(output)


@pytest.mark.slow
def test_a_coding_agents_program_can_write_it(deploy, serve, monkeypatch):
    server = serve([ADAPTER.format("to_feet")])
    for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, server.env[name])
    program = Path(find_spec("claude_agent_sdk").origin).with_name("_bundled") / "claude"
    config = {"agents": {"programs": {"claude_code": {"path": str(program)}}}}
    assert deploy(TWO, config=config, coding_agent="claude_code").run(5) == success(15)


def test_an_agent_writes_the_adapter_and_repairs_it(deploy, serve, tmp_path):
    server = serve(["No code.", ADAPTER.format("to_yards"), ADAPTER.format("to_feet")])
    folder = write(tmp_path / "units", TWO | {".env": f"KEY={SECRET}"})
    before = fingerprint(folder)

    software = deploy(
        SolutionResult(goal="Metres to feet", code_path=str(folder)), model="openai:scripted"
    )
    software.stop()
    software.start()

    assert software.run(5) == success(15)
    first, second, third = (request.text for request in server.requests)
    assert ("Metres to feet" in first, "def to_metres" in first, SECRET in first) == (
        True,
        True,
        False,
    )
    assert "no fenced code block" in second
    assert "has no attribute 'to_yards'" in third
    assert fingerprint(folder) == before


@pytest.mark.parametrize(
    ("body", "fault"), [("return None", "returns None"), ("import os; os._exit(0)", "crashed")]
)
def test_an_adapter_that_never_works_is_not_deployed(deploy, serve, body, fault):
    server = serve([f"```python\ndef example(): return 1\ndef predict(inputs): {body}\n```"])
    with pytest.raises(KapsoError, match=f"(?s)no working adapter in 3 tries.*{fault}"):
        deploy(TWO, model="openai:scripted")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (TWO, {"model": "none"}, "no obvious entry point.*Add `def predict"),
        (TWO, {"coding_agent": "tuner"}, "tuner cannot answer questions"),
        ({"main.py": "def predict(x): ..."}, {"coding_agent": "cluade"}, "Unknown agent 'cluade'"),
        ({}, {}, "holds no code"),
    ],
)
def test_without_an_agent_that_can_do_it(deploy, files, options, message):
    with pytest.raises(InputError, match=message):
        deploy(files, **options)
