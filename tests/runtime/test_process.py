import asyncio
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kapso.config import LimitSettings
from kapso.runtime.process import CannotStart, ProcessRunner
from kapso.runtime.streams import InputPipe

pytestmark = pytest.mark.anyio

LIMITS = LimitSettings(memory_mb=200, processes=20, output_mb=8)
# Leaves a grandchild in a session of its own, prints its id, and then runs on.
DETACH = """
import os, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        print(os.getpid(), flush=True)
        time.sleep(60)
    os._exit(0)
os.wait(); time.sleep(0.1)
"""
BUSY = "import os\nprint(os.getpid(), flush=True)\nwhile not os.path.exists('done'): pass"


@pytest.fixture
async def runner():
    async with ProcessRunner(LIMITS) as runner:
        yield runner


@pytest.fixture
def python(runner, tmp_path):
    return lambda code, **options: runner.run(
        [sys.executable, "-S", "-c", code], cwd=tmp_path, env={}, **options
    )


async def begin(python, code, **options):
    """The task that runs `code`, and the number on its first line."""
    lines = asyncio.Queue()
    task = asyncio.create_task(python(code, on_line=lines.put_nowait, **options))
    return task, int(await lines.get())


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_command_gets_its_input_folder_and_environment(runner, tmp_path):
    script = 'cat; echo "$PWD $A$HOME" >/dev/stderr; exit 3'
    text = "é" * 300_000
    ended = await runner.run(["sh", "-c", script], cwd=tmp_path, env={"A": "b"}, stdin=text)
    assert (ended.status, ended.stdout, ended.stderr) == (3, text, f"{tmp_path} b\n")
    assert (ended.overrun, ended.timed_out) == (None, False)


async def test_bytes_pass_unchanged_and_the_limit_on_output_can_be_lifted(runner, tmp_path):
    data, copy = bytes(range(256)) * 40_000, io.BytesIO()
    options = {"stdin": data, "copy_stdout": copy, "limit_output": False}
    ended = await runner.run(["/bin/cat"], cwd=tmp_path, env={}, **options)
    assert (ended.status, copy.getvalue() == data) == (0, True)


async def test_input_can_be_written_before_and_while_a_command_runs(python):
    stdin = InputPipe()
    stdin.write(b"20\n")
    code = "first = int(input()); print(first, flush=True); raise SystemExit(first + int(input()))"
    task, first = await begin(python, code, stdin=stdin)
    stdin.write(b"22\n")
    assert (first, (await task).status) == (20, 42)
    stdin.write(b"too late, and no error\n")


async def test_unread_input_and_a_closed_pipe_are_no_faults(runner, tmp_path):
    argv = ["sh", "-c", "yes | head -1"]
    ended = await runner.run(argv, cwd=tmp_path, env={}, stdin="x" * 2**21)
    assert (ended.status, ended.stdout, ended.stderr) == (0, "y\n", "")


@pytest.mark.parametrize(
    ("program", "cause"),
    [("no-such-program", "No such file"), ("./plain", "Permission denied"), ("a\0b", "null")],
)
async def test_a_program_that_cannot_start_is_named(runner, tmp_path, program, cause):
    (tmp_path / "plain").write_text("true")
    with pytest.raises(CannotStart, match=cause) as caught:
        await runner.run([program], cwd=tmp_path, env={})
    assert repr(program) in str(caught.value)


async def test_lines_arrive_whole(python):
    lines = []
    code = r"import os; os.write(1, b'a\r\n\xc3'); os.write(1, b'\xa9' + b'x'*200000 + b'\n\nend')"
    await python(code, on_line=lines.append)
    assert lines == ["a", "é" + "x" * 200_000, "", "end"]


async def test_a_failing_listener_ends_the_command(python):
    def refuse(line):
        raise LookupError(line)

    with pytest.raises(LookupError) as caught:
        await python(BUSY, on_line=refuse)
    assert not psutil.pid_exists(int(caught.value.args[0]))


async def test_an_endless_loop_times_out_with_its_detached_child(python):
    ended = await python(DETACH + "while True: pass", seconds=1)
    assert (ended.timed_out, ended.overrun) == (True, "it ran past its limit of 1 s")
    assert ended.status != 0
    assert not psutil.pid_exists(int(ended.stdout))


async def test_a_detached_child_ends_with_the_command(python):
    ended = await python(DETACH)
    assert ended.status == 0
    assert not psutil.pid_exists(int(ended.stdout))


async def test_the_tree_is_gone_when_a_repeated_cancellation_returns(python):
    task, detached = await begin(python, DETACH + "time.sleep(60)")
    while task.cancel():
        await asyncio.sleep(0)
    assert task.cancelled()
    assert not psutil.pid_exists(detached)


async def test_leaving_the_runner_ends_what_it_started(runner, python):
    task, detached = await begin(python, DETACH + "time.sleep(60)")
    await runner.__aexit__(None, None, None)
    assert not psutil.pid_exists(detached)
    assert (await task).overrun == "it was stopped"
    with pytest.raises(CannotStart, match="closed"):
        await python("")


async def test_a_command_that_kills_its_monitor_is_still_ended(python):
    ended = await python(DETACH + "os.kill(os.getppid(), 9); time.sleep(60)")
    assert ended.overrun == "it was killed"
    await until(lambda: not psutil.pid_exists(int(ended.stdout)))
    assert (await python("")).status == 0


@pytest.mark.parametrize(
    ("code", "overrun"),
    [
        ("os.fork(); os.fork(); hog = b'x' * (80 << 20)", "200 MB of memory"),
        ("[os.fork() for _ in range(5)]", "20 processes"),
        ("[os.write(2, b'x' * 2**20) for _ in range(4096)]", "8 MB"),
    ],
)
async def test_a_command_over_a_limit_fails_and_harms_no_other(python, code, overrun):
    greedy = python(f"import os, time\nprint(os.getpid(), flush=True)\n{code}\ntime.sleep(60)")
    ended, other = await asyncio.gather(greedy, python("import time; time.sleep(0.3)"))
    assert overrun in ended.overrun
    assert (ended.status != 0, ended.timed_out, other.status) == (True, False, 0)
    assert len(ended.stderr) < 2**21
    with pytest.raises(ProcessLookupError):
        os.killpg(int(ended.stdout), 0)


async def test_shared_and_untouched_memory_is_not_counted_against_a_tree(python):
    code = """
import mmap, os, time
reserved, shared = mmap.mmap(-1, 1 << 30), b'x' * (100 << 20)
os.fork(); os.fork(); time.sleep(0.4)
"""
    assert (await python(code)).status == 0


async def test_a_long_log_keeps_whole_lines_of_its_head_and_tail(python):
    ended = await python("print('first'); print('not a score: 1\\n' * 400000 + 'score: 7')")
    first, *middle, last = ended.stdout.splitlines()
    assert (ended.status, first, last) == (0, "first", "score: 7")
    (gap,) = set(middle) - {"not a score: 1"}
    assert "bytes left out" in gap


async def test_no_descriptor_reaches_a_command_or_stays_open(python):
    await python("")
    before = psutil.Process().num_fds()
    ended = await python("import os; print(os.listdir('/dev/fd'))")
    assert ended.stdout == "['0', '1', '2', '3']\n"  # The last is the listing's own.
    assert psutil.Process().num_fds() == before


async def test_an_exclusive_command_pauses_the_busy_and_holds_back_the_new(python, tmp_path):
    wait = "import os, time\nprint(os.getpid(), flush=True)\n"
    wait += "while not os.path.exists('go'): time.sleep(0.2)"
    idle, idle_pid = await begin(python, wait)
    await asyncio.sleep(0.3)
    busy, busy_pid = await begin(python, BUSY, seconds=1.5)
    timed, _ = await begin(python, wait, exclusive=True)
    late = asyncio.create_task(python("open('done', 'w')"))
    await asyncio.sleep(1.6)
    assert psutil.Process(busy_pid).status() == psutil.STATUS_STOPPED
    assert psutil.Process(idle_pid).status() != psutil.STATUS_STOPPED
    assert not (tmp_path / "done").exists()
    (tmp_path / "go").touch()
    assert [each.status for each in await asyncio.gather(idle, busy, timed, late)] == [0] * 4


async def test_a_tree_that_gets_busy_is_paused_until_a_cancellation(python, tmp_path):
    code = "import os, time\nprint(os.getpid(), flush=True)\n"
    code += f"while not os.path.exists('go'): time.sleep(0.05)\n{BUSY}"
    waking, pid = await begin(python, code)
    timed, _ = await begin(
        python, "print(0, flush=True); __import__('time').sleep(60)", exclusive=True
    )
    (tmp_path / "go").touch()
    await until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    timed.cancel()
    (tmp_path / "done").touch()
    assert (await waking).status == 0


async def test_exclusive_commands_take_turns(python):
    code = "import os, time; os.mkdir('mine'); time.sleep(0.05); os.rmdir('mine')"
    ends = await asyncio.gather(*(python(code, exclusive=True) for _ in range(4)))
    assert [each.status for each in ends] == [0] * 4


ENGINE = """
import asyncio, os, signal, sys
from pathlib import Path
from kapso.config import load_config
from kapso.runtime.process import ProcessRunner
from kapso.runtime.sandbox import Sandbox

async def main():
    signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
    config = load_config()
    async with ProcessRunner(config.limits) as runner:
        shell = Sandbox(runner, config.sandbox, python=Path(sys.executable)).shell(Path.cwd())
        await shell.run([sys.executable, "-c", sys.argv[1]], on_line=lambda x: print(x, flush=True))

asyncio.run(main())
"""


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGTERM])
async def test_ctrl_c_reaches_only_the_engine_and_its_death_leaves_nothing(tmp_path, death):
    code = DETACH + "print(os.environ['TMPDIR'], flush=True); time.sleep(60)"
    with subprocess.Popen(
        [sys.executable, "-c", ENGINE, code],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as engine:
        try:
            detached, temporary = int(engine.stdout.readline()), Path(engine.stdout.readline()[:-1])
            tree = psutil.Process(engine.pid).children(recursive=True)
            os.killpg(engine.pid, signal.SIGINT)
            assert engine.stdout.readline() == "interrupted\n"
            assert all(process.is_running() for process in tree)
            assert detached in [process.pid for process in tree]
            assert temporary.is_dir()
        finally:
            engine.send_signal(death)
    supervisor, *others = tree
    await until(lambda: not any(process.is_running() for process in others))
    await until(lambda: not temporary.parents[1].exists())
    await until(lambda: not supervisor.is_running() or supervisor.status() == psutil.STATUS_ZOMBIE)


async def test_last_commands_have_run_once_the_runner_is_closed(tmp_path):
    async with ProcessRunner(LIMITS) as runner:
        runner.run_at_end(["/absent"], {})
        runner.run_at_end(
            ["/bin/sh", "-c", 'echo "$WORD" > "$0"', f"{tmp_path}/a"], {"WORD": "bye"}
        )
        await runner.run(["/bin/sh", "-c", ":"], cwd=tmp_path, env={})
        assert not (tmp_path / "a").exists()
    assert (tmp_path / "a").read_text() == "bye\n"
