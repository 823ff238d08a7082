"""A Ray cluster on loopback, whose nodes cannot see the user's files.

Ray probes an outside address, so everything runs in a network namespace that has only loopback.
Each node also has a mount namespace in which the user's folder is empty, and a process namespace,
so that killing one process takes the whole node down as a power cut would.
"""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.projects import KAPSO, wait_until

ADDRESS = "127.0.0.1:6379"
RAY = str(Path(sys.executable).with_name("ray"))
_LOOPBACK_ONLY = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))
print(flush=True)
sys.stdin.read()
"""


def can_isolate():
    argv = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"]
    tools = all(map(shutil.which, ("unshare", "nsenter", RAY)))
    return tools and subprocess.run(argv, capture_output=True).returncode == 0


class Node:
    def __init__(self, process, temporary):
        self.process, self.temporary = process, temporary

    def processes(self, word=""):
        found = []
        for each in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if word in " ".join(each.cmdline()):
                    found.append(each)
        return found

    def folders(self):
        return list(self.temporary.glob("kapso-tmp-*"))

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, folder):
        self.folder, self.user, self.nodes = folder, folder / "user", {}
        self.user.mkdir()
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._network = subprocess.Popen(
            ["unshare", "--net", sys.executable, "-c", _LOOPBACK_ONLY], **pipes
        )
        assert self._network.stdout.readline()
        self._inside = ["nsenter", f"--net=/proc/{self._network.pid}/ns/net"]

    def start(self, name, *options, sees_user=False, **variables):
        """The node called `head` is the user's machine."""
        temporary, log = self.folder / name, self.folder / f"{name}.log"
        (temporary / "home").mkdir(parents=True)
        if name == "head":
            role = ["--head", "--include-dashboard=false", f"--temp-dir={self.folder}/ray"]
        else:
            role = [f"--address={ADDRESS}"]
        first = 20000 + 500 * len(self.nodes)
        ports = [f"--min-worker-port={first}", f"--max-worker-port={first + 499}"]
        ray = [RAY, "start", "--block", "--node-ip-address=127.0.0.1", *role, *ports, *options]
        hide = "true" if sees_user else f"mount -t tmpfs none {self.user}"
        apart = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
        env = {"HOME": f"{temporary}/home", "TMPDIR": str(temporary), "NODE_NAME": name}
        with log.open("w") as output:
            process = subprocess.Popen(
                [*self._inside, *apart, "sh", "-c", f'{hide} && "$@"', "sh", *ray, "--object-store-memory=100000000"],
                env=self.env | env | variables | {"PYTHONUNBUFFERED": "1"},
                cwd=temporary,
                stdout=output,
                stderr=output,
            )  # fmt: skip
        self.nodes[name] = Node(process, temporary)
        wait_until(lambda: "runtime started" in log.read_text() or process.poll() is not None, 120)
        assert process.poll() is None, log.read_text()
        return self.nodes[name]

    def kapso(self, *arguments, address=ADDRESS, **variables):
        return subprocess.Popen(
            [*self._inside, *KAPSO, *map(str, arguments), "--ray", address],
            env=self.env | {"HOME": os.environ["HOME"]} | variables,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def stop(self):
        for node in self.nodes.values():
            node.kill()
        self._network.communicate()
