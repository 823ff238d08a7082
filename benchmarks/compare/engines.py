"""The engines, their environments, and the processes that run them."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from benchmarks.compare.drivers.job import Job

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".venv/peers"
PINS = {"openevolve": "0.4.1", "gepa": "0.1.4", "leeroo-kapso": "0.7.10"}
OPERATORS = ("debug", "explore", "tune", "merge", "prune")
RIVALS = ("openevolve", "openevolve-default", "gepa", "greedy", "sampling")

# What the engines import late, and would otherwise import again in each run.
PRELOADS = {
    "with_kapso": (
        "kapso.kapso",
        "kapso.campaign.lifecycle",
        "kapso.models.connection",
        "pydantic_ai.models.openai",
        "openai.resources.chat",
        "genai_prices.data",
        "jinja2",
        "optuna",
    ),
    "with_openevolve": ("openai.resources.chat",),
}


@dataclass(frozen=True)
class Engine:
    driver: str
    peer: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def python(self) -> Path:
        return PEERS / self.peer / "bin/python" if self.peer else Path(sys.executable)


def _kapso(mode: str = "GENERIC", **config: object) -> Engine:
    return Engine("with_kapso", settings={"mode": mode, "config": config})


def _without(operator: str) -> Engine:
    kept = [name for name in OPERATORS if name != operator]
    return _kapso(search_strategy={"params": {"operators": kept}})


# OpenEvolve's five islands are meant for thousands of calls, and these runs make dozens.
_SHORT_RUN = {"num_islands": 1, "population_size": 20, "archive_size": 3}
# The control is Kapso as it is, run under the same load as the ablations.
ABLATIONS = {"kapso-control": _kapso(), **{f"kapso-no-{o}": _without(o) for o in OPERATORS}}
ENGINES = {
    "kapso": _kapso(),
    "kapso-minimal": _kapso("MINIMAL"),
    "kapso-no-audit": _kapso(audit=False),
    **ABLATIONS,
    "openevolve": Engine("with_openevolve", "openevolve", {"database": _SHORT_RUN}),
    "openevolve-default": Engine("with_openevolve", "openevolve"),
    "openevolve-in-process": Engine("with_openevolve", "openevolve", {"in_process": True}),
    "gepa": Engine("with_gepa", "gepa"),
    "greedy": Engine("plain", settings={"greedy": True}),
    "sampling": Engine("plain", settings={"greedy": False}),
    "leeroo-kapso": Engine("with_leeroo", "leeroo-kapso"),
}


def install(peer: str) -> None:
    wanted = [f"{peer}=={PINS[peer]}"]
    if peer == "openevolve":  # Its in-process evaluations import it.
        wanted.append(f"scikit-learn=={version('scikit-learn')}")
    stamp = PEERS / peer / "installed.json"
    if stamp.exists() and json.loads(stamp.read_text()) == wanted:
        return
    uv, python = [sys.executable, "-m", "uv", "--quiet"], stamp.parent / "bin/python"
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, stamp.parent], check=True)
    packages = ["--compile-bytecode", "--python", str(python), *wanted]
    subprocess.run([*uv, "pip", "install", *packages], check=True)
    stamp.write_text(json.dumps(wanted))


class Host:
    """A process that has imported an engine, and starts runs of it."""

    def __init__(self, engine: Engine, home: Path, *, warm: bool) -> None:
        preloads = PRELOADS.get(engine.driver, ()) if warm else ()
        # No key or setting of the user's may reach an engine: some would call a paid service.
        path = os.pathsep.join((str(Path(sys.executable).parent), os.defpath))
        env = {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [engine.python, "-m", "benchmarks.compare.drivers.host", engine.driver, *preloads],
            cwd=ROOT,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert self._process.stdout
        if "ready\n" not in self._process.stdout:
            raise SystemExit(f"{engine.driver} did not load; the cause is above.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def start(self, job: Job) -> int:
        assert self._process.stdin
        assert self._process.stdout
        with self._lock:
            print(json.dumps(asdict(job)), file=self._process.stdin, flush=True)
            return int(self._process.stdout.readline())
