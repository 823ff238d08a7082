"""What every strategy does, on its real engine or server."""

import json
import math
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

import psutil
import pytest

from kapso import Kapso, KapsoError
from tests.support.deployments import SECRET, VERSATILE, children, evaluate, post, success
from tests.support.projects import fingerprint, wait_until, write

SERVERS = [
    pytest.param(name, marks=pytest.mark.slow) for name in ("docker", "bentoml", "langgraph")
]

ALSO_THE_SERVERS = {"DATABASE_URI": "mine", "LOG_LEVEL": "chatty", "OMP_NUM_THREADS": "7"}


@dataclass
class Target:
    name: str
    config: dict
    things: object = set

    def post(self, software, inputs, **headers):
        body = {"inputs": inputs} if self.name == "bentoml" else inputs
        return post(software.get_endpoint(), body, **headers)


@pytest.fixture(scope="module", params=["local", *SERVERS])
def target(request):
    config = {"deployment": {"timeout_seconds": 3}}
    if request.param != "docker":
        yield Target(request.param, config)
        return
    engine = request.getfixturevalue("engine")
    config["deployment"]["docker"] = {"base_image": engine.base}
    yield Target("docker", config, engine.things)


@pytest.fixture(autouse=True)
def docker_host(target, request, monkeypatch):
    if target.name == "docker":
        monkeypatch.setenv("DOCKER_HOST", request.getfixturevalue("engine").host)


@pytest.fixture(scope="module")
def shared(target):
    held = []
    yield held
    for software in held:
        software.stop()


@pytest.fixture
def software(target, shared, docker_host, tmp_path_factory):
    """One for all tests of a strategy, so it also shows that none of them does lasting harm."""
    if not shared:
        folder = write(tmp_path_factory.mktemp("shared"), {"c.yaml": json.dumps(target.config)})
        solution = write(folder / "solution", VERSATILE)
        variables = {"SERVICE_PASSPHRASE": SECRET} | ALSO_THE_SERVERS
        shared.append(Kapso(folder / "c.yaml").deploy(solution, target.name, variables))
    return shared[0]


def test_run(software):
    inputs = {"text": "naïve 日本\n", "numbers": [1, 2.5, -(2**53)], "none": None, "yes": True}
    assert software.run(inputs) == success(inputs)
    assert [software.run(each) for each in (None, "word")] == [success(None), success("word")]


def test_what_json_lacks_survives_the_trip(software):
    numbers, data = software.run([[math.inf, math.nan], b"\x00\xff"])["output"]
    assert (numbers[0], math.isnan(numbers[1]), data) == (math.inf, True, b"\x00\xff")


def test_it_stays_warm_and_has_its_artifacts(software):
    first = evaluate(software, "calls")["output"]
    assert evaluate(software, "calls, open('weights.txt').read()") == success(
        [first + 1, "trained"]
    )


def test_a_batch_keeps_its_order_and_goes_on_after_a_failure(software):
    answers = software.run_batch([1, {"do": "raise", "why": "no such key"}, 3])
    assert answers == [
        success(1),
        {"status": "error", "error": "LookupError: no such key"},
        success(3),
    ]


def test_bad_input_and_bad_output_are_errors(software):
    assert (
        software.run({"a": object()})["error"]
        == "The inputs cannot be sent: a object is not plain data."
    )
    assert "there is no file" in software.run({"data_path": "./absent.csv"})["error"]
    assert "not plain data" in evaluate(software, "os")["error"]


def test_an_exit_fails_one_call_and_keeps_the_process(software):
    before = evaluate(software, "os.getpid()")
    assert software.run({"do": "exit"})["error"] == "SystemExit: 3"
    assert evaluate(software, "os.getpid()") == before


def test_a_crash_is_followed_by_a_restart(software):
    assert software.run({"do": "crash"})["error"] == "The solution crashed (exit status 7)."
    assert software.is_healthy()
    assert evaluate(software, "calls") == success(1)


def test_a_timeout_ends_the_call_and_what_it_started(software):
    def sleepers():
        found = psutil.process_iter(["cmdline"])
        return {each.pid for each in found if each.info["cmdline"] == ["sleep", "600"]}

    before = sleepers()
    assert "timed out after 3 s" in software.run({"do": "hang"})["error"]
    assert software.run(1) == success(1)
    wait_until(lambda: sleepers() <= before)


def test_concurrent_calls_get_their_own_answers(software):
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(software.run, range(48))) == list(map(success, range(48)))


def test_it_is_healthy_while_it_is_busy(software):
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(evaluate, software, "print('busy now') or time.sleep(1.5)")
        wait_until(lambda: "busy now" in software.logs())
        assert (software.is_healthy(), call.done()) == (True, False)


def test_prints_go_to_the_log_and_secrets_do_not(software):
    inputs = {"do": "print", "text": "a line for the log"}
    assert software.run(inputs) == success(inputs)
    assert software.run({"do": "raise"})["error"] == "LookupError: [redacted]"
    wait_until(lambda: "LookupError: [redacted]" in software.logs())
    assert "a line for the log\n" in software.logs()
    assert "on stderr: [redacted]\n" in software.logs()
    assert SECRET not in software.logs() + str(software.get_deployment_info()) + repr(software)


def test_env_vars_are_the_solutions_and_not_the_servers(software):
    seen = evaluate(software, "dict(os.environ)")["output"]
    assert seen.items() >= ({"SERVICE_PASSPHRASE": SECRET} | ALSO_THE_SERVERS).items()


def test_secrets_are_in_no_command_line_file_log_or_image(
    deploy, target, request, temporary, capfd
):
    secrets = {name: token_hex() for name in ("SERVICE_PASSPHRASE", "KAPSO_DEPLOY_TOKEN")}
    statuses = []
    software = deploy(
        VERSATILE, target.name, target.config, env_vars=secrets, on_status=statuses.append
    )
    answers = software.run_batch([{"do": "raise"}, {"do": "print", "text": ""}, {"do": "crash"}])
    files = [f for top in (temporary, Path.home()) for f in top.rglob("*") if f.is_file()]
    seen = [answers, statuses, software.logs(), capfd.readouterr(), *map(Path.read_bytes, files)]
    seen += [each.info for each in psutil.process_iter(["cmdline"])]
    if target.name == "docker":
        docker = request.getfixturevalue("engine")
        seen.append(docker("inspect", *docker.things()))
        seen += [docker("history", "--no-trunc", each) for each in docker("images", "-q").split()]
    assert [name for name, value in secrets.items() if value in str(seen)] == []
    assert {"main.py", "deployment.json"} <= {file.name for file in files}


def test_what_it_writes_to_an_output_path_comes_back(software, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"log.txt": "old ", "kept/a.txt": "a"}))
    code = """[open(path, 'a').write('new') and path for path in
        (inputs['output_path'], inputs['outFile'], inputs['save_dir'] + '/b.txt')]"""
    paths = {"output_path": "./é/p.csv", "outFile": Path("log.txt"), "save_dir": "kept"}
    answer = software.run({"do": "eval", "code": code, **paths})
    assert answer == success(["./é/p.csv", "log.txt", "kept/b.txt"])
    assert [Path(path).read_text() for path in answer["output"]] == ["new", "old new", "new"]


def test_the_callers_file_is_sent_along(software, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"weights.txt": "the caller's"}))
    for path in (
        "./weights.txt",
        "weights.txt",
        Path("weights.txt"),
        str(tmp_path / "weights.txt"),
    ):
        assert software.run({"do": "read", "path": path}) == success("the caller's")


def test_a_request_over_http_opens_no_host_path(software, target, tmp_path):
    host_file = write(tmp_path, {"diary.txt": "dear diary"}) / "diary.txt"
    for path in (str(host_file), f"../../../../../..{host_file}", "/proc/self/environ"):
        assert "cannot open" in target.post(software, {"do": "read", "path": path})[1]["error"]
    for folder, name in ((str(tmp_path), "diary.txt"), ("/proc/self", "environ")):
        inside = {"do": "eval", "code": f"open(inputs['at'] + '/{name}').read()", "at": folder}
        assert "cannot open" in target.post(software, inside)[1]["error"]
    # A solution may also come by the path in a way that only confinement stops.
    unseen = f"subprocess.run(['cat', bytes.fromhex('{bytes(host_file).hex()}')]).returncode"
    assert target.post(software, {"do": "eval", "code": unseen})[1] == success(1)
    attached = {"do": "read", "path": {"$file": "a.txt", "base64": "aGk="}}
    assert target.post(software, attached) == (200, success("hi"))


def test_a_web_page_cannot_call_it(software, target):
    before = evaluate(software, "calls")["output"]
    assert target.post(software, 1, Origin="https://site.example")[0] == 403
    assert target.post(software, 1, Host="site.example:80")[0] == 403
    assert target.post(software, 1, Content_Type="text/plain")[0] == 415
    assert evaluate(software, "calls") == success(before + 1)


def test_it_listens_on_loopback_alone(software):
    port = int(software.get_endpoint().split(":")[2].split("/")[0])
    listening = [c.laddr for c in psutil.net_connections() if c.status == "LISTEN"]
    assert {address.ip for address in listening if address.port == port} == {"127.0.0.1"}


def test_beyond_loopback_it_demands_its_token(deploy, target):
    config = {"deployment": target.config["deployment"] | {"host": "0.0.0.0"}}
    software = deploy(VERSATILE, target.name, config, env_vars={"KAPSO_DEPLOY_TOKEN": SECRET})
    assert (
        target.post(software, 1)[0] == target.post(software, 1, Authorization="Bearer no")[0] == 401
    )
    assert target.post(software, 1, Authorization=f"Bearer {SECRET}", Host="box.example") == (
        200,
        success(1),
    )
    assert evaluate(software, "'KAPSO_DEPLOY_TOKEN' in os.environ") == success(False)


def test_stop_leaves_nothing_and_start_brings_it_back(deploy, target, tmp_path, temporary):
    solution = write(tmp_path / "solution", VERSATILE)
    before = children(), target.things(), fingerprint(solution), []
    software = deploy(solution, target.name, target.config)
    for _ in range(2):
        software.start()
        assert (software.is_healthy(), software.get_deployment_info()["running"]) == (True, True)
        evaluate(
            software,
            "open('new.txt', 'w').write('x'), subprocess.Popen(['setsid', 'sleep', '601']).pid, print('was here')",
        )
        with ThreadPoolExecutor(1) as pool:
            in_flight = pool.submit(
                evaluate, software, "print('waiting', os.getpid(), time.time()) or time.sleep(2.9)"
            )
            wait_until(lambda: software.logs().rpartition("was here")[2].count("waiting"))
            software.stop()
        assert in_flight.result()["status"] == "error"
        assert (software.is_healthy(), software.get_endpoint()) == (False, None)
        assert software.run(1)["error"] == "The software is stopped. Call start() first."
        assert (children(), target.things(), fingerprint(solution), os.listdir(temporary)) == before
    assert software.logs().count("was here") == 2


def test_a_solution_that_does_not_load_says_why_and_leaves_nothing(deploy, target, temporary):
    before = children(), target.things(), []
    with pytest.raises(KapsoError, match=r"No module named 'absent_library'\. Name its package"):
        deploy(
            {"main.py": "import absent_library\ndef predict(inputs): ..."},
            target.name,
            target.config,
        )
    assert (children(), target.things(), os.listdir(temporary)) == before


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_nothing_outlives_the_caller(target, ending, tmp_path, temporary):
    write(tmp_path, {"c.yaml": json.dumps(target.config)})
    write(tmp_path / "solution", VERSATILE)
    script = f"import kapso; print(kapso.Kapso('c.yaml').deploy('solution', '{target.name}', quiet=True).run(5), flush=True); input()"
    before, pipe = target.things(), subprocess.PIPE
    options = {"stdin": pipe, "stdout": pipe, "stderr": pipe, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **options) as caller:
        assert caller.stdout.readline() == f"{success(5)}\n"
        family = psutil.Process(caller.pid).children(recursive=True)
        if ending == "kill":
            caller.send_signal(signal.SIGKILL)
        assert caller.communicate("\n")[1] == ""
    assert psutil.wait_procs(family, timeout=60)[1] == []
    assert (target.things(), os.listdir(temporary)) == (before, [])
