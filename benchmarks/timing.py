"""How well `kapso compare` tells small gains from noise, with real timing, and against hyperfine.

    python -m benchmarks.timing

It needs Linux, gcc, node and hyperfine, and an idle machine: it adds its own load. Each workload
repeats one piece of work, and a faster version repeats it less often. How much less is found first,
from a version with a quarter of the repeats gone, since starting the program takes time too.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist, fmean, median, stdev

from kapso.scoring.stats import t_quantile

PYTHON = """
import collections, re
TEXT = " ".join(f"w{n * n % 211} Ab{n % 17}," for n in range(60))
def count():
    return collections.Counter(word.lower() for word in re.findall(r"\\w+", TEXT)).most_common(3)
for _ in range(ROUNDS):
    found = count()
print(found)
"""
C = """
#include <stdio.h>
#include <stdlib.h>
static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
int main(void) {
    static int values[1000];
    unsigned state = 1, first = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 1000; i++) values[i] = (state = state * 1103515245 + 12345) >> 8;
        qsort(values, 1000, sizeof *values, order);
        if (!round) first = values[500];
    }
    printf("%u\\n", first);
}
"""
NODE = """
const rows = Array.from({length: 20}, (_, n) => ({id: n, name: "row" + n, tags: [n, n * n]}));
let found;
for (let round = 0; round < ROUNDS; round++) found = JSON.parse(JSON.stringify(rows))[7].name;
console.log(found);
"""
BURSTS = """
import random, time
block = bytearray(20 << 20)
while True:
    until = time.monotonic() + random.uniform(0.05, 0.6)
    while time.monotonic() < until:
        bytes(block[: random.randrange(1 << 21)]), sum(range(20000))
    time.sleep(random.uniform(0.05, 0.9))
"""


@dataclass(frozen=True)
class Language:
    file: str
    source: str
    unused: str
    """Code that is never run. With it, equal code is still another program."""
    command: str
    setup: str = ""


LANGUAGES = {
    "Python": Language("work.py", PYTHON, "def unused(n):\n    return n * 3\n", "python work.py"),
    "C": Language(
        "work.c", C, "int unused(int n) { return n * 3; }\n", "./work", "gcc -O2 work.c -o work"
    ),
    "Node": Language("work.js", NODE, "function unused(n) { return n * 3; }\n", "node work.js"),
}
GAINS = {"equal": 0.0, "2%": 0.02, "5%": 0.05}
RUNS = {0.05: 10, 0.5: 3, 2.0: 1}
"""For each duration in seconds, the comparisons of each kind that `--scale 1` makes."""
FALSE_ALARMS, POWER = 0.05, 0.9


def shell(command, folder):
    return subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True).stdout


def write(language, folder, rounds, extra=""):
    folder.mkdir(exist_ok=True, parents=True)
    (folder / language.file).write_text(language.source.replace("ROUNDS", str(rounds)) + extra)
    (folder / ".gitignore").write_text("work\n")
    shell(language.setup or "true", folder)
    return folder


def cpu_seconds(language, *folders):
    """Run the program in each folder, all at once on one core, and return their CPU times."""
    core = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, "setarch", "-R", *language.command.split()]
    started = [subprocess.Popen(command, cwd=at, stdout=subprocess.DEVNULL) for at in folders]
    return [sum(os.wait4(process.pid, 0)[2][:2]) for process in started]


def make_workload(language, seconds, folder):
    """Make a repository with a tag for each version, and a built copy of each for hyperfine."""
    rounds = 1000
    idle = min(cpu_seconds(language, write(language, folder / "base", 1))[0] for _ in range(3))
    for _ in range(3):
        [took] = cpu_seconds(language, write(language, folder / "base", rounds))
        rounds = round(rounds * max(seconds - idle, idle) / max(took - idle, 0.003))
    pair = (
        write(language, folder / "base", rounds),
        write(language, folder / "less", rounds * 3 // 4),
    )
    times = [cpu_seconds(language, *pair) for _ in range(max(3, round(1.5 / seconds)))]
    share = 4 * (1 - median(less / base for base, less in times))  # of the time, in the repeats
    repository = folder / "repository"
    for tag, gain in {"base": 0.0, **GAINS}.items():
        for place in (repository, folder / tag):
            write(
                language,
                place,
                round(rounds * (1 - gain / share)),
                language.unused * (tag != "base"),
            )
        commit = f"git -c user.name=Kapso -c user.email=kapso@localhost commit -qm {tag}"
        shell(f"git init -q && git add -A && {commit} && git tag {tag}", repository)


def compare(language, folder, tag):
    options = ["--bench-command", language.command, "--json"]
    options += ["--setup", language.setup] * bool(language.setup)
    began = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "kapso", "compare", "base", tag, *options],
        cwd=folder / "repository",
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 3), done.stderr
    found = json.loads(done.stdout)
    low, high = found["ratio_interval"]
    return {
        "kind": tag,
        "took": time.monotonic() - began,
        "covers": low <= 1 - GAINS[tag] <= high,
        **{
            key: found[key] for key in ("verdict", "ratio", "ratio_interval", "pairs", "instrument")
        },
    }


def hyperfine(language, folder, runs):
    """Return hyperfine's times of the base and of the 5% gain, and how long it took."""
    program, *script = language.command.split()
    commands = [
        f"'{program} {folder / tag / script[0]}'" if script else str(folder / tag / program)
        for tag in ("base", "5%")
    ]
    began = time.monotonic()
    shell(f"hyperfine -N --runs {runs} --export-json times.json {' '.join(commands)}", folder)
    took, results = time.monotonic() - began, json.loads((folder / "times.json").read_text())
    return [each["times"] for each in results["results"]], took


def race(language, folder, seconds, patience):
    """Find how long hyperfine and a t test need for a 5% gain. Run that if within `patience`.

    The number of runs follows from the spread within each command's runs in a pilot, which is not
    counted. Drift between the two commands is left out, which favours hyperfine.
    """
    pilot = max(5, round(2 / seconds))
    samples, took = hyperfine(language, folder, pilot)
    spread = math.sqrt(fmean((stdev(times) / fmean(times)) ** 2 for times in samples))
    errors = sum(map(NormalDist().inv_cdf, (1 - FALSE_ALARMS, POWER)))
    runs = max(2, math.ceil(2 * (errors * spread / GAINS["5%"]) ** 2 + 0.7))  # 0.7: t, not normal
    found = {"kind": "hyperfine", "spread": spread, "runs": runs, "took": took * runs / pilot}
    if found["took"] > patience:
        return found | {"verdict": None}
    (before, after), took = hyperfine(language, folder, runs)
    error = math.sqrt((stdev(before) ** 2 + stdev(after) ** 2) / runs)
    is_better = fmean(before) - fmean(after) > t_quantile(FALSE_ALARMS, 2 * runs - 2) * error
    return found | {"took": took, "verdict": "better" if is_better else "missed"}


@contextmanager
def load(processes):
    started = [
        subprocess.Popen([sys.executable, "-c", BURSTS], start_new_session=True)
        for _ in range(processes)
    ]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


def count(rows, test):
    return f"{sum(map(test, rows))} of {len(rows)}"


def print_tables(rows):
    def those(**wanted):
        return [row for row in rows if wanted.items() <= row.items()]

    def is_better(row):
        return row["verdict"] == "better"

    machines, names = ({row[key]: None for row in rows} for key in ("machine", "language"))
    print("| Machine | Workload | 2% confirmed | Equal code confirmed | Interval covers |")
    print("|---" * 5 + "|")
    for machine in machines:
        for name in [*names, None]:
            only = {"machine": machine} | ({"language": name} if name else {})
            gains, equal = those(kind="2%", **only), those(kind="equal", **only)
            covers = count([*gains, *equal, *those(kind="5%", **only)], lambda row: row["covers"])
            cells = [
                machine,
                name or "All",
                count(gains, is_better),
                count(equal, is_better),
                covers,
            ]
            print(f"| {' | '.join(cells)} |")
    print("\n| Machine | Workload | Kapso, 5% confirmed | Kapso | hyperfine | Ratio |")
    print("|---" * 6 + "|")
    for theirs in those(kind="hyperfine"):
        ours = those(kind="5%", **{key: theirs[key] for key in ("machine", "language", "seconds")})
        took = fmean(row["took"] for row in ours)
        how = {None: "projected", "better": "found it", "missed": "missed it"}[theirs["verdict"]]
        print(
            f"| {theirs['machine']} | {theirs['language']}, {theirs['seconds']:g} s "
            f"| {count(ours, is_better)} | {took:.1f} s | {theirs['took']:.1f} s, {how} "
            f"| {took / theirs['took']:.2f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1, help="a factor on the comparisons made")
    parser.add_argument("--languages", nargs="+", default=LANGUAGES, choices=LANGUAGES)
    parser.add_argument("--seconds", nargs="+", type=float, default=RUNS, choices=RUNS)
    parser.add_argument("--machines", nargs="+", default=["quiet", "busy"])
    parser.add_argument("--patience", type=float, default=30, help="seconds for hyperfine")
    options, rows = parser.parse_args(), []
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    os.environ.pop("NODE_EXTRA_CA_CERTS", None)  # Loading them would double Node's start.
    with tempfile.TemporaryDirectory() as temporary:
        cases = {
            (name, seconds): Path(temporary, f"{name}-{seconds}")
            for seconds in options.seconds
            for name in options.languages
        }
        for (name, seconds), folder in cases.items():
            make_workload(LANGUAGES[name], seconds, folder)
        for machine in options.machines:
            with load(6 if machine == "busy" else 0):
                for (name, seconds), folder in cases.items():
                    language, runs = LANGUAGES[name], math.ceil(options.scale * RUNS[seconds])
                    tags = ["equal", "2%"] * runs + ["5%"] * math.ceil(runs / 3)
                    found = [compare(language, folder, tag) for tag in tags]
                    for row in [*found, race(language, folder, seconds, options.patience)]:
                        rows.append(
                            {"machine": machine, "language": name, "seconds": seconds} | row
                        )
                        print(json.dumps(rows[-1]), file=sys.stderr, flush=True)
    print_tables(rows)


if __name__ == "__main__":
    main()
