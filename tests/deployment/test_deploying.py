"""Choosing a strategy, the solution's environment, limits, and bad arguments."""

import multiprocessing
import socket
import subprocess
import sys
import venv
import zipfile
from importlib.util import find_spec

import pytest

from kapso import DeployStrategy, InputError, register_deployment
from kapso.deployment import project_spec, targets
from kapso.deployment.serving import access
from kapso.deployment.serving.engine import Engine
from tests.support.deployments import SECRET, VERSATILE, evaluate, post, success
from tests.support.projects import write

ECHO = {"main.py": "def predict(inputs): return inputs"}


class Idle:
    """Starts nothing, for tests of the choice alone."""

    endpoint = None

    def __init__(self, config):
        self.start = self.stop = self.logs = str


@pytest.mark.parametrize(
    ("code", "config", "strategy", "why"),
    [
        ("", {}, "local", "needs nothing but"),
        ("import langgraph.graph", {}, "langgraph", "uses langgraph"),
        ("from bentoml import models", {}, "bentoml", "uses bentoml"),
        ("import modal, cupy", {"deployment": {"modal": {"gpu": "H100"}}}, "local", "want a GPU"),
        (
            "",
            {"deployment": {"docker": {"base_image": "mine"}}},
            "local",
            "names a base image, but",
        ),
    ],
)
def test_auto_picks_what_is_free_and_here_and_says_why(
    deploy, monkeypatch, capsys, tmp_path, code, config, strategy, why
):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    monkeypatch.setattr(targets, "_has_gpu", bool)
    monkeypatch.setattr(targets.DeploymentFactory, "lookup", lambda name: Idle)
    info = deploy(
        {"main.py": f"{code}\ndef predict(x): ..."}, DeployStrategy.AUTO, config
    ).get_deployment_info()
    assert (info["strategy"], why in info["reason"]) == (strategy, True)
    assert f"Strategy: {strategy} ({info['reason']})" in capsys.readouterr().err


def test_a_registered_strategy_is_found_in_any_case(deploy):
    @register_deployment("Bare")
    class Bare(Idle):
        def __init__(self, config):
            super().__init__(config)
            engine = Engine(config.folder, config.python, config.env_vars)
            self.call, self.stop = engine.call, engine.close

    assert deploy(VERSATILE, "BARE", env_vars={"A": "b"}).run(
        {"do": "eval", "code": "os.environ['A']"}
    ) == success("b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "k8s"}, "Unknown deployment strategy 'k8s'. Choose from: .*docker"),
        ({"env_vars": {"A B": "x"}}, "letters, digits and underscores"),
        ({"env_vars": {"PORT": 80}}, "PORT in env_vars must be text"),
        ({"env_vars": ["A=b"]}, "must map names"),
        ({"config": {"deployment": {"host": "0.0.0.0"}}}, "needs a token"),
        ({"config": {"deployment": {"port": 70000}}}, "no port 70000"),
        ({"strategy": "bentoml", "config": {"sandbox": {"network": False}}}, "needs the network"),
    ],
)
def test_bad_arguments(deploy, options, message):
    with pytest.raises(InputError, match=message):
        deploy(ECHO, **options)


def test_a_folder_that_is_absent_and_a_port_that_is_taken(deploy):
    with pytest.raises(InputError, match="is not a solution's folder"):
        deploy("absent")
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match="Cannot listen"),
    ):
        deploy(ECHO, config={"deployment": {"port": taken.getsockname()[1]}})


def test_a_missing_extra_names_its_install_command(deploy, monkeypatch):
    monkeypatch.setattr("kapso.runtime.extras.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[modal\]"'):
        deploy(ECHO, "modal")


def test_without_a_token_no_other_machine_is_answered():
    headers = {"host": "localhost:8000"}
    assert access.refusal("GET", headers, "::1") is None
    assert access.refusal("GET", headers, "192.0.2.7")[0] == 403


def test_bad_requests_over_http(deploy):
    url = deploy(ECHO, "Local").get_endpoint()
    assert post(url, b"{no")[0] == post(url, b"[" * 100_000)[0] == 400
    assert post(url + "s", 1)[0] == 404
    assert post(url, b"", Content_Length=str(2**31))[0] == 413
    assert post(url, b'\xef\xbb\xbf{\r\n"text": "/usr/bin/env"\r\n}') == (
        200,
        success({"text": "/usr/bin/env"}),
    )


def test_it_is_confined(deploy, tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "the caller's own")
    monkeypatch.setenv("GIVEN_API_KEY", SECRET)
    shared = write(tmp_path / "shared", {"a.txt": "allowed"})
    software = deploy(
        VERSATILE,
        config={"sandbox": {"allow_read": [str(shared)]}},
        env_vars={"GIVEN_API_KEY": SECRET},
    )
    for code in (
        "open('/etc/' + 'passwd')",
        f"open('{tmp_path}/' + 'deploy.yaml')",
        f"open('{tmp_path}/solution/' + 'new', 'w')",
    ):
        assert "Error: [Errno" in evaluate(software, code)["error"]
    assert evaluate(software, f"open('{shared}/' + 'a.txt').read()") == success("allowed")
    assert evaluate(
        software, "[name for name in os.environ if name.endswith('API_KEY')]"
    ) == success(["GIVEN_API_KEY"])
    usual = "__import__('getpass').getuser(), __import__('mimetypes').guess_type('a.png')[0], __import__('socket').gethostbyname('localhost'), __import__('multiprocessing').get_context('spawn').Pool(1).map(abs, [-1])"
    assert evaluate(software, usual) == success(["kapso", "image/png", "127.0.0.1", [1]])


def test_it_gets_no_secret_of_the_engines_services(deploy, monkeypatch):
    monkeypatch.setenv("SEARCH_PLACE", "http://localhost/private-place")
    software = deploy(VERSATILE, config={"research": {"searxng_url": "${SEARCH_PLACE}"}})
    assert evaluate(software, "os.getenv('SEARCH_PLACE') or None") == success(None)


def test_a_plain_word_is_masked_if_its_name_says_that_it_is_secret(deploy):
    software = deploy(VERSATILE, env_vars={"DB_PASSWORD": "swordfish", "MODE": "fastest"})
    heard = []
    software.follow_logs(heard.append)
    answer = software.run({"do": "raise", "why": "swordfish fastest"})
    software.stop()
    assert answer["error"] == heard[-1] == "LookupError: [redacted] fastest"


def test_without_the_network_it_has_no_port(deploy):
    software = deploy(VERSATILE, config={"sandbox": {"network": False}})
    assert (software.get_endpoint(), software.run(1)) == (None, success(1))
    assert "PermissionError" in evaluate(software, "__import__('socket').socket()")["error"]


@pytest.mark.parametrize(
    "strategy",
    ["local", *(pytest.param(s, marks=pytest.mark.slow) for s in ("bentoml", "langgraph"))],
)
def test_it_runs_in_the_solutions_own_environment(deploy, strategy, tmp_path, monkeypatch):
    venv.create(home := tmp_path / "solution/env", symlinks=True)
    write(next(home.glob("lib/*/site-packages")), {"only_there.py": "NAME = 'there'"})
    monkeypatch.setenv("VIRTUAL_ENV", str(home))
    code = f"__import__('only_there').NAME, __import__('importlib.util').util.find_spec('{strategy}'), sorted(os.listdir())"
    assert evaluate(deploy(VERSATILE, strategy), code) == success(
        ["there", None, ["main.py", "weights.txt"]]
    )


def test_what_the_environment_lacks_is_installed_apart_from_it(deploy, tmp_path):
    with zipfile.ZipFile(
        write(tmp_path / "wheels", {}) / "lacking-1.0-py3-none-any.whl", "w"
    ) as wheel:
        wheel.writestr("lacking.py", "VALUE = 7")
        wheel.writestr(
            "lacking-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: lacking\nVersion: 1.0"
        )
        wheel.writestr(
            "lacking-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        )
        wheel.writestr("lacking-1.0.dist-info/RECORD", "")
    software = deploy(
        VERSATILE | {"requirements.txt": f"--no-index\n-f {tmp_path}/wheels\nlacking"}
    )
    assert evaluate(
        software, "__import__('lacking').VALUE, __import__('yaml').safe_load('1')"
    ) == success([7, 1])
    assert find_spec("lacking") is None


def test_a_batch_is_a_list(deploy):
    with pytest.raises(InputError, match="takes a list"):
        deploy(ECHO).run_batch({"a": 1})


def test_a_server_that_breaks_a_limit_is_started_again(deploy):
    software = deploy(VERSATILE, config={"limits": {"memory_mb": 150}})
    assert (
        "more than its limit of 150 MB"
        in evaluate(software, "[b'x' * 2**28, time.sleep(30)]")["error"]
    )
    assert software.run(1) == success(1)


def test_printing_has_no_limit_and_the_log_keeps_its_end(deploy):
    software = deploy(VERSATILE, config={"limits": {"output_mb": 0.01}})
    assert evaluate(software, "print(*range(20_000), sep=chr(10))") == success(None)
    assert software.run(1) == success(1)
    assert software.logs().split() == list(map(str, range(15_000, 20_000)))


def test_large_files_are_linked_and_cannot_be_changed(deploy, monkeypatch, tmp_path):
    monkeypatch.setattr(project_spec, "LINKED_ABOVE_BYTES", 3)
    software = deploy(VERSATILE)
    assert evaluate(
        software, "os.path.islink('weights.txt'), open('weights.txt').read()"
    ) == success([True, "trained"])
    assert evaluate(software, "open('weights.txt', 'w')")["status"] == "error"
    assert (tmp_path / "solution/weights.txt").read_text() == "trained"


def test_a_model_that_a_script_pickled_loads(deploy, tmp_path):
    code = """
        import pickle
        class Model:
            factor = 3
        def predict(inputs):
            return pickle.load(open("model.pkl", "rb")).factor * inputs
        if __name__ == "__main__":
            pickle.dump(Model(), open("model.pkl", "wb"))
    """
    subprocess.run(
        [sys.executable, "main.py"], cwd=write(tmp_path / "s", {"main.py": code}), check=True
    )
    assert deploy(tmp_path / "s").run(2) == success(6)


def test_forks_of_the_caller_get_their_own_answers(deploy):
    software, context = deploy(ECHO), multiprocessing.get_context("fork")
    software.run(0)

    def ask(number):
        right = software.run_batch([number] * 100) == [success(number)] * 100
        software.stop()
        sys.exit(not right)

    forks = [context.Process(target=ask, args=(number,)) for number in range(3)]
    for step in ("start", "join"):
        for fork in forks:
            getattr(fork, step)()
    assert ([fork.exitcode for fork in forks], software.run(1)) == ([0, 0, 0], success(1))


def test_the_status_says_how_it_ended(deploy):
    seen = []
    deploy(ECHO, on_status=seen.append)
    assert [(each["phase"], each["state"]) for each in seen][-1] == ("starting on local", "done")
