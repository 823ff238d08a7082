import json
import subprocess
import sys

import pytest

from tests.support.lessons import CACHED, CODE, SORTED, BankAndCampaigns
from tests.support.projects import committed, git, kapso, start_kapso

# Dies at once, with no cleaning up, just after the given number of renames of files.
KILLED = """
import os, signal, sys
from kapso import Kapso
left, replace = int(sys.argv[1]), os.replace

def fatal(source, target):
    global left
    replace(source, target)
    left -= sys.argv[2] in str(target)
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)

os.replace = fatal
Kapso(bank=sys.argv[2]).learn(sys.argv[3], model="none", quiet=True)
"""


@pytest.fixture
def origin(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "--initial-branch=trunk", "origin.git")
    return tmp_path / "origin.git"


def member(origin, name):
    git(origin.parent, "clone", "-q", str(origin), name)
    return BankAndCampaigns(origin.parent, name)


def is_sound(bank):
    git(bank, "fsck", "--strict")
    return git(bank, "status", "--porcelain") == ""


def test_a_clone_works_without_the_trajectories(lessons, origin):
    campaign = lessons.gain()
    lessons.learn(campaign)
    connected = kapso("bank", "connect", origin, "--bank", lessons.bank)
    assert connected.returncode == 0, connected.stderr
    mate = member(origin, "mate")
    assert not (mate.bank / ".local").exists()
    assert len(mate.served()) == 1
    assert mate.learn(campaign).already_learned
    assert mate.learn(mate.gain()).pushed
    assert member(origin, "third").cards()[0].status == "active"


def test_learners_that_push_at_once_lose_nothing(origin):
    members = [member(origin, name) for name in "ab"]
    jobs = [
        (
            each.bank,
            each.campaign()
            .add(CODE + f"own_{n}(work_{n})\n", 11, f"Idea {n}")
            .add(CACHED, 12, best=True)
            .end(),
        )
        for n, each in enumerate([*members, members[0]])
    ]
    running = [
        start_kapso("learn", campaign, "--bank", bank, "--model", "none", "--json")
        for bank, campaign in jobs
    ]
    assert [json.loads(process.communicate()[0])["push_error"] for process in running] == [None] * 3
    held = {card.title: card.track_record.held for card in member(origin, "c").cards()}
    assert held == {"Cache the backend": 3, "Idea 0": 1, "Idea 1": 1, "Idea 2": 1}
    assert all(is_sound(each.bank) for each in members)


def test_edits_and_evidence_on_both_sides_merge_by_structure(origin):
    ada = member(origin, "ada")
    [id_] = ada.learn(ada.gain()).cards_created
    bob = member(origin, "bob")
    for each, words in ((ada, "Ada's reason."), (bob, "Bob's reason.")):
        each.write_card(id_, each.file(id_).read_text().replace("```diff", f"{words}\n\n```diff"))
    assert not bob.learn(bob.campaign().add(CACHED, 9).end(), push=False).pushed
    ada.learn(ada.gain())
    assert bob.learn(bob.gain(SORTED, summary="Sort")).pushed
    card = next(card for card in member(origin, "eve").cards() if card.id == id_)
    assert (card.track_record.held, card.track_record.failed) == (2, 1)
    assert (card.body.count("reason."), card.body.count("```diff")) == (2, 1)
    assert is_sound(bob.bank)


def test_a_failed_push_keeps_the_lesson_for_the_next(origin):
    ada = member(origin, "ada")
    campaign = ada.gain()
    away = origin.rename(origin.with_name("away"))
    lesson = ada.learn(campaign)
    assert (lesson.admitted, lesson.pushed, len(ada.cards())) == (True, False, 1)
    assert "kapso bank connect" in lesson.explain()
    away.rename(origin)
    git(origin, "config", "receive.maxInputSize", "1")
    assert "push failed" in ada.learn(campaign).push_error
    git(origin, "config", "--unset", "receive.maxInputSize")
    assert ada.learn(campaign).pushed
    assert len(member(origin, "bob").cards()) == 1


def test_a_wrong_address_is_refused_and_not_kept(lessons, tmp_path):
    head = lessons.learn(lessons.gain()).bank_head_after
    project = committed(tmp_path / "project", {"main.py": "print(1)\n"})
    for address in (tmp_path / "nowhere", project):
        assert kapso("bank", "connect", address, "--bank", lessons.bank).returncode == 2
        assert (git(lessons.bank, "remote"), git(lessons.bank, "rev-parse", "HEAD")) == ("", head)


@pytest.mark.parametrize("renames", range(1, 7))
def test_a_kill_in_mid_lesson_leaves_a_valid_bank(lessons, renames):
    [id_] = lessons.learn(lessons.gain()).cards_created
    campaign = lessons.campaign().add(SORTED, 11, "Sort").add(CACHED, 12, best=True).end()
    assert (
        subprocess.run(
            [sys.executable, "-c", KILLED, str(renames), lessons.bank, campaign]
        ).returncode
        == -9
    )
    git(lessons.bank, "fsck", "--strict")
    lessons.write_card(id_, lessons.file(id_).read_text() + "\nWritten after the kill.\n")
    assert len(lessons.served()) in (1, 2)
    assert lessons.learn(campaign).admitted
    assert {card.title: len(card.ledger) for card in lessons.cards()} == {
        "Cache the backend": 2,
        "Sort": 1,
    }
    assert "after the kill" in lessons.file(id_).read_text()
    assert is_sound(lessons.bank)


def test_a_teammates_broken_card_does_not_spread(origin):
    ada = member(origin, "ada")
    ada.learn(ada.gain())
    bob = member(origin, "bob")
    committed(bob.bank, {"cards/oops.md": "no title"})
    git(bob.bank, "push", "-q")
    lesson = ada.learn(ada.gain())
    assert "cards/oops.md in the origin is broken" in lesson.push_error
    assert (lesson.admitted, len(ada.served())) == (True, 1)
