import errno
import sys
from types import SimpleNamespace

import pytest

from kapso.scoring.tracing import TracedShell
from tests.support.evaluations import PYTHON, _library, evaluation_setup

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="needs ptrace")]


async def traced(folder, command, files=None):
    traces = []
    async with evaluation_setup(folder, files or {}) as place:
        python = SimpleNamespace(executable=PYTHON, library=_library())
        ended = await TracedShell.of(place.shell, python, traces).run(command, seconds=60)
    (trace,) = traces
    return ended, trace


async def test_a_trace_has_what_children_and_threads_asked_for_and_the_answers(tmp_path):
    (tmp_path / "hidden").write_text("")
    thread = "import threading as t; t.Thread(target=open, args=['by_thread']).start()"
    command = f'cd sub; cat a absent {tmp_path}/hidden; ls > ../out; python -c "{thread}"'
    _, trace = await traced(tmp_path, command, {"sub/a": ""})
    seen = {
        (each.kind, trace.inside(each.path) or each.path, each.error) for each in trace.accesses
    }
    assert trace.complete
    assert seen >= {
        ("read", "sub/a", 0),
        ("read", "sub/absent", errno.ENOENT),
        ("read", "sub/by_thread", errno.ENOENT),
        ("read", str(tmp_path / "hidden"), errno.EACCES),
        ("list", "sub", 0),
        ("write", "out", 0),
    }


@pytest.mark.parametrize(
    ("command", "status", "printed"),
    [
        ("echo a; exit 3", 3, "a\n"),
        ("kill -TERM $$", -15, ""),
        ("trap 'echo caught' USR1; kill -USR1 $$", 0, "caught\n"),
        ("sleep 600 & yes | head -1", 0, "y\n"),
    ],
)
async def test_a_traced_command_ends_as_it_otherwise_would(tmp_path, command, status, printed):
    ended, _ = await traced(tmp_path, command)
    assert (ended.status, ended.stdout, ended.stderr) == (status, printed, "")


async def test_a_trace_is_incomplete_once_a_server_could_have_done_the_reading(tmp_path):
    script = """
        import socket
        server = socket.socket(socket.AF_UNIX)
        server.bind("own.sock")
        server.listen()
        socket.socket(socket.AF_UNIX).connect("own.sock")
    """
    ended, trace = await traced(tmp_path, "python talk.py", {"talk.py": script})
    assert (ended.status, trace.complete) == (0, False)
