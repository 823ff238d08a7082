import os
import stat
import tracemalloc

import pygit2
import pytest

from kapso.errors import KapsoError
from kapso.scoring.cluster import transfer
from kapso.scoring.cluster.transfer import BATCH_BYTES, Piece
from kapso.workspace.repository import ExperimentWorkspace, text_entry
from tests.support.projects import write


def send(node, roots, hidden=()):
    strays = []
    for batch in transfer.batches(transfer.inputs(roots, hidden, strays.append)):
        transfer.unpack_inputs(node, batch)
    return strays


def test_inputs_arrive_whole_without_the_originals(tmp_path):
    user = tmp_path / "user"
    data = write(user / "data", {"a/b.txt": "b", "empty": "", "run.sh": "true", "\udcff": "odd"})
    blobs = write(user / "blobs", {"1": "one"})
    (data / "none").mkdir()
    (data / "run.sh").chmod(0o755)
    os.mkfifo(data / "pipe")
    for name, target in {"near": "a/b.txt", "whole": data / "a", "over": "../blobs/1"}.items():
        (data / name).symlink_to(target)

    assert send(tmp_path / "node", [data, blobs, data / "a"]) == []

    user.rename(tmp_path / "gone")
    copy = transfer.mirror(tmp_path / "node", data)
    names = ("a/b.txt", "empty", "near", "whole/b.txt", "over", "\udcff")
    assert [(copy / name).read_text() for name in names] == ["b", "", "b", "b", "one", "odd"]
    assert (copy / "none").is_dir()
    assert os.access(copy / "run.sh", os.X_OK)


def test_neither_hidden_folders_nor_what_a_link_leads_to_are_sent(tmp_path):
    data = write(tmp_path / "data", {"x": "plain", "out/journal": "secret"})
    (data / "link").symlink_to(write(tmp_path / "keys", {"key": "secret"}))

    assert send(tmp_path / "node", [data], hidden=[data / "out"]) == [data / "link"]

    assert [name for _, _, names in os.walk(tmp_path / "node") for name in names] == ["x"]


def test_memory_does_not_grow_with_a_file(tmp_path):
    with (write(tmp_path / "kept", {}) / "weights").open("wb") as file:
        file.truncate(size := 20 * BATCH_BYTES + 1)
    tracemalloc.start()
    for batch in transfer.batches(transfer.outputs(tmp_path / "kept")):
        transfer.unpack_outputs(tmp_path / "back", batch)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert (tmp_path / "back/weights").stat().st_size == size
    assert peak < 4 * BATCH_BYTES


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{}/x", "", "."])
def test_an_output_cannot_leave_its_folder(tmp_path, name):
    with pytest.raises(KapsoError, match="sent a file named"):
        transfer.unpack_outputs(tmp_path / "back", [Piece(name.format(tmp_path), stat.S_IFREG)])
    assert list(tmp_path.iterdir()) == []


def test_outputs_stay_out_of_the_campaigns_state_and_lose_special_modes(tmp_path):
    names = (".kapso/journal", "./.git/config", ".GIT/x", "tool")
    pieces = [Piece(name, stat.S_IFREG | 0o4777) for name in names]

    assert transfer.unpack_outputs(tmp_path, pieces) == ["tool"]
    assert (tmp_path / "tool").lstat().st_mode == stat.S_IFREG | 0o755


def test_an_output_link_stays_inside_and_is_never_written_through(tmp_path):
    targets = {"a/top": b"..", "a/out": b"../..", "root": b"/", "sly": b"a/top/../x"}
    links = [Piece(name, stat.S_IFLNK, target) for name, target in targets.items()]

    assert transfer.unpack_outputs(tmp_path, links) == ["a/top", "sly"]
    assert (tmp_path / "sly").resolve() == tmp_path / "a/x"
    for name in ("sly", "a/top/.kapso/journal"):
        with pytest.raises(KapsoError, match="sent a file named"):
            transfer.unpack_outputs(tmp_path, [Piece(name, stat.S_IFREG)])


def test_only_new_git_objects_are_sent(tmp_path):
    files = {f"folder/{number}": text_entry(f"old {number}") for number in range(50)}
    workspace, first = ExperimentWorkspace.create(tmp_path, files)
    second = workspace.commit(first, {"new": text_entry("new")}, "Add a file")
    git, held = pygit2.Repository(str(tmp_path)), set()

    assert len(list(transfer.git_objects(git, [first, first], (), held))) == 53
    news = transfer.git_objects(git, [first, second], held, set())
    assert sorted(item.kind for item in news) == [1, 2, 3], "a commit, a tree and a blob"
