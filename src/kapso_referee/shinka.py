"""This runs a ShinkaEvolve task: `python -m kapso_referee.shinka EVALUATOR PROGRAM`.

The score and the public metrics go to standard output as JSON. Private metrics go nowhere.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from kapso_referee.openevolve import SCORE, log, report


def main(evaluator: str, program: str) -> None:
    """Run the evaluator on `program`, and print its score and public metrics."""
    with tempfile.TemporaryDirectory() as results:
        options = ["--program_path", os.path.abspath(program), "--results_dir", results]
        # Evaluators print their private metrics along with the others.
        ended = subprocess.run(
            [sys.executable, evaluator, *options],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=False,
        )
        errors = ended.stderr.decode(errors="replace").rstrip()
        if ended.returncode:
            sys.exit(_crash(evaluator, ended.returncode, errors))
        verdict, metrics = (_read(Path(results, name)) for name in ("correct.json", "metrics.json"))
    if feedback := metrics.get("text_feedback"):
        log({"feedback": feedback})
    if verdict.get("correct") is not True:
        reason = verdict.get("error") or "it gave no reason"
        sys.exit(f"{errors}\nThe evaluator marked the program incorrect: {reason}".lstrip())
    public = metrics.get("public")
    shown = dict(public) if isinstance(public, dict) else {}
    if SCORE in metrics:
        shown[SCORE] = metrics[SCORE]
    print(report(shown, {}))


def _crash(evaluator: str, status: int, errors: str) -> str:
    # The package's name on PyPI is not that of its module.
    if errors.endswith("No module named 'shinka'"):
        return (
            f"{evaluator} needs ShinkaEvolve. Install shinka-evolve, or add it to requirements.txt"
        )
    return f"{evaluator} exited with status {status}\n{errors}"


def _read(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except FileNotFoundError:
        sys.exit(f"The evaluator wrote no {file.name}. It must write one into --results_dir")
    except ValueError as error:
        sys.exit(f"The evaluator's {file.name} is not JSON: {error}")
    if not isinstance(content, dict):
        sys.exit(f"The evaluator's {file.name} must hold a JSON object")
    return content


if __name__ == "__main__":
    main(*sys.argv[1:])
