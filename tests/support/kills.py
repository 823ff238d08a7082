"""Kills a campaign again and again, and checks what is left."""

import json
import re
import time

from tests.support.projects import (
    PROJECT,
    Scenario,
    committed,
    fingerprint,
    git,
    kapso,
    processes_in,
    start_kapso,
    wait_until,
    write,
)

COUNTING_AGENT = 'echo "VALUE = $((KAPSO_EXPERIMENT + 1))" > solution.py'
CAP = 16


def kill_and_resume(folder, chance, most):
    """Returns how many kills hit a running engine."""
    scenario = Scenario(folder)
    before = fingerprint(committed(scenario.repo, PROJECT))
    log = write(folder / "log", {"runs": ""}) / "runs"
    agent = f'echo "$KAPSO_EXPERIMENT" >> {log}; (setsid sleep 600 &); sleep 0.05; {COUNTING_AGENT}'
    launch = scenario.command_line(agent, "-i", CAP, "--allow-write", log.parent, files={})
    engine, kills, finished = start_kapso(*launch), 0, set()
    while True:
        started = engine.stderr.readline()  # the first line follows the launch's record
        if kills == most or not started:
            break
        time.sleep(chance.uniform(0, 1.2))
        if engine.poll() is not None:
            break
        engine.kill()
        progress = engine.stderr.read()
        engine.communicate()
        kills += 1
        wait_until(lambda: not processes_in(scenario.out))
        assert not finished & set(log.read_text().split()), "a finished experiment ran again"
        finished |= set(re.findall(r"Experiment (\d+): scored", progress))
        log.write_text("")
        engine = start_kapso("evolve", "--resume", "-o", scenario.out, "--json")
    errors = engine.communicate()[1]
    assert engine.returncode == 0, errors

    assert not finished & set(log.read_text().split()), "a finished experiment ran again"
    result = json.loads(kapso("evolve", "--resume", "-o", scenario.out, "--json").stdout)
    assert [(e["id"], e["score"]) for e in result["experiments"]] == [
        (n, n + 1) for n in range(1, CAP + 1)
    ]
    assert (result["final_score"], result["improved"]) == (CAP + 1, True)
    assert (scenario.out / "solution.py").read_text() == f"VALUE = {CAP + 1}\n"
    assert git(scenario.out, "status", "--porcelain") == ""
    git(scenario.out, "fsck", "--strict")
    assert processes_in(scenario.out) == []
    assert fingerprint(scenario.repo) == before
    return kills
