"""The Kapso API, name by name, and its examples as they are printed, against a scripted model."""

import inspect
import json
import os
from pathlib import Path

import pytest

import kapso as package
from kapso.config import load_config, read_config
from kapso.kapso import DeployStrategy, Kapso
from tests.support.projects import committed, git, value, write
from tests.support.web import GOOD, Site, article

REQUIRED = inspect.Parameter.empty
SIGNATURES = {
    "__init__": {"config_path": None, "kg_index": None, "bank": None},
    "evolve": {
        "goal": None, "context": None, "output_path": None, "initial_repo": None,
        "max_iterations": None, "time_budget_minutes": None, "cost_budget": None,
        "finalization_reserve_minutes": None, "resume": False, "iteration_evaluator": None,
        "iteration_evaluator_failure_policy": "record", "mode": None, "coding_agent": None,
        "eval_dir": None, "data_dir": None, "additional_context": "", "serving_scope": None,
        "on_status": None,
        "*eval_command": None, "*metric": None, "*direction": None, "*target": None,
        "*holdout_dir": None, "*model": None, "*workers": None, "*max_evaluations": None,
        "*editable": None, "*pass_env": None, "*seed": None,
    },
    "inbox": {"campaign": REQUIRED},
    "inbox_ideas": {"campaign": REQUIRED},
    "reply": {"campaign": REQUIRED, "request_id": REQUIRED, "note": ""},
    "research": {"objective": REQUIRED, "*mode": ("idea", "implementation"), "*depth": "deep"},
    "learn": {
        "source": REQUIRED, "*trajectory_id": None, "*learner_version": None, "*exam": True,
        "*push": None, "*on_status": None,
    },
    "learn_knowledge": {
        "*wiki_dir": "data/wikis", "*skip_merge": False, "*kg_index": None, "*github_org": None,
        "*is_private": None, "*on_status": None,
    },
    "deploy": {
        "solution": REQUIRED, "strategy": DeployStrategy.AUTO, "env_vars": None,
        "coding_agent": None, "model": None,
    },
    "index_kg": {
        "wiki_dir": None, "data_path": None, "save_to": None, "search_type": None, "force": False,
    },
    "status": {"path": REQUIRED},
    "close": {},
}  # fmt: skip
ATTRIBUTES = {
    "SolutionResult": "goal code_path experiment_logs final_feedback metadata requests final_score succeeded explain",
    "FeedbackResult": "stop evaluation_valid feedback score",
    "Request": "id key hit tried fix next_steps",
    "ResearchFindings": "query ideas implementations report to_string to_dict",
    "LessonResult": "trajectory_id bank_head_after cards_created cards_updated exam_report_path lesson_report_path admitted explain",
    "PipelineResult": "sources_processed total_pages_extracted extracted_pages merge_result errors created edited success",
    "MemoryStatus": "knowledge_index knowledge_enabled bank_head store_trajectories explain",
    "OperationStatusView": "explain",
    "Source": "Repo Solution Idea Implementation ResearchReport",
    "DeployStrategy": "AUTO LOCAL DOCKER MODAL BENTOML LANGGRAPH",
    "Software": "run run_batch start stop is_healthy logs get_endpoint get_deployment_info __enter__",
    "KnowledgeHit": "id score page_type overview",
    "IterationEvaluationContext": "iteration goal workspace_dir git_ref parent_ref node",
    "IterationEvaluationResult": "metrics primary_metric metadata",
    "OrchestratorAgent": "solve get_cumulative_cost",
    "ProblemHandler": "stop_condition",
}
REGISTERED = {
    "SearchStrategyFactory": "generic linear benchmark_tree_search",
    "KnowledgeSearchFactory": "kg_graph_search kg_llm_navigation",
    "CodingAgentFactory": "aider gemini claude_code openhands codex builtin tuner command",
    "DeploymentFactory": "local docker modal bentoml langgraph",
}


@pytest.mark.parametrize(("method", "expected"), SIGNATURES.items())
def test_arguments_have_their_order_and_defaults(method, expected):
    parameters = inspect.signature(getattr(Kapso, method)).parameters.values()
    found = {
        "*" * (each.kind is each.KEYWORD_ONLY) + each.name: each.default
        for each in parameters
        if each.name != "self" and each.kind is not each.VAR_POSITIONAL
    }
    assert {name: found[name] for name in expected} == expected
    assert [name for name in found if name[0] != "*"] == [n for n in expected if n[0] != "*"]


@pytest.mark.parametrize(("name", "expected"), ATTRIBUTES.items())
def test_results_have_their_attributes(name, expected):
    kind = getattr(package, name)
    declared = {field for base in kind.__mro__ for field in inspect.get_annotations(base)}
    assert set(expected.split()) <= {*dir(kind), *declared}


@pytest.mark.parametrize(("factory", "names"), REGISTERED.items())
def test_factories_hold_their_types(factory, names):
    assert all(callable(getattr(package, factory).lookup(name)) for name in names.split())


@pytest.mark.parametrize("name", package.__all__)
def test_every_public_name_loads(name):
    assert getattr(package, name) is not None


def test_the_modes_yaml_is_a_valid_config(tmp_path):
    printed = """
        modes:
          GENERIC:
            search_strategy:
              type: "generic"
              params: { ... }
            coding_agent:
              type: "aider"
              model: "gpt-4o-mini"
            context_manager:
              type: "kg_enriched"
            knowledge_search:
              type: "kg_graph_search"
              enabled: true
    """
    mode = load_config(read_config(write(tmp_path, {"c.yaml": printed}) / "c.yaml")).mode("GENERIC")
    assert (mode.coding_agent.type, mode.knowledge_search.type) == ("aider", "kg_graph_search")
    assert package.SearchStrategyFactory.create("generic", **mode.search_strategy.params)


EVALUATOR = '''
"""Expects train(inputs, answers) and predict(inputs) in main.py."""
from sklearn.datasets import load_iris
from kapso_referee import candidate

x, y = load_iris(return_X_y=True)
solution = candidate("main.py")
solution.train(x[::2], y[::2])
print("accuracy:", sum(int(a) == b for a, b in zip(solution.predict(x[1::2]), y[1::2])) / 75)
'''
FOREST = """
import pickle
import numpy as np
from sklearn.ensemble import RandomForestClassifier

def train(inputs, answers):
    with open("forest.pkl", "wb") as file:
        pickle.dump(RandomForestClassifier(20, random_state=0).fit(inputs, answers), file)

def predict(inputs):
    rows = np.loadtxt(inputs["data_path"], delimiter=",") if isinstance(inputs, dict) else inputs
    with open("forest.pkl", "rb") as file:
        return pickle.load(file).predict(rows)
"""


def on_github(name, files):
    """git itself sends this one address to a folder."""
    folder = committed(Path("github", name).absolute(), files)
    git(".", "config", "--global", f"url.{folder.as_uri()}.insteadOf", f"https://github.com/{name}")


def test_the_examples_of_the_api_page(serve, monkeypatch):
    from kapso import DeployStrategy, Kapso, Source

    def model(request):
        if "Write the evaluator" in request.text:
            return f"kapso_evaluation/evaluate.py\n```python\n{EVALUATOR}\n```"
        return (
            f"main.py\n```python\n{FOREST}\n```" if "# Rules" in request.text else '{"pages": []}'
        )

    serve(model)
    qlora = article("QLoRA", "QLoRA fine-tuning keeps the frozen weights in four bits, which cuts their memory to a quarter. Paged optimizers are among its other memory optimizations.", "<pre>config = BitsAndBytesConfig(load_in_4bit=True)  # QLoRA memory</pre>")  # fmt: skip
    on_github("huggingface/trl", {
        "README.md": "# TRL\n\nA library that fine-tunes language models with reinforcement learning.\n",
        "trl/__init__.py": 'class SFTTrainer:\n    """Supervised fine-tuning of a language model."""\n',
    })  # fmt: skip
    write(".", {"test.csv": "5.1,3.5,1.4,0.2\n6.7,3.0,5.2,2.3\n"})

    kapso = Kapso()

    solution = kapso.evolve(
        goal="Build a random forest classifier for Iris with accuracy > 0.9",
        max_iterations=10,
        output_path="./iris_solution",
    )
    assert solution.succeeded
    assert "accuracy" in solution.explain()
    assert "done" in Kapso.status("./iris_solution").explain()
    assert Kapso.inbox("./iris_solution") == []
    assert "main.py" in Kapso.inbox_ideas("./iris_solution")[1]

    with Site(GOOD | {"/qlora": qlora}, ["/qlora", *GOOD]) as site:
        monkeypatch.setenv("SEARXNG_URL", site.url)
        findings = kapso.research(
            "QLoRA fine-tuning memory optimizations",
            mode=["idea", "implementation"],
            depth="deep",
        )
    assert findings.ideas[0].source == f"{site.url}/qlora"
    assert json.dumps(findings.to_dict())

    lesson = kapso.learn(solution)
    assert lesson.admitted
    assert lesson.trajectory_id in lesson.explain()

    learned = kapso.learn_knowledge(
        Source.Repo("https://github.com/huggingface/trl"),
        findings,
        wiki_dir="data/wikis",
    )
    assert (learned.success, learned.errors) == (True, [])

    deployed = kapso.deploy(solution, strategy=DeployStrategy.LOCAL)
    result = deployed.run({"data_path": "./test.csv"})
    deployed.stop()
    assert result == {"status": "success", "output": [0, 2]}

    index_path = kapso.index_kg(
        wiki_dir="data/wikis",
        save_to="data/indexes/finetuning.index",
    )
    kapso = Kapso(kg_index=index_path)
    assert "SFTTrainer" in str(kapso.search_knowledge("supervised fine-tuning", top_k=3))

    status = kapso.memory
    assert os.path.samefile(status.knowledge_index, index_path)
    assert (status.bank_head, status.store_trajectories) == (lesson.bank_head_after, 1)
    assert "finetuning.index" in status.explain()

    kapso.close()
    kapso.close()


def test_the_examples_of_the_evolve_page(serve):
    serve(['model.py\n```python\nLATENCY = 5\n\ndef predict(inputs):\n    return open(inputs["data_path"]).read()\n```'])  # fmt: skip
    on_github("org/starter", {"model.py": "LATENCY = 50\n"})
    write(".", {
        "my_evaluation/evaluate.py": "import model\nprint('latency_ms:', model.LATENCY * int(open('kapso_datasets/load.txt').read()))",
        "my_data/load.txt": "1",
        "test.csv": "a,b",
    })  # fmt: skip

    kapso = Kapso()
    solution = kapso.evolve(
        goal="Optimize model inference speed to < 10ms",
        eval_dir="./my_evaluation/",
        data_dir="./my_data/",
        initial_repo="https://github.com/org/starter",
    )
    with kapso.deploy(solution, strategy=DeployStrategy.LOCAL) as deployed_program:
        result = deployed_program.run({"data_path": "./test.csv"})

    assert (solution.succeeded, solution.final_score, result["output"]) == (True, 5, "a,b")
    for part in ("kapso_evaluation/evaluate.py", "kapso_datasets", ".kapso/repo_memory.json"):
        assert Path(solution.code_path, part).exists()
    assert "kapso/exp-001" in git(solution.code_path, "branch")


@pytest.mark.parametrize("mode", ["GENERIC", "MINIMAL", "TREE_SEARCH", "SCORED"])
def test_every_mode_delivers(scenario, mode):
    assert scenario.evolve([value(5)], goal="Get the score above 4", mode=mode).succeeded
