import pytest

from kapso.agents.programs import runner
from tests.support.programs import every_harness, open_rig


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(runner, "FIRST_WAIT", 0.05)


@pytest.fixture(params=every_harness())
def rig(request, tmp_path, monkeypatch):
    with open_rig(request.param, tmp_path, monkeypatch) as rig:
        yield rig
