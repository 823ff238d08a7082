"""How long Kapso takes to start: the median of 15 runs in new processes.

python benchmarks/start_up.py
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

KAPSO = str(Path(sys.executable).with_name("kapso"))
COMMANDS = {
    "kapso --help": [KAPSO, "--help"],
    "kapso evolve --help": [KAPSO, "evolve", "--help"],
    "from kapso import Kapso; Kapso()": [sys.executable, "-c", "from kapso import Kapso; Kapso()"],
}


def seconds(command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    for name, command in COMMANDS.items():
        print(f"{name}: {statistics.median(seconds(command) for _ in range(15)):.3f} s")
