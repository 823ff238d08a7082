"""What an engine is asked to do, and the evaluator and model as the rivals see them."""

import json
import re
import subprocess
import tempfile
import urllib.request
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

EVALUATION_SECONDS = 30
_FILE_MARK = re.compile(r"^# file: (\w+\.py)\n", re.MULTILINE)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Job:
    folder: str
    goal: str
    maximize: bool
    url: str
    python: str
    workers: int
    seed: int
    seconds: float | None
    small_model: bool
    settings: dict[str, Any]

    def path(self, name: str) -> Path:
        return Path(self.folder, name)

    @cached_property
    def program(self) -> str:
        """The start as one text, for engines that take no more than that."""
        files = {path.name: path.read_text() for path in sorted(self.path("repo").glob("*.py"))}
        if len(files) == 1:
            return files["solution.py"]
        return "\n\n".join(f"# file: {name}\n{text}" for name, text in files.items())

    def evaluate(self, program: str) -> tuple[float, str]:
        """Fitness and output, from a new process. Fitness is positive, or 0 for a failure."""
        first, *rest = _FILE_MARK.split(program)
        files = {"solution.py": first, **dict(zip(rest[::2], rest[1::2], strict=True))}
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            try:
                ended = subprocess.run(
                    [self.python, self.path("evaluation/evaluate.py")],
                    cwd=folder,
                    capture_output=True,
                    text=True,
                    timeout=EVALUATION_SECONDS,
                )
            except subprocess.TimeoutExpired:
                return 0.0, "It timed out."
        if ended.returncode or "score: " not in ended.stdout:
            return 0.0, ended.stderr[-600:]
        score = float(ended.stdout.rpartition("score: ")[2])
        return (score if self.maximize else 1 / (1 + score)), f"score: {score}"

    def ask(self, prompt: str | list[dict[str, str]]) -> str:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        completion = post(self.url, {"model": "proposer", "messages": messages})
        return str(completion["choices"][0]["message"]["content"])


def post(url: str, body: dict[str, Any], key: str = "none") -> Any:
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    request = urllib.request.Request(f"{url}/chat/completions", json.dumps(body).encode(), headers)
    with _DIRECT.open(request) as response:
        return json.load(response)
