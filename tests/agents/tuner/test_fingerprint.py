"""Stored campaigns hold these hashes. If one changes, a resume discards its tuning history."""

import pytest

from kapso.agents.tuner.discovery import find_parameters, fingerprint
from kapso.workspace.edit_rules import EditRules

CASES = {
    "nothing": ({"a.py": "pass\n"}, "4f53cda18c2b"),
    "named": ({"a.py": "DEPTH = 4\nRATE = 1e-5\n"}, "22210099365c"),
    "boolean": ({"a.py": "SHUFFLE = True\n"}, "1adc7f6ec869"),
    "argument": ({"a.py": "def f(width=3): ...\n"}, "74763fb0178c"),
    "local": ({"a.py": "def f():\n    size = -7\n"}, "80396e1384df"),
    "inline": ({"a.py": "def f(x):\n    return x * 2.5\n"}, "b65b71832a85"),
    "setting": ({"it's/é.yaml": "optimizer:\n  rate: 0.5\n"}, "d820390c0de5"),
    "range": ({"a.go": "const n = 3 // kapso: 1..64\n"}, "8fd5710ede09"),
    "log range": ({"a.py": "RATE = 0.1  # kapso: 1e-5..1 log\n"}, "ce41f9a80621"),
    "choices": ({"a.py": 'KERNEL = "rbf"  # kapso: "rbf" | \'linear\'\n'}, "3f4440896162"),
}


@pytest.mark.parametrize(("files", "stored"), CASES.values(), ids=CASES)
def test_each_kind_of_constant_keeps_its_stored_hash(files, stored):
    assert fingerprint(find_parameters(files, EditRules(files), "", ["*"])) == stored
