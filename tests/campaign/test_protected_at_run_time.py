import pytest

from tests.support.projects import statuses

FILES = {
    "solution.py": "VALUE = 1\n",
    "evaluate.py": "import solution\nprint('score:', solution.VALUE + int(open('bonus.txt').read()))\n",
    "bonus.txt": "0",
    "tests/test_it.py": "",
}


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [
        ("bonus.txt", {"protect": ["bonus.txt"]}, "invalid"),
        ("tests/test_it.py", {}, "invalid"),
        ("tests/test_it.py", {"editable": ["solution.py"]}, "invalid"),
        ("tests/test_it.py", {"editable": ["solution.py", "tests/"]}, "scored"),
    ],
)
def test_code_may_not_rewrite_a_protected_file_while_it_runs(scenario, path, options, status):
    code = f"VALUE = 1\nopen({path!r}, 'w').write('99')\n"
    assert statuses(scenario.evolve([{"solution.py": code}], files=FILES, **options)) == [status]
