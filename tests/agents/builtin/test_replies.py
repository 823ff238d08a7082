"""The shapes that replies come in, and what each does to the files."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kapso.agents.builtin.edits import replace_once
from kapso.agents.builtin.placement import apply_reply
from kapso.agents.builtin.reply import UnusableReply, parse
from kapso.brief.brief import Brief
from kapso.workspace.edit_rules import EditRules
from tests.support.tasks import read_files, write_files

OLD = "import math\n\n\ndef solve(n):\n    if n:\n        return n\n    return 0\n"
NEW = OLD.replace("return n", "return n * 2")
FILES = {
    "src/solver.py": OLD,
    "util.py": "def helper():\n    return 0\n",
    "evaluate.py": "import solver, util\n\ndef main():\n    print(solver.solve(1))\n",
}
SOLVED = {**FILES, "src/solver.py": NEW}
USAGE = "```python\nresult = solve(3)\nassert solve(3) == result\n```"


@pytest.fixture
def applied(tmp_path):
    def applied(reply, files=FILES):
        write_files(tmp_path, files)
        rules = EditRules(files, evaluator_files=["evaluate.py"])
        brief = Brief("Goal", "", rules, str, tmp_path, list(files), evaluator_file="evaluate.py")
        apply_reply(parse(reply), brief, brief.fit(50_000).shown)
        return read_files(tmp_path)

    return applied


def edit(search, replace, name="src/solver.py\n"):
    return f"{name}<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n"


@pytest.mark.parametrize(
    "opening",
    [
        "src/solver.py\n```python",
        "**`src/solver.py`**\n\n```python",
        "### File: ./src/solver.py\n```",
        "1. solver.py (updated):\n```py",
        "```python src/solver.py",
        "```python:src/solver.py",
        '```python title="src/solver.py"',
        "```src/solver.py",
        "```python\n# src/solver.py",
        "```python\n# filename: solver.py",
        "```python\nsrc/solver.py",
        "Here is the new `src/solver.py`:\n```python",
        "Here it is: ```python",
        "This should pass evaluate.py:\n```python",
        "It no longer needs util.py:\n```python",
        "It uses math.sqrt:\n```python",
        "```python",
        "```",
        f"Before:\n```python\n{OLD}```\nAfter:\n```python",
        "```bash\npip install numpy\n```\n```python",
    ],
)
@pytest.mark.parametrize("closing", ["", f"Use `solver.py` so:\n{USAGE}\nOutput:\n```\n6\n```"])
def test_every_way_of_naming_a_file_gives_the_same(applied, opening, closing):
    assert applied(f"{opening}\n{NEW}```\n{closing}") == SOLVED


def test_a_quote_of_the_evaluator_is_not_a_file(applied):
    assert (
        applied(f"```python\n{NEW}```\nIt passes:\n```python\n{FILES['evaluate.py']}```") == SOLVED
    )


@pytest.mark.parametrize(
    ("name", "old", "block"),
    [
        ("sum.c", "int sum(int n) {\n  return 0;\n}\n", "c\nint sum(int n) {\n  return n;\n}\n"),
        ("settings.json", '{"depth": 1}\n', 'json\n{"depth": 2}\n'),
        ("run.sh", "echo 1\n", "bash\necho 2\n"),
        ("values.py", "A = 1\n", "python\nB = 2\n"),
    ],
)
def test_an_unnamed_block_in_any_language(applied, name, old, block):
    assert applied(f"```{block}```", {name: old}) == {name: block.partition("\n")[2]}


def test_a_fence_inside_a_list(applied):
    indented = "".join(f"   {line}\n" for line in f"```python\n{NEW}```".split("\n"))
    assert applied(f"1. Double it:\n{indented}") == SOLVED


def test_several_files_named_or_not(applied):
    helper, fast = "def helper():\n    return 1\n", "def fast():\n    return 2\n"
    reply = (
        f"```python\n{NEW}```\n```python\n{helper}```\nAdd `lib/fast.py`:\n```python\n{fast}```\n"
        "requirements.txt\n```\nnumpy\n```"
    )
    added = {"util.py": helper, "lib/fast.py": fast, "requirements.txt": "numpy\n"}
    assert applied(reply) == SOLVED | added


@pytest.mark.parametrize(
    "code",
    [
        f'{NEW}TAG = "<think>"\nEND = "</think>"\n',
        f'{NEW}DOC = """\n```python\nsolve(1)\n```\n"""\n',
        f"{NEW}# Keeps the order unchanged, and so on...\n",
        f"{NEW}class Shape:\n    def area(self):\n        ...\n",
    ],
)
def test_code_that_looks_like_markup_is_kept(applied, code):
    assert applied(f"```python\n{code}```")["src/solver.py"] == code


@pytest.mark.parametrize(
    "gap",
    [
        "# ... rest unchanged",
        "# ... existing code ...",
        "# (rest of the function)",
        "# The remaining cases stay the same",
        "# same as before",
        "// ...",
        "...",
        "... rest unchanged",
    ],
)
def test_an_elision_destroys_nothing(applied, tmp_path, gap):
    with pytest.raises(UnusableReply, match="left out"):
        applied(f"src/solver.py\n```python\ndef solve(n):\n    n *= 2\n    {gap}\n```")
    with pytest.raises(UnusableReply, match="left out"):
        applied(edit("    if n:\n        return n", f"    n *= 2\n    {gap}"))
    assert read_files(tmp_path) == FILES


def test_one_function_of_many_does_not_replace_the_file(applied):
    many = "".join(f"def {name}():\n    return 0\n" for name in "abcd")
    with pytest.raises(UnusableReply, match="only a part"):
        applied("```python\ndef a():\n    return 1\n```", {"main.py": many})


@pytest.mark.parametrize("reply", [USAGE, "```\n$ python solver.py\n```", "```bash\nls\n```"])
def test_a_snippet_alone_is_not_a_file(applied, reply):
    with pytest.raises(UnusableReply, match="no code"):
        applied(reply, {"solver.py": OLD})


@pytest.mark.parametrize(
    "reply",
    [
        edit("        return n", "        return n * 2"),
        edit("        return n", "        return n * 2", name=""),
        "```python\n" + edit("return n", "return n * 2") + "```",
        "solver.py\n```\n" + edit("return   n  ", "return n * 2", name="") + "```",
        edit("if n:\n    return n", "if n:\n    return n * 2"),
        edit("  if n:\n    return n", "  if n:\n    return n * 2"),
        edit("\tif n:\n\t\treturn n", "\tif n:\n\t\treturn n * 2"),
        edit("if n:\n        return n", "if n:\n        return n * 2"),
        edit("\n    if n :\n\n        return n\n", "\n    if n:\n        return n * 2\n"),
        edit("return n", "return m") + edit("return m", "return n * 2", name=""),
    ],
)
def test_an_edit_applies_whatever_its_spacing(applied, reply):
    assert applied(reply) == SOLVED


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (edit("return", "yield"), "more than one place"),
        (edit("return 0", "return 1", name=""), "Name its file"),
        (edit("urn n", "urn 1"), "is not in"),
        (edit("", "X = 1"), "empty"),
        (edit("if n:\nreturn n\nreturn 0", "if n:\nreturn 1\nreturn 0"), "indented unlike"),
        ("<<<<<<< SEARCH\nreturn n\n=======\nreturn 1", "lacks"),
    ],
)
def test_a_bad_edit_undoes_the_good_ones(applied, tmp_path, reply, problem):
    with pytest.raises(UnusableReply, match=problem):
        applied("new.py\n```python\nX = 1\n```\n" + reply)
    assert read_files(tmp_path) == FILES


def test_a_write_that_fails_undoes_the_others(applied, tmp_path):
    with pytest.raises(UnusableReply, match="Cannot use"):
        applied(f"solver.py\n```\n{NEW}```\na.py\n```\nX = 1\n```\na.py/b.py\n```\nX = 1\n```")
    assert read_files(tmp_path) == FILES


@pytest.mark.parametrize("reply", [f"```python\n{NEW}```", edit("return n", "return n * 2")])
def test_a_file_keeps_its_line_endings_bom_and_mode(applied, tmp_path, reply):
    write_files(tmp_path, FILES)
    (tmp_path / "src/solver.py").chmod(0o755)

    files = applied(reply, {**FILES, "src/solver.py": "\ufeff" + OLD.replace("\n", "\r\n")})

    assert files["src/solver.py"] == "\ufeff" + NEW.replace("\n", "\r\n")
    assert (tmp_path / "src/solver.py").stat().st_mode & 0o100


PIECES = ["```", "```python", "~~~", "<think>", "</think>", "a.py", "# a.py", "x = 1", "  ", ":"]
PIECES += ["\n", "\n", "\r\n", "\n<<<<<<< SEARCH\n", "\n=======\n", "\n>>>>>>> REPLACE\n"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_reply_is_read_or_refused_and_crlf_changes_nothing(reply):
    def outcome(text):
        try:
            return parse(text)
        except UnusableReply as error:
            return str(error)

    unix = reply.replace("\r\n", "\n")
    assert outcome(unix) == outcome(unix.replace("\n", "\r\n"))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=8), st.data())
def test_an_edit_that_is_shifted_lands_like_an_exact_one(depths, data):
    lines = ["    " * depth + f"step_{at}()" for at, depth in enumerate(depths)]
    start = data.draw(st.integers(0, len(lines) - 1))
    end = data.draw(st.integers(start + 1, len(lines)))
    shift = " " * data.draw(st.integers(0, 6))
    search = "\n".join(shift + line for line in lines[start:end])

    result = replace_once("a.py", "\n".join(lines), search, search.replace("step", "done"))

    lines[start:end] = [line.replace("step", "done") for line in lines[start:end]]
    assert result == "\n".join(lines)
