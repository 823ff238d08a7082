import pytest

from kapso.config import LimitSettings
from kapso.runtime.process import ProcessRunner
from kapso.workspace.git import Git

pytestmark = pytest.mark.anyio

LIMITS = LimitSettings(memory_mb=200, processes=20, output_mb=1)


async def test_a_binary_file_larger_than_the_limit_on_output_passes_whole(tmp_path):
    content = bytes(range(256)) * 10_000
    async with ProcessRunner(LIMITS) as runner:
        git = Git(runner, tmp_path)
        await git.output("init")
        blob = await git.line("hash-object", "-w", "--stdin", stdin=content)
        assert await git.output("cat-file", "blob", blob) == content


async def test_a_missing_git_is_a_failed_attempt(tmp_path):
    async with ProcessRunner(LIMITS) as runner:
        result = await Git(runner, tmp_path, {"PATH": str(tmp_path)}).attempt("status")
    assert (result.status, "'git'" in result.stderr) == (127, True)
