"""The process that starts a runner's commands, and cleans up when the engine is gone.

It lives in its own session and forks a keeper for each command, which takes about a millisecond.
It imports little, because every fork pays for its size.
"""

import json
import os
import select
import signal
import socket
import time
import traceback
from contextlib import suppress

from kapso.runtime import fork_monitor, monitor, mounts, process_tree, scratch

_GRACE_SECONDS = 2
_LAST_COMMAND_SECONDS = 120


def serve(temporary: str) -> None:
    """Serves the socket on standard input until the engine closes it or dies."""
    control = socket.socket(fileno=0)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A `pkill python` must leave someone to clean up. Unlike SIG_IGN, this is not inherited.
        signal.signal(number, lambda *_: None)
    mounts.available()  # Found out once, for all keepers.
    process_tree.adopt_orphans()
    finished = process_tree.watch_children()
    keepers: set[int] = set()
    last_commands: list[bytes] = []
    try:
        while True:
            if finished in select.select([control.fileno(), finished], [], [])[0]:
                os.read(finished, 4096)
                keepers -= process_tree.reap().keys()
                keepers -= process_tree.end(spared=keepers)  # what a killed keeper left behind
            elif not (descriptors := socket.recv_fds(control, 1, 5)[1]):
                break
            elif len(descriptors) == 1:
                with open(descriptors[0], "rb") as order:
                    last_commands.append(order.read())
            else:
                keepers.add(_fork_keeper(descriptors))
    finally:
        _wait_for(keepers)
        process_tree.end()
        scratch.remove_folder(temporary)
        for command in last_commands:
            _run_last(command)


def _run_last(command: bytes) -> None:
    import subprocess

    with suppress(OSError, ValueError, subprocess.TimeoutExpired):  # Nobody is left to tell.
        argv, env = json.loads(command)
        quiet = subprocess.DEVNULL
        subprocess.run(argv, env=env, stdin=quiet, stderr=quiet, timeout=_LAST_COMMAND_SECONDS)
    process_tree.end()


def _fork_keeper(descriptors: list[int]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            link, *streams = descriptors
            os.dup2(streams[0], 0)  # Lets go of the engine's socket.
            if len(streams) == 3:
                monitor.keep(socket.socket(fileno=link), streams)
            else:
                fork_monitor.keep(
                    socket.socket(fileno=link), streams[:3], socket.socket(fileno=streams[3])
                )
        except ConnectionError:
            pass  # The engine is gone.
        except Exception:  # noqa: BLE001 - A fork must never return into the warden's loop.
            traceback.print_exc()
        finally:
            os._exit(0)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def _wait_for(keepers: set[int]) -> None:
    """Keepers end their own trees, which they know best, when their links close."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while (keepers := keepers - process_tree.reap().keys()) and time.monotonic() < deadline:
        time.sleep(0.002)
