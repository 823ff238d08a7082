"""Time a campaign of ten experiments from launch to verdict, against commit 3fca761.

    python -m benchmarks.campaign OLD_KAPSO [--only old|new] [--sdist FILE] [--python PYTHON]

OLD_KAPSO is the `kapso` program of an installation of that commit. The library is mpmath 1.3.0,
with a minute of its tests. A script stands in for the agent, and makes the same ten edits for both
sides. The source and pytest are downloaded, unless `--sdist` and `--python` name them. It needs
Linux, and about half an hour.
"""

import argparse
import ctypes
import hashlib
import json
import os
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

LIBRARY = "mpmath==1.3.0"
SDIST_SHA256 = "7a28eb2a9774d00c7bc92411c19a89209d5da7c4c9a9e227be8330a23a25b91f"
PYTEST = "pytest==9.2.0"
# The tests and some of the doctests take just over 60 s, above which the old release repeats least.
TEST_COMMAND = "python -m pytest -q mpmath/tests mpmath/calculus mpmath/functions/zetazeros.py"
BENCH_COMMAND = "python bench.py"
PR_SET_CHILD_SUBREAPER = 36

BENCH = """\
import hashlib

from mpmath import matrix, mpf, polyval
from mpmath.libmp import gcd, isprime, list_primes, moebius

A = matrix([[mpf(i + 1) / (j + 3) for j in range(22)] for i in range(22)])
coefficients = [mpf(1) / n for n in range(1, 41)]
results = [
    sum(moebius(n) for n in range(1, 3650)),
    [len(list_primes(n)) for n in range(20_000, 20_125)],
    sum(gcd(7**40 + n, 11**32 + n) for n in range(9000)),
    [n for n in range(1_373_653, 1_470_000) if isprime(n)],
    repr(A * A * A * A * A * A),
    [repr(polyval(coefficients, mpf(n) / 400)) for n in range(400)],
]
print("checksum", hashlib.sha256(repr(results).encode()).hexdigest())
"""


class Edit(NamedTuple):
    kind: str
    summary: str
    path: str
    before: str
    after: str


INTEGERS = "mpmath/libmp/libintmath.py"
MATRICES = "mpmath/matrices/matrices.py"
POLYNOMIALS = "mpmath/calculus/polynomials.py"

# No two edits touch the same lines, so each applies on top of any of the others.
EDITS = [
    Edit(
        "neutral",
        "Append in place in giant_steps",
        INTEGERS,
        "L = L + [L[-1]//n + 2]",
        "L.append(L[-1]//n + 2)",
    ),
    Edit(
        "gain of 10%",
        "Strike out multiples with a slice in list_primes",
        INTEGERS,
        "            for j in xrange(i**2, n, i):\n                sieve[j] = 0\n",
        "            sieve[i*i::i] = [0] * len(xrange(i*i, n, i))\n",
    ),
    Edit(
        "changes the output",
        "Try one witness for middling numbers in isprime",
        INTEGERS,
        "witnesses = [2,3,5,7,11,13,17]",
        "witnesses = [2]",
    ),
    Edit(
        "neutral",
        "Shift instead of dividing in numeral",
        INTEGERS,
        "half = (size // 2) + (size & 1)\n    A, B = divmod(n, base**half)",
        "half = (size + 1) >> 1\n    A, B = divmod(n, base**half)",
    ),
    Edit(
        "gain of 25%",
        "Factorize in moebius",
        INTEGERS,
        "    for p in xrange(2, n+1):\n"
        "        if not (n % p):\n"
        "            if not (n % p**2):\n"
        "                return 0\n"
        "            if not sum(p % f for f in factors):\n"
        "                factors.append(p)\n",
        "    p = 2\n"
        "    while p*p <= n:\n"
        "        if not (n % p):\n"
        "            n //= p\n"
        "            if not (n % p):\n"
        "                return 0\n"
        "            factors.append(p)\n"
        "        p += 1\n"
        "    factors.append(n)\n",
    ),
    Edit(
        "slowdown",
        "Take the branch out of the loop of polyval",
        POLYNOMIALS,
        "        if derivative:\n            q = p + x*q\n",
        "        q = p + x*q\n",
    ),
    Edit(
        "neutral",
        "Test both types at once when indexing a matrix",
        MATRICES,
        "# Convert vector to matrix indexing\n"
        "        if isinstance(key, int) or isinstance(key,slice):\n"
        "            # only sufficent for vectors\n"
        "            if self.__rows == 1:\n"
        "                key = (0, key)\n"
        "            elif self.__cols == 1:\n"
        "                key = (key, 0)\n"
        "            else:\n"
        "                raise IndexError('insufficient indices for matrix')\n\n"
        "        if isinstance(key[0],slice) or isinstance(key[1],slice):\n\n",
        "# Convert vector to matrix indexing\n"
        "        if isinstance(key, (int, slice)):\n"
        "            # only sufficent for vectors\n"
        "            if self.__rows == 1:\n"
        "                key = (0, key)\n"
        "            elif self.__cols == 1:\n"
        "                key = (key, 0)\n"
        "            else:\n"
        "                raise IndexError('insufficient indices for matrix')\n\n"
        "        if isinstance(key[0],slice) or isinstance(key[1],slice):\n\n",
    ),
    Edit(
        "fails the tests",
        "Multiply matrices on raw mantissas, as if all were real",
        MATRICES,
        "            for i in xrange(self.__rows):\n"
        "                for j in xrange(other.__cols):\n"
        "                    new[i, j] = self.ctx.fdot((self_get((i,k), self_zero), "
        "other_get((k,j), other_zero))\n"
        "                                     for k in xrange(other.__rows))\n",
        "            from ..libmp import mpf_sum\n"
        "            inner = xrange(other.__rows)\n"
        "            columns = [[other_get((k,j), other_zero)._mpf_ for k in inner]\n"
        "                       for j in xrange(other.__cols)]\n"
        "            for i in xrange(self.__rows):\n"
        "                row = [self_get((i,k), self_zero)._mpf_ for k in inner]\n"
        "                for j, column in enumerate(columns):\n"
        "                    terms = [(a[0]^b[0], a[1]*b[1], a[2]+b[2], a[3]+b[3])\n"
        "                             for a, b in zip(row, column) if a[1] and b[1]]\n"
        "                    total = mpf_sum(terms, *self.ctx._prec_rounding)\n"
        "                    new[i, j] = self.ctx.make_mpf(total)\n",
    ),
    Edit(
        "gain of 5%",
        "Use math.gcd for positive integers",
        INTEGERS,
        "        if a:\n            while b:\n",
        "        if type(a) is type(b) is int and a > 0 and b > 0:\n"
        "            a = math.gcd(a, b)\n"
        "        elif a:\n"
        "            while b:\n",
    ),
    Edit(
        "neutral",
        "Reverse the digits without a copy in small_numeral",
        INTEGERS,
        '"".join(digs[::-1])',
        '"".join(reversed(digs))',
    ),
]

AGENT = f"""\
import os, pathlib
edits = {[edit[1:] for edit in EDITS]!r}
summary, path, before, after = edits[int(os.environ["KAPSO_EXPERIMENT"]) - 1]
file = pathlib.Path(path)
assert file.read_text().count(before) == 1
file.write_text(file.read_text().replace(before, after))
print(summary)
"""


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    test_runs: int
    load: float


def download_sdist(folder):
    pip = [make_python(folder), "-m", "pip", "download", "-q", "--no-deps"]
    subprocess.run([*pip, "--no-binary", "mpmath", "-d", folder, LIBRARY], check=True)
    return next(folder.glob("mpmath-*.tar.gz"))


def make_python(folder):
    """Return the Python of an environment in `folder` that has pytest, made if it is missing."""
    python = folder / "venv/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", PYTEST], check=True)
    return python


def make_repository(sdist, folder):
    """Unpack the library into `folder`, add the benchmark, and commit both."""
    folder.mkdir(parents=True)
    subprocess.run(["tar", "xf", sdist, "--strip-components=1", "-C", folder], check=True)
    (folder / "bench.py").write_text(BENCH)
    (folder / ".gitignore").write_text("__pycache__/\n")
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", LIBRARY]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    return folder


def launch_commands(side, kapso, output):
    """Return the commands that this release's documentation gives for the task."""
    tests = ["--test-command", TEST_COMMAND]
    evolve = [kapso, "evolve", "--agent-command", shlex.join(["python", "-c", AGENT])]
    evolve += ["-m", "MINIMAL", "-i", str(len(EDITS)), "-o", output, "--json"]
    if side == "old":
        return [[kapso, "init", "--command", BENCH_COMMAND, *tests], evolve]
    task = ["-g", "Make it faster", "--initial-repo", ".", "--bench-command", BENCH_COMMAND]
    return [[*evolve, *task, *tests]]


def running_tests():
    """Return the pytest processes below this one."""
    found = set()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if child.cmdline()[1:] == shlex.split(TEST_COMMAND)[1:]:
                found.add(child)
    return found


def children_cpu_seconds():
    """Return the CPU time of all ended processes below this one, orphans included."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_campaign(commands, repository):
    """Run the commands in turn. Return what they cost, and the JSON that the last one printed."""
    tests, loads = set(), []
    printed = repository.parent / "result.json"
    cpu_before, started = children_cpu_seconds(), time.monotonic()
    for command in commands:
        with printed.open("w") as stdout:
            process = subprocess.Popen(command, cwd=repository, stdout=stdout)
        while process.poll() is None:
            tests |= running_tests()
            loads.append(os.getloadavg()[0])
            time.sleep(0.5)
        if process.returncode:
            sys.exit(f"kapso {command[1]} exited with {process.returncode}.\n{printed.read_text()}")
    wall = time.monotonic() - started
    cost = Cost(wall, children_cpu_seconds() - cpu_before, len(tests), statistics.mean(loads))
    return cost, json.loads(printed.read_text())


def bench_seconds(folder):
    started = time.perf_counter()
    subprocess.run(shlex.split(BENCH_COMMAND), cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def direct_ratio(baseline, delivered, pairs=30):
    """Return the median of the delivered code's time over the baseline's, with bytecode cached."""
    ratios = []
    for pair in range(pairs + 1):
        order = (baseline, delivered) if pair % 2 else (delivered, baseline)
        seconds = {folder: bench_seconds(folder) for folder in order}
        ratios.append(seconds[delivered] / seconds[baseline])
    return statistics.median(ratios[1:])


def report(side, cost, result, repository):
    code = Path(result["code_path"])
    delivered = [
        f"{number} ({edit.kind})"
        for number, edit in enumerate(EDITS, 1)
        if edit.before not in (code / edit.path).read_text()
    ]
    verdict = result.get("verdict") or f"improved: {json.dumps(result['improved'])}"
    ratio = result.get("ratio") or result["final_score"] / result["baseline_score"]
    copy = shutil.copytree(code, code.with_name("delivered"), ignore=shutil.ignore_patterns(".*"))
    print(f"\n{side}")
    print(f"  Wall time     {cost.wall_seconds:.0f} s, at a load average of {cost.load:.1f}")
    print(f"  CPU time      {cost.cpu_seconds:.0f} s")
    print(f"  Evaluations   {result['evaluations']}")
    print(f"  Test runs     {cost.test_runs}")
    print(f"  Verdict       {verdict}")
    print(f"  Delivered     {', '.join(delivered) or 'the baseline'}")
    print(f"  Time saved    {1 - ratio:.1%} reported", end="")
    print(f", {1 - direct_ratio(repository, copy):.1%} timed directly", flush=True)


def parse_arguments():
    def path(text):
        # Not resolved, since a virtual environment's Python is a link.
        if not Path(text).is_file():
            raise argparse.ArgumentTypeError(f"{text} is not a file")
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old", type=path, nargs="?", help="the kapso program of commit 3fca761")
    parser.add_argument("--only", choices=["old", "new"], help="run one side")
    parser.add_argument("--sdist", type=path, help=f"the source archive of {LIBRARY}")
    parser.add_argument("--python", type=path, help="a virtual environment's Python, with pytest")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the campaigns")
    arguments = parser.parse_args()
    if arguments.old is None and arguments.only != "new":
        parser.error("name the kapso program of commit 3fca761, or pass --only new")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists; give --keep a new folder")
    return arguments


def compare(arguments, folder):
    sdist = arguments.sdist or download_sdist(folder)
    if hashlib.sha256(sdist.read_bytes()).hexdigest() != SDIST_SHA256:
        sys.exit(f"{sdist} is not the source archive of {LIBRARY}: its checksum differs.")
    programs = (arguments.python or make_python(folder)).parent
    os.environ["VIRTUAL_ENV"] = str(programs.parent)
    os.environ["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    kapso = {"old": arguments.old, "new": Path(sys.executable).with_name("kapso")}
    costs = {}
    for side in [arguments.only] if arguments.only else kapso:
        repository = make_repository(sdist, folder / side / "mpmath")
        commands = launch_commands(side, kapso[side], folder / side / "campaign")
        costs[side], result = run_campaign(commands, repository)
        report(side, costs[side], result, repository)
    if not arguments.only:
        old, new = costs["old"], costs["new"]
        wall, cpu = new.wall_seconds / old.wall_seconds, new.cpu_seconds / old.cpu_seconds
        print(f"\nnew / old: {wall:.2f} of the wall time, {cpu:.2f} of the CPU time")


def main():
    arguments = parse_arguments()
    # Orphans then become children of this process, so that their CPU time is counted.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        work = (arguments.keep or Path(folder)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        compare(arguments, work)


if __name__ == "__main__":
    main()
