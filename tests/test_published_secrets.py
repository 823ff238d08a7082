"""The report, the wiki and the lesson bank mask the same secrets, and spare the same text."""

import json

import pytest

from kapso import SolutionResult
from kapso.report.data import report_data
from tests.support.lessons import CACHED, CODE, BankAndCampaigns
from tests.support.libraries import everything_in, learn

BODY = "LEAK" + "aB+/" * 15
SECRETS = {
    "a word": ("login.py", 'password = "correcthorseLEAK"'),
    "a longer name": ("login.py", 'db_password = "example2LEAK9"'),
    "a subscript": ("login.py", "environ['API_KEY'] = 'LEAK-key'"),
    "a shell's": ("login.py", "# export DB_PASSWORD=LEAK-pass3"),
    "escaped quotes": ("login.py", r'body = "{\"token\": \"LEAK-1234\"}"'),
    "an address": ("login.py", "index = 'https://LEAK@example.org'"),
    "a well-known key": ("login.py", f"use('ghp_LEAK{'a' * 32}')"),
    "a secret variable": ("login.py", "use('LEAK-of-the-user-1')"),
    "a passed variable": ("login.py", "use('LEAK-passed-on-2')"),
    "a setting": ("deploy.yaml", "env: {client-secret: LEAK words}"),
    "a setting in base64": ("deploy.yaml", "password: LEAKabc=="),
    "a private key": ("login.py", f"'''-----BEGIN PRIVATE KEY-----\n{BODY}\n{BODY}\n'''"),
    "a private key in JSON": ("login.json", rf'["-----BEGIN PRIVATE KEY-----\n{BODY}\n"]'),
    "after an apostrophe": ("login.py", "note = \"it's\"; password = '!LEAK'"),
    "a shell's word": ("run.sh", "API_KEY='LEAK two' python train.py"),
    "a key file": ("server.key", "LEAK"),
}
SPARED = ["tokens: 123456", "key_count=12345678", "SECONDS_PER_TOKEN=0.0123456", 'key="name"']


@pytest.mark.parametrize("kind", SECRETS)
def test_a_secret_reaches_neither_report_nor_wiki_nor_bank(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("SERVICE_TOKEN", "LEAK-of-the-user-1")
    monkeypatch.setenv("TENANT", "LEAK-passed-on-2")
    path, secret = SECRETS[kind]
    lessons, spared = BankAndCampaigns(tmp_path), "".join(f"# {line}\n" for line in SPARED)
    campaign = lessons.campaign(pass_env=["TENANT"])
    campaign.add({"router.py": spared + CACHED, path: f"{secret}\n"}, 12, best=True)
    campaign.add({"router.py": CODE, path: "\n"}, 5, "Take it out again")
    root = campaign.end()

    lessons.learn(root)
    assert learn(tmp_path / "wiki", SolutionResult("", str(root))).errors == []

    for published in (
        json.dumps(report_data(root)).replace('\\"', '"'),
        everything_in(tmp_path / "wiki"),
        everything_in(lessons.bank / "cards") + everything_in(lessons.bank / ".local/trajectories"),
    ):
        assert "LEAK" not in published
        assert [line for line in SPARED if line not in published] == []
