"""What users have stored keeps working. The archives are never made anew."""

import tarfile
from pathlib import Path

from kapso import Kapso
from tests.support.projects import git

STORED = Path(__file__).parents[1] / "stored"


def unpack(name, folder):
    with tarfile.open(STORED / name) as archive:
        archive.extractall(folder, filter="data")


def test_a_bank_of_format_1_opens_whole_serves_and_takes_a_further_lesson(lessons):
    unpack("bank-v1.tar.gz", lessons.folder)
    assert [(card.id, card.status, len(card.ledger)) for card in lessons.cards()] == [
        ("gain-3da600", "active", 2),
        ("dead-end-5f5728", "candidate", 1),
        ("fix-69f984", "candidate", 1),
        ("values-181c29", "candidate", 1),
        ("ours", "candidate", 0),
        ("old", "retired", 0),
    ]
    assert Kapso(bank=lessons.bank).memory.store_trajectories == 2
    assert lessons.learn("first").already_learned
    assert lessons.served({"family": "web"})[0].id == "gain-3da600"
    assert lessons.served(agent="tuner")[0].details == {"values": [{"BATCH_SIZE": 32}]}

    lesson = lessons.learn(lessons.gain(serving_scope={"family": "web"}))
    assert (lesson.cards_created, lesson.cards_updated) == ([], ["gain-3da600"])
    assert "held in 3 of 3 campaigns" in lessons.served()[0].text
    assert git(lessons.bank, "status", "--porcelain").strip() == ""


def test_a_campaign_of_format_1_teaches(lessons):
    unpack("campaign-v1.tar.gz", lessons.folder)
    assert lessons.learn(lessons.folder / "campaign").admitted
    assert [card.values for card in lessons.cards()] == [{"VALUE": 13}]
