import pytest

from tests.support.lessons import BankAndCampaigns


@pytest.fixture
def lessons(tmp_path):
    return BankAndCampaigns(tmp_path)
