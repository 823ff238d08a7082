from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[4] / ".venv/programs"


def installed(name):
    if not (PROGRAMS / name).exists():
        pytest.fail(f"{PROGRAMS / name} is missing. Run .ci/install-programs.", pytrace=False)
    return PROGRAMS / name
