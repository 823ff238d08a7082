"""This runs a SkyDiscover task: `python -m kapso_referee.skydiscover EVALUATE_SH PROGRAM`.

It uses no Docker: a temporary folder of links to the evaluator's files stands for `/benchmark`.
The metrics go to standard output as JSON, and the artifacts to standard error.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from kapso_referee.openevolve import SCORE, log, report

CONTAINER_FOLDER = re.compile(r"(?<![\w./})])/benchmark(?![\w.-])")
"""Matches the path at which the evaluator's folder lies in its image."""


def main(script: str, program: str) -> None:
    """Run the evaluator's `script` on `program`, and print its metrics."""
    path = Path(script).absolute()
    with tempfile.TemporaryDirectory() as folder:
        command = [_place(path, folder), os.path.abspath(program), "train"]
        try:
            ended = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        except OSError as error:
            sys.exit(f"{script} cannot be run ({error.strerror}). Correct its #! line")
    # Tracebacks should name files that still exist.
    printed, errors = (
        text.decode(errors="replace").replace(folder, str(path.parent))
        for text in (ended.stdout, ended.stderr)
    )
    sys.stderr.write(printed + errors if ended.returncode else errors)
    if ended.returncode:
        sys.exit(ended.returncode)
    result = _parse(script, printed)
    artifacts = result.get("artifacts", {})
    if result.get("status") != "success":
        log(artifacts)
        sys.exit(f"The evaluator's status is {result.get('status', 'missing')}, not success")
    score = {SCORE: result[SCORE]} if SCORE in result else {}
    print(report({**score, **result.get("metrics", {})}, artifacts))


def _place(script: Path, folder: str) -> str:
    """Link the script's neighbours into `folder`, and return a copy of it that looks there."""
    for entry in script.parent.iterdir():
        if entry != script:
            Path(folder, entry.name).symlink_to(entry)
    copy = Path(folder, script.name)
    copy.write_text(CONTAINER_FOLDER.sub(lambda _: folder, script.read_text("utf-8-sig")), "utf-8")
    copy.chmod(0o700)
    return str(copy)


def _parse(script: str, printed: str) -> dict[str, Any]:
    try:
        result = json.loads(printed)
    except ValueError:
        result = None
    if not isinstance(result, dict) or not all(
        isinstance(result.get(part, {}), dict) for part in ("metrics", "artifacts")
    ):
        sys.exit(
            f"{printed}\n{script} must print one JSON object and nothing else, such as "
            '{"status": "success", "combined_score": 0.5, "metrics": {}, "artifacts": {}}'
        )
    return result


if __name__ == "__main__":
    main(*sys.argv[1:])
