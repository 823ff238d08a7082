"""This script runs the commands of a guide, and pastes what they print into it.

    python docs/record.py docs/quick-start.md

A guide's `console` blocks run in order in one shell, in a new folder that holds `examples/`. A
block whose first line is a comment with a file's name, such as `# bench.py`, writes that file.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"
BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<text>.*?)^```$", re.S | re.M)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.M)
FILE_NAME = re.compile(r"# ([\w/]+\.\w+)\n")
# A NUL byte ends each command's output, and `$?` is kept for the next command.
END_OF_OUTPUT = "status=$?; printf '\\0'; (exit $status)"
GIT_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "A reader"), ("EMAIL", "reader@example.org"))
}


def record(guide: str, folder: Path) -> str:
    """Run the commands of `guide` in `folder`, and return the guide with their new output."""
    shutil.copytree(EXAMPLES, folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed = subprocess.run(
        ["bash", "-c", _script(guide)],
        cwd=folder,
        env=os.environ | GIT_IDENTITY | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ).stdout
    for machine_path in (str(folder.resolve()), sys.prefix):
        printed = printed.replace(machine_path, "…")
    outputs = iter(printed.split("\0"))

    def with_output(block: re.Match[str]) -> str:
        if block["language"] != "console":
            return block[0]
        steps = (f"$ {command}\n{next(outputs)}" for command in COMMAND.findall(block["text"]))
        return f"```console\n{''.join(steps)}```"

    return BLOCK.sub(with_output, guide)


def _script(guide: str) -> str:
    """Return a shell script that writes the guide's files and runs its commands."""
    lines = []
    for language, text in BLOCK.findall(guide):
        if language == "console":
            lines += [f"{command}\n{END_OF_OUTPUT}" for command in COMMAND.findall(text)]
        elif name := FILE_NAME.match(text):
            lines.append(f"cat > {name[1]} <<'END_OF_FILE'\n{text}END_OF_FILE")
    return "\n".join(lines)


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            recorded = record(page.read_text(encoding="utf-8"), Path(scratch))
        page.write_text(recorded, encoding="utf-8")
