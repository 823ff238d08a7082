"""Whatever is done in a worktree, commits record it and a reset undoes it."""

import os
import random
import shutil

import pytest

from kapso.workspace.repository import ExperimentWorkspace, text_entry
from kapso.workspace.session import ExperimentSession
from tests.support.projects import git

NAMES = ["a", "b", "a/a", "a/b", "b/a/b", "é x", ".git/index", ".git/junk/x", ".git"]


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def meddle(root, chance):
    path = root / chance.choice(NAMES)
    for parent in reversed(path.relative_to(root).parents):
        if not (root / parent).is_dir():
            remove(root / parent)
            (root / parent).mkdir()
    remove(path)
    kind = chance.choice(["file", "file", "program", "folder", "link", "nothing"])
    if kind in ("file", "program"):
        path.write_text(str(chance.randrange(3)))
        path.chmod(0o755 if kind == "program" else 0o644)
    elif kind == "folder":
        path.mkdir()
    elif kind == "link":
        path.symlink_to("elsewhere")


def contents(root, *, folders):
    paths = [path for path in root.rglob("*") if path.relative_to(root).parts[0] != ".git"]
    describe = {
        path: "folder"
        if path.is_dir()
        else "link"
        if path.is_symlink()
        else (path.read_text(), path.stat().st_mode & 0o100)
        for path in paths
    }
    return {
        str(path.relative_to(root)): what
        for path, what in describe.items()
        if folders or what != "folder"
    }


@pytest.mark.parametrize("seed", range(8))
def test_any_commit_comes_back_exactly(tmp_path, seed):
    chance = random.Random(seed)
    workspace, first = ExperimentWorkspace.create(tmp_path, {"a/a": text_entry("0")})
    session, states = ExperimentSession(workspace, tmp_path / "tree"), {first: {"a/a": ("0", 0)}}
    for _ in range(25):
        commit = chance.choice(list(states))
        session.reset(commit, {}, first, idle=chance.random() < 0.5)
        assert contents(session.path, folders=False) == states[commit]
        assert all(any(folder.iterdir()) for folder in session.path.rglob("*") if folder.is_dir())
        assert git(session.path, "--no-optional-locks", "status", "--porcelain") == ""

        for _ in range(chance.randrange(4)):
            meddle(session.path, chance)
        edited = workspace.commit(commit, session.touched(), "Edit")
        states[edited] = contents(session.path, folders=False)
        assert ExperimentWorkspace(tmp_path).files(edited) == workspace.files(edited)
