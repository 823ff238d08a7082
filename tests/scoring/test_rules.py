"""Which changes to a file keep the rules."""

import pytest

from kapso.workspace.edit_rules import EditRules

START, END = "# EVOLVE-BLOCK-START\n", "# EVOLVE-BLOCK-END\n"
BEFORE = f"a\n{START}b\n{END}c\n{START}{END}"


@pytest.mark.parametrize(
    ("after", "allowed"),
    [
        (f"a\n{START}x\ny\n{END}c\n{START}z\n{END}", True),
        (BEFORE.replace("\n", "\r\n").rstrip(), True),
        (BEFORE.replace("c", "x"), False),
        (f"a\n{START}b\nc\n{END}", False),
        (f"{BEFORE}{START}x\n", False),
        (BEFORE.replace("b", "b" * 3_000_000), True),
        (START * 100_000, False),
    ],
    ids=["inside", "CRLF", "between", "joined", "unclosed", "a long line", "many starts"],
)
def test_only_the_blocks_may_change(after, allowed):
    """Anything quadratic would run into the suite's time limit."""
    assert (EditRules().breach("a.py", BEFORE, after) is None) == allowed


def test_test_settings_are_found_behind_any_number_of_blank_lines():
    blank = "\n" * 2_000_000
    assert EditRules().breach("setup.cfg", "", blank) is None
    assert "test settings" in EditRules().breach("setup.cfg", "", f"{blank} [tool:pytest]\nx = 1")
