"""What is refused before Ray is even loaded."""

import sys
from importlib.util import find_spec

import pytest

from kapso.errors import InputError
from tests.support.projects import value

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")


@pytest.mark.parametrize("address", ["local", "head", "ray://head:10001", "head:port", "-x y:1"])
def test_an_address_must_name_a_head_node(scenario, address):
    with pytest.raises(InputError, match="Give HOST:PORT"):
        scenario.evolve([value(2)], ray=address)


def test_a_function_cannot_leave_the_process(scenario):
    with pytest.raises(InputError, match="iteration_evaluator is a function of this process"):
        scenario.evolve([value(2)], ray="auto", iteration_evaluator=lambda context: 1)


def test_a_missing_extra_gets_its_install_command(scenario, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r'pip install "\.\[ray\]"'):
        scenario.evolve([value(2)], ray="auto")
