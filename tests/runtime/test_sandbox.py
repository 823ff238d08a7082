import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

import kapso_referee
from kapso.config import load_config
from kapso.errors import InputError
from kapso.runtime.confinement import has_mount_namespaces, macos_profile
from kapso.runtime.process import ProcessRunner
from kapso.runtime.sandbox import Sandbox
from kapso_referee.confine import call

pytestmark = pytest.mark.anyio

SOURCES = Path(kapso_referee.__file__).parents[1]
LANDLOCK_ABI = call("syscall", 444, None, 0, 1) if sys.platform == "linux" else 0
KEY = "a1b2-c3d4-e5f6-not-real"


def put(path, text="secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    put(tmp_path / "home/.ssh/id")
    return tmp_path / "home"


@pytest.fixture
def repo(home):
    put(home / "repo/run/.kapso/journal")
    return home / "repo"


@pytest.fixture
def holdout(tmp_path):
    return put(tmp_path / "holdout/labels").parent


@pytest.fixture
def worktree(repo):
    return put(repo / "run/.kapso/w/main.py", "").parent


@pytest.fixture
async def runner():
    async with ProcessRunner(load_config().limits) as runner:
        yield runner


@pytest.fixture
def make(runner, repo, holdout, worktree):
    def make(python=sys.executable, readable=(), **settings):
        settings = load_config({"sandbox": settings}).sandbox
        hidden = [repo, repo / "run", holdout]
        sandbox = Sandbox(runner, settings, python=Path(python), hidden=hidden, readable=readable)
        return sandbox.shell(worktree)

    return make


async def output(shell, command, **options):
    ended = await shell.run(command, **options)
    assert ended.status == 0, ended.stderr
    return ended.stdout


async def succeeds(shell, command, **options):
    return (await shell.run(command, **options)).status == 0


def python(code):
    return [sys.executable, "-c", code]


async def test_writes_stay_inside(make, tmp_path, repo, worktree):
    shell, outside = make(), put(tmp_path / "outside", "mine")
    await output(shell, "echo a > a; mkdir d; mv a d; echo b > $TMPDIR/b; echo c > ~/.dotfile")
    attempts = [f"echo > {outside}", f"rm {outside}", f"truncate -s0 {outside}", "touch ../x"]
    attempts += [f"touch {tmp_path}/new", f"ln {outside} mine && echo > mine", f"mkdir {repo}/x"]
    assert [each for each in attempts if await succeeds(shell, each)] == []
    assert (outside.read_text(), (worktree / "d/a").read_text()) == ("mine", "a\n")


async def test_hidden_files_cannot_be_reached(make, tmp_path, home, repo, holdout):
    (tmp_path / "shortcut").symlink_to(holdout)
    shell, public = make(), put(tmp_path / "public")
    secrets = [home / ".ssh/id", put(home / "diary"), put(repo / ".env"), holdout / "labels"]
    secrets += ["../journal", tmp_path / "shortcut/labels", f"/proc/self/root{holdout}/labels"]
    ways = ["cat {}", "ln -L {} x", "mv {} x", "ln -sf {} y; cat y"]
    attempts = [way.format(secret) for secret in secrets for way in ways]
    assert [each for each in attempts if await succeeds(shell, each)] == []
    assert await output(shell, f"cat {public}") == "secret"


async def test_the_most_specific_path_wins(make, home, repo, holdout):
    data, notes, out = put(repo / "data/x", "x"), put(home / "notes/y", "y"), put(home / "out/z")
    shell = make(readable=[data.parent], allow_read=["~/notes"], allow_write=["~/out"])
    assert await output(shell, f"cat {data} {notes} ~/notes/y; echo z > ~/out/z") == "xyy"
    assert out.read_text() == "z\n"
    assert not await succeeds(shell, f"echo > {data}")
    assert await succeeds(shell, f"cat {holdout}/labels", read=[holdout])
    assert not await succeeds(shell, f"cat {holdout}/labels")
    whole_home = make(allow_read=["~"])
    assert await output(whole_home, "cat ~/notes/y") == "y"
    assert not await succeeds(whole_home, f"cat {home}/.ssh/id || cat ~/.ssh/id || cat {data}")


@pytest.mark.skipif(not has_mount_namespaces(), reason="needs a mount namespace")
async def test_modes_times_and_names_are_out_of_reach(make, home, repo, holdout):
    shell, source = make(), put(repo / "source.py")
    before = source.stat()
    attempts = [f"chmod 0 {source}", f"touch -c -d 2001-01-01 {source}", "chmod 0 ../journal"]
    attempts += [f"ls {holdout}", f"stat {holdout}/labels", f"ls {home}/.ssh"]
    assert [each for each in attempts if await succeeds(shell, each)] == []
    assert source.stat() == before
    assert str(repo) not in Path("/proc/mounts").read_text()


async def test_a_temporary_folder_is_private_and_removed(make, worktree):
    shell, lines = make(), asyncio.Queue()
    script = "cd $TMPDIR; mkdir -p a/b; touch x; chmod 0 a; pwd; sleep 60"
    first = asyncio.create_task(shell.run(script, on_line=lines.put_nowait))
    folder = Path(await lines.get())
    assert (folder / "x").exists()
    assert not await succeeds(shell, f"cat {folder}/x")
    first.cancel()
    await asyncio.wait([first])
    assert not folder.parent.exists()


@pytest.mark.skipif(LANDLOCK_ABI < 6, reason="needs scoped signals")
async def test_the_engine_cannot_be_signalled_or_read(make):
    attempts = [f"cat /proc/{os.getpid()}/environ", "cat /proc/$PPID/environ", "kill -0 $PPID"]
    shell = make()
    assert [each for each in attempts if await succeeds(shell, each)] == []
    assert int(await output(shell, "grep CapEff /proc/self/status | cut -f2"), 16) == 0


@pytest.mark.parametrize("network", [True, False])
async def test_the_network_follows_the_setting(make, network):
    shell = make(network=network)
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        for server in (tcp, udp):
            address = server.getsockname()
            code = f"import socket; socket.socket(type={server.type:d}).connect({address})"
            assert await succeeds(shell, python(code)) == network


@pytest.mark.skipif(LANDLOCK_ABI < 9, reason="needs the right to Unix sockets")
async def test_a_socket_outside_is_out_of_reach(make, tmp_path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
        server.listen()
        code = python(f"import socket; socket.socket(socket.AF_UNIX).connect('{tmp_path}/s')")
        assert not await succeeds(make(), code)
        assert await succeeds(make(), code, write=[tmp_path / "s"])


ORDINARY_WORK = """
import multiprocessing, os, pty, tempfile
with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
    print(pool.map(abs, [-1]), manager.list([2]))
near, far = pty.openpty()
print(os.isatty(os.open(os.ttyname(far), os.O_RDWR)))
os.replace(tempfile.mkstemp()[1], "weights")
"""


@pytest.mark.parametrize("network", [True, False])
async def test_multiprocessing_terminals_and_atomic_saves_work(make, network):
    assert await output(make(network=network), python(ORDINARY_WORK)) == "[1] [2]\nTrue\n"


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
async def test_a_compiler_works(make, worktree):
    put(worktree / "a.c", '#include <stdio.h>\nint main() { puts("built"); }')
    assert await output(make(), "gcc a.c && ./a.out") == "built\n"


async def test_pytest_works_below_a_hidden_project(make, repo, worktree):
    put(repo / "pyproject.toml", "[project]\nname = 'x'\n")
    put(worktree / "test_it.py", "def test_it(tmp_path): assert tmp_path.exists()")
    plain = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 passed" in await output(make(), [sys.executable, "-m", "pytest", "-q"], env=plain)


async def test_cargo_settings_above_are_readable_unless_they_hold_a_token(make, repo):
    plain = put(repo / "run/.cargo/config.toml", "build.jobs = 1")
    private = put(repo / ".cargo/config.toml", "registry.token = 'abc'")
    assert await output(make(), f"cat {plain} {private} 2>/dev/null; true") == "build.jobs = 1"


async def test_an_environment_in_a_hidden_folder_works(make, home, repo):
    venv.create(repo / ".venv", symlinks=True)
    (site,) = repo.glob(".venv/lib/*/site-packages")
    for module in (site / "installed", home / "lib/by_path", home / "kit/found", repo / "src/own"):
        put(module.with_suffix(".py"), "")
    put(site / "editable.pth", f"{home}/lib\n{repo}/src\n")
    put(site / "__editable___kit_finder.py", f"MAPPING: dict = {{'found': '{home}/kit/found'}}")
    shell = make(python=repo / ".venv/bin/python")
    await output(shell, f"{repo}/.venv/bin/python -c 'import installed, by_path'")
    await output(shell, f"cat {home}/kit/found.py")
    assert not await succeeds(shell, f"cat {repo}/src/own.py")


async def test_programs_on_the_path_bring_their_installation_only(make, home, repo, monkeypatch):
    put(home / "tools/t/bin/tool", f"#!/bin/sh\ncat {home}/tools/t/libexec/part").chmod(0o755)
    put(home / "tools/t/libexec/part", "works")
    for folder in (home / ".local/bin", repo / "bin", repo / "include"):
        folder.mkdir(parents=True)
    (home / ".local/bin/tool").symlink_to(home / "tools/t/bin/tool")
    secrets = [put(home / ".local/share/keyring"), put(repo / ".env"), put(home / "tools/other")]
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{repo}/bin:.:{os.environ['PATH']}")
    shell = make()
    assert await output(shell, ["tool"]) == "works"
    assert [each for each in secrets if await succeeds(shell, f"cat {each}")] == []


async def test_caches_last_but_hold_no_tokens_and_spare_the_users_tools(make, home):
    token, wheel = put(home / ".cache/huggingface/token"), put(home / ".cache/uv/wheel")
    shell = make()
    await output(shell, "echo a > ~/.cache/huggingface/hub/model; echo b > ~/.cache/uv/wheel")
    assert await output(shell, "cat ~/.cache/huggingface/hub/model ~/.cache/uv/wheel") == "a\nb\n"
    assert (token.parent / "hub/model").exists()
    assert not await succeeds(shell, f"cat {token} || cat ~/.cache/huggingface/token")
    assert not await succeeds(shell, f"echo > {wheel}")
    assert wheel.read_text() == "secret"


@pytest.mark.parametrize(("extra", "name"), [("", "Ada\n"), ("[x]\ntoken = abc", "")])
async def test_git_settings_are_shared_unless_they_hold_a_credential(make, home, extra, name):
    put(home / ".gitconfig", f"[user]\nname = Ada\n{extra}")
    assert await output(make(), "git init -q && (git config user.name || true)") == name


@pytest.mark.parametrize("enabled", [True, False])
async def test_secrets_are_withheld_and_redacted(make, monkeypatch, enabled):
    secrets = {"MY_API_KEY": KEY, "DB": "pg://me:pw@host/db", "SSH_AUTH_SOCK": "/nowhere"}
    for name, value in (secrets | {"PASSED_TOKEN": KEY[::-1], "MAX_TOKENS": "9"}).items():
        monkeypatch.setenv(name, value)
    shell, lines = make(enabled=enabled, pass_env=["PASSED_TOKEN"]), []
    show = 'echo "$MY_API_KEY,$DB,$SSH_AUTH_SOCK,$PASSED_TOKEN,$MAX_TOKENS" | tee /dev/stderr'
    assert await output(shell, show, env=os.environ) == ",,,[redacted],9\n"
    ended = await shell.run(show, keys=True, on_line=lines.append)
    assert lines == ["[redacted],pg://me:[redacted]@host/db,/nowhere,[redacted],9"]
    assert ended.stdout == ended.stderr == lines[0] + "\n"


async def test_a_disabled_sandbox_confines_nothing(make, holdout):
    shell = make(enabled=False)
    await shell.sandbox.self_check()
    folder = await output(shell, f"echo > {holdout}/labels && cd $TMPDIR && pwd")
    assert not Path(folder.strip()).exists()


async def test_the_self_check_passes_and_can_fail(make, runner, monkeypatch):
    await make().sandbox.self_check()
    run = runner.run
    monkeypatch.setattr(runner, "run", lambda *a, **k: run(*a, **k | {"confinement": None}))
    with pytest.raises(InputError, match=r"could be read.*written outside.*--no-sandbox"):
        await make().sandbox.self_check()


NESTED = """
import os, subprocess, sys
from kapso_referee.confine import confine
assert open("private/answers").read()
confine(write=[os.environ["TMPDIR"]], hide=["private"])
import main
for script in sys.argv[1:]:
    print(subprocess.run(script, shell=True).returncode == 0)
"""


async def test_confined_code_can_confine_itself_further(make, worktree, holdout):
    put(worktree / "private/answers")
    scripts = ["cat main.py", "touch $TMPDIR/a", "cat private/answers", "echo > main.py"]
    scripts += [f"cat {holdout}/labels", "ln private/answers $TMPDIR/b"]
    command, env = [*python(NESTED), *scripts], {"PYTHONPATH": str(SOURCES)}
    answers = await output(make(), command, read=[SOURCES], env=env)
    assert answers.split() == ["True"] * 2 + ["False"] * 4


def test_the_macos_profile_puts_specific_rules_last():
    rules = {"write": ['/h/a "b"/w'], "read": ['/h/a "b"'], "hide": ["/h"]}
    profile = macos_profile({**rules, "network": False})
    order = [
        '(deny file-read-data file-write* (subpath "/h"))',
        r'(allow file-read-data (subpath "/h/a \"b\""))',
        r'(allow file-read-data file-write* (subpath "/h/a \"b\"/w"))',
    ]
    assert sorted(order, key=profile.index) == order
    assert "remote ip" not in profile
    assert "remote ip" in macos_profile({**rules, "network": True})


@pytest.mark.skipif(os.getuid() != 0, reason="the other tests already run as an ordinary user")
def test_it_all_works_for_an_ordinary_user():
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 65534, 65534)
        env = {"HOME": home, "PATH": os.defpath, "PYTHONPATH": os.pathsep.join(sys.path)}
        user = {"user": 65534, "group": 65534, "extra_groups": [], "env": env, "cwd": home}
        probe = ["/usr/bin/python3", "-c", "import kapso.config, psutil, pytest"]
        if not Path(probe[0]).exists() or subprocess.run(probe, **user).returncode:
            pytest.skip("an ordinary user cannot use these packages")
        argv = [probe[0], "-m", "pytest", "-q", "-x", "--timeout=30", f"--basetemp={home}/t"]
        argv += ["-p", "no:cacheprovider", __file__, Path(__file__).with_name("test_process.py")]
        argv += ["-k", "not exclusive and not paused and not pytest_works"]
        ended = subprocess.run(argv, capture_output=True, text=True, **user)
    assert ended.returncode == 0, ended.stdout
