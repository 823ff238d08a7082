"""The supervisor process starts a runner's commands, and cleans up when the engine is gone.

It lives in its own session and forks a monitor for each command, which takes about a millisecond.
It imports little, because every fork pays for its size.

Each message from the engine is a list of descriptors. A single one holds a command to run at the
end. Four are a monitor's socket and a command's three streams, and a fifth makes that command a
fork server.
"""

import json
import os
import select
import signal
import socket
import time
import traceback
from contextlib import suppress

from kapso.runtime import confinement, fork_monitor, monitor, process_tree
from kapso.runtime.scratch import remove_folder

_GRACE_SECONDS = 2
_CLEANUP_COMMAND_SECONDS = 120


def serve(temporary: str) -> None:
    """Serve the socket on standard input until the engine closes it or dies.

    Then end every process, remove the folder `temporary` and run the clean-up commands.
    """
    control = socket.socket(fileno=0)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A `pkill python` must leave someone to clean up. Unlike SIG_IGN, this is not inherited.
        signal.signal(number, lambda *_: None)
    confinement.has_mount_namespaces()  # The answer is cached, so every monitor inherits it.
    process_tree.adopt_orphans()
    sigchld = process_tree.sigchld_pipe()
    monitors: set[int] = set()
    cleanup_commands: list[bytes] = []
    try:
        while True:
            if sigchld in select.select([control.fileno(), sigchld], [], [])[0]:
                os.read(sigchld, 4096)
                monitors -= process_tree.reap().keys()
                monitors -= process_tree.kill_all(spared=monitors)  # what a killed monitor left
            elif not (descriptors := socket.recv_fds(control, 1, 5)[1]):
                break
            elif len(descriptors) == 1:
                with open(descriptors[0], "rb") as message:
                    cleanup_commands.append(message.read())
            else:
                monitors.add(_fork_monitor(descriptors))
    finally:
        _wait_for(monitors)
        process_tree.kill_all()
        remove_folder(temporary)
        for command in cleanup_commands:
            _run_cleanup(command)


def _run_cleanup(command: bytes) -> None:
    import subprocess

    with suppress(OSError, ValueError, subprocess.TimeoutExpired):  # Nobody is left to tell.
        argv, env = json.loads(command)
        quiet = subprocess.DEVNULL
        subprocess.run(argv, env=env, stdin=quiet, stderr=quiet, timeout=_CLEANUP_COMMAND_SECONDS)
    process_tree.kill_all()


def _fork_monitor(descriptors: list[int]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            link, streams = socket.socket(fileno=descriptors[0]), descriptors[1:4]
            os.dup2(streams[0], 0)  # Lets go of the engine's socket.
            if len(descriptors) == 4:
                monitor.run(link, streams)
            else:
                fork_monitor.run(link, streams, socket.socket(fileno=descriptors[4]))
        except ConnectionError:
            pass  # The engine is gone.
        except Exception:  # noqa: BLE001 - A fork must never return into the supervisor's loop.
            traceback.print_exc()
        finally:
            os._exit(0)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def _wait_for(monitors: set[int]) -> None:
    """Give the monitors time to end their own trees, which they do when their sockets close."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while (monitors := monitors - process_tree.reap().keys()) and time.monotonic() < deadline:
        time.sleep(0.002)
