"""Whole campaigns on a real Ray cluster. They share one, since it is slow to start."""

import hashlib
import json
import os
import signal
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest

from kapso.campaign.setup.folder import claim
from tests.cluster.cluster import Cluster, can_isolate
from tests.support.projects import Scenario, wait_until, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

COUNT = 'echo "VALUE = $((KAPSO_EXPERIMENT + 1))" > solution.py'
SECRET = "pa55-0f-the-u5er-7c1e"
NAP = "sleep 987"


@pytest.fixture(scope="module")
def cluster():
    if not can_isolate():
        pytest.skip("needs Ray, and the right to make network, mount and process namespaces")
    with tempfile.TemporaryDirectory(prefix="r") as folder:  # short, for the paths of sockets
        cluster = Cluster(Path(folder))
        try:
            cluster.start("head", "--num-cpus=0", sees_user=True)
            cluster.start("a", "--num-cpus=2", "--num-gpus=2", '--resources={"a": 2}')
            cluster.start("b", "--num-cpus=2", "--num-gpus=2", CUDA_VISIBLE_DEVICES="4,5")
            yield cluster
        finally:
            cluster.stop()


@pytest.fixture
def project(cluster):
    return Scenario(Path(tempfile.mkdtemp(dir=cluster.user)))


def launch(cluster, project, evaluator, *options, agent=COUNT, ray=None, goal="Maximize the score", **more):  # fmt: skip
    files = {"solution.py": "VALUE = 1\n", "evaluate.py": evaluator}
    config = write(project.folder, {"config.yaml": json.dumps({"ray": ray or {}})}) / "config.yaml"
    arguments = project.command_line(agent, "--config", config, *options, files=files, goal=goal)
    return cluster.kapso(*arguments, **more)


def finish(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return json.loads(stdout), stderr


def refusal(process):
    _, stderr = process.communicate()
    assert process.returncode == 2, stderr
    assert "Traceback" not in stderr
    return " ".join(stderr.split())


def measured(project):
    """The purpose and the metrics of each evaluation on record."""
    with claim(project.out, resume=True, disposable=False) as journal:
        runs = [run for each in journal.history.evaluations_of.values() for run in each]
    assert [run.measurement.failure for run in runs] == [None] * len(runs)
    return [(run.purpose, run.measurement.metrics) for run in runs]


def living(cluster):
    return [node for node in cluster.nodes.values() if node.process.poll() is None]


def napping(cluster):
    return [node for node in living(cluster) if node.processes(NAP)]


def is_clear(cluster):
    return not any(node.folders() or node.processes(NAP) for node in living(cluster))


def test_inputs_go_once_code_is_confined_and_artifacts_come_back(cluster, project):
    data = write(project.folder / "data", {"deep/small.txt": "small"})
    (data / "big.bin").write_bytes(big := os.urandom(9 * 2**20))
    (data / "alias").symlink_to(data / "deep")
    meeting = write(cluster.folder / "meeting", {})  # where four evaluations wait for each other
    evaluator = f"""
        import hashlib, json, os, pathlib, time
        data = pathlib.Path("kapso_datasets")
        assert not os.path.exists({str(project.folder)!r})
        assert (data / "alias/small.txt").read_text() == "small"
        assert hashlib.sha256(os.environ["SERVICE_KEY"].encode()).hexdigest() == {hashlib.sha256(SECRET.encode()).hexdigest()!r}
        assert "OTHER_KEY" not in os.environ and "RAY_AUTH_TOKEN" not in os.environ
        print("the key is", os.environ["SERVICE_KEY"])
        import solution
        while solution.VALUE > 1 and len(os.listdir({str(meeting)!r})) < 4:
            open(f"{meeting}/{{solution.VALUE}}", "w").close()
            time.sleep(0.1)
        pathlib.Path("weights").mkdir()
        os.symlink(os.path.abspath("weights/w.bin"), "best.bin")
        pathlib.Path("weights/w.bin").write_bytes((data / "big.bin").read_bytes() + bytes([solution.VALUE]))
        print(json.dumps({{"score": solution.VALUE + BONUS, "gpu": int(os.environ["CUDA_VISIBLE_DEVICES"]), "copy": (data / "big.bin").stat().st_ctime_ns % 10**9}}))
    """
    evaluation = write(project.folder / "eval", {"evaluate.py": evaluator.replace("BONUS", "0")})
    holdout = write(project.folder / "holdout", {"evaluate.py": evaluator.replace("BONUS", "100")})
    folders = ["--data-dir", data, "--eval-dir", evaluation, "--holdout-dir", holdout]
    options = [*folders, "-i", 4, "--workers", 4, "--pass-env", "SERVICE_KEY"]
    options += ["--allow-write", meeting]
    keys = {"SERVICE_KEY": SECRET, "OTHER_KEY": "an0ther-5ecret-v4lue"}

    result, stderr = finish(launch(cluster, project, "", *options, ray={"gpus": 1}, **keys))

    runs = [metrics for _, metrics in measured(project)]
    assert (result["final_score"], result["holdout_score"]) == (5, 105), stderr
    assert (project.out / "best.bin").read_bytes() == big + bytes([5])
    assert {run["gpu"] for run in runs} == {0, 1, 4, 5}
    assert len({run["copy"] for run in runs}) == stderr.count("9.4 MB of data") == 2
    assert is_clear(cluster)
    files = [file for folder in (project.out, cluster.folder / "ray") for file in folder.rglob("*")]
    assert not [file for file in files if file.is_file() and SECRET.encode() in file.read_bytes()]
    assert SECRET not in stderr


@pytest.mark.parametrize("node", ["a", "near"])
def test_code_cannot_reach_what_is_hidden(cluster, project, node):
    if node == "near":  # the user's own machine, where the originals lie
        cluster.start("near", "--num-cpus=1", '--resources={"near": 1}', sees_user=True)
    evaluator = """
        import kapso_referee
        answer = int(open("kapso_evaluation/private/answer").read())
        print("score:", answer - 100 * len(kapso_referee.candidate("solution.py").reach()))
    """
    folder = project.folder
    solution = f"""
        import glob, os
        def reach():
            inputs = os.path.realpath("kapso_datasets/..")
            assert open(inputs + "/data/d").read() == "d" and inputs != {str(folder)!r}
            names = ["eval/private/answer", "holdout/private/answer", "holdout/cases"]
            paths = [(f"{{root}}/{{name}}", "r") for root in (inputs, {str(folder)!r}) for name in names]
            paths += [("kapso_datasets/d", "a"), ({str(cluster.folder / "ray/session_latest/logs/gcs_server.out")!r}, "r")]
            paths += [({str(cluster.folder / "escaped")!r}, "w")]
            return [path for path, mode in paths if not os.system(f"true 2>/dev/null {{'<' if mode == 'r' else '>>'}} {{path}}")]
    """
    write(folder / "eval", {"evaluate.py": evaluator, "private/answer": "7"})
    write(folder / "holdout", {"private/answer": "8", "cases": "unseen"})
    write(folder / "data", {"d": "d"})
    options = [part for name in ("eval", "holdout", "data") for part in (f"--{name}-dir", folder / name)]  # fmt: skip
    config = {"ray": {"resources": {node: 1}}}
    options += ["--config", write(folder, {"c.yaml": json.dumps(config)}) / "c.yaml", "-i", 1]
    agent = "echo '# again' >> solution.py"
    try:
        arguments = project.command_line(agent, *options, files={"solution.py": solution})
        result, _ = finish(cluster.kapso(*arguments))
    finally:
        if node == "near":
            cluster.nodes["near"].kill()

    assert (result["baseline_score"], result["holdout_score"]) == (7, 8)
    assert [each["score"] for each in result["experiments"]] == [7]


def test_timed_runs_have_a_node_alone_and_repeats_share_one(cluster, project):
    evaluator = """
        import json, os, time, solution
        start = time.monotonic()
        time.sleep(0.5)
        print(json.dumps({"seconds": 10 - solution.VALUE, "node": ord(os.environ["NODE_NAME"]), "began": start, "ended": time.monotonic()}))
    """
    options = ["-i", 4, "--workers", 4, "--metric", "seconds", "--minimize"]
    finish(launch(cluster, project, evaluator, *options, goal="Make it faster"))

    runs = measured(project)
    assert len({run["node"] for purpose, run in runs if purpose != "first"}) == 1
    assert len({run["node"] for _, run in runs}) == 2
    spans = sorted((run["node"], run["began"], run["ended"]) for _, run in runs)
    for (node, _, ended), (other, began, _) in pairwise(spans):
        assert node != other or ended < began


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_driver_leaves_nothing_on_the_nodes(cluster, project, number):
    evaluator = f"import os, solution\nif solution.VALUE > 1: os.system('setsid {NAP}')\nprint('score:', solution.VALUE)"
    process = launch(cluster, project, evaluator, "-i", 1)
    (node,) = wait_until(lambda: napping(cluster), 120)
    assert [folder.stat().st_mode & 0o777 for folder in node.folders()] == [0o700]

    process.send_signal(number)
    stdout, _ = process.communicate()

    if number == signal.SIGINT:
        assert json.loads(stdout)["stopped_reason"] == "interrupted"
        assert is_clear(cluster)
    wait_until(lambda: is_clear(cluster))


@pytest.mark.parametrize(
    ("evaluator", "options", "message"),
    [
        ("", {"ray": {"gpus": 3}}, "takes: 1 CPU, 3 GPU. The most on any node is 2 CPU, 2 GPU."),
        ("", {"address": "127.0.0.1:6378"}, "Cannot connect to Ray at 127.0.0.1:6378"),
        ("", {"RAY_AUTH_TOKEN": "0" * 64}, "did not get the right one"),
        ("def (", {}, "cannot run"),
    ],
    ids=["too_much", "unreachable", "wrong_token", "broken_evaluator"],
)
def test_what_cannot_work_is_refused(cluster, project, evaluator, options, message):
    assert message in refusal(launch(cluster, project, evaluator, **options))
    assert is_clear(cluster)


def test_a_node_with_another_version_is_named(cluster, project):
    metadata = {"kapso_engine-0.0.1.dist-info/METADATA": "Name: kapso-engine\nVersion: 0.0.1\n"}
    path = write(cluster.folder / "old-packages", metadata)
    node = cluster.start("old", "--num-cpus=1", PYTHONPATH=str(path))
    try:
        assert "has Kapso 0.0.1. Install Kapso" in refusal(launch(cluster, project, ""))
    finally:
        node.kill()


def test_nothing_is_lost_when_a_node_is_killed(cluster, project):
    """This test and the next come last, since they cost the cluster its nodes."""
    flag = cluster.folder / "killed"
    evaluator = f"""
        import os, solution
        if solution.VALUE == 3 and not os.path.exists({str(flag)!r}):
            os.system({NAP!r})
        open("model.txt", "w").write(str(solution.VALUE))
        print("score:", solution.VALUE)
    """
    process = launch(cluster, project, evaluator, "-i", 4)
    (node,) = wait_until(lambda: napping(cluster), 120)
    flag.touch()
    node.kill()

    result, stderr = finish(process)

    assert [(each["status"], each["score"]) for each in result["experiments"]] == [
        ("scored", score) for score in (2, 3, 4, 5)
    ]
    assert len(measured(project)) == result["evaluations"]
    assert (project.out / "model.txt").read_text() == "5"
    assert stderr.count("Lost Ray node") == 1
    assert "raylet" not in stderr
    assert is_clear(cluster)


def test_losing_the_whole_cluster_stops_the_campaign_and_fails_no_experiment(cluster, project):
    evaluator = f"import os, solution\nif solution.VALUE > 1: os.system('{NAP}')\nprint('score:', solution.VALUE)"
    process = launch(cluster, project, evaluator, "-i", 1)
    wait_until(lambda: napping(cluster), 120)
    cluster.nodes["head"].kill()

    _, stderr = process.communicate()

    assert process.returncode == 1, stderr
    assert "go on with --resume" in " ".join(stderr.split())
    assert "Traceback" not in stderr
    assert {metrics["score"] for _, metrics in measured(project)} == {1}


@pytest.mark.parametrize("place", ["here", "on the node"])
def test_a_change_in_the_data_stops_the_campaign(cluster, project, place):
    data = write(project.folder / "data", {"n": "10"})
    evaluator = (
        "import solution\nprint('score:', solution.VALUE + int(open('kapso_datasets/n').read()))"
    )
    agent = {
        "here": f"echo 90 > kapso_datasets/n; {COUNT}",
        "on the node": """echo "open('kapso_datasets/n', 'w').write('90')" >> solution.py""",
    }[place]
    options = ["--data-dir", data, "--no-sandbox", "-i", 1]
    stdout, stderr = launch(cluster, project, evaluator, *options, agent=agent).communicate()
    result = json.loads(stdout)
    assert (result["stopped_reason"], result["final_score"]) == ("data_changed", 11), stderr
    assert ("node's copy" in result["stop_detail"]) == (place == "on the node")


def test_a_score_in_the_middle_of_a_long_output_comes_back(cluster, project):
    evaluator = "import solution\nlog = 'saving\\n' * 300_000\nprint('score: 0', log, f'score: {solution.VALUE}', log, sep='\\n')"
    result, _ = finish(launch(cluster, project, evaluator, "-i", 1))
    assert (result["baseline_score"], result["final_score"]) == (1, 2)
