import json
import runpy
import sys
from dataclasses import asdict
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from openevolve import run_evolution
from openevolve.config import Config
from openevolve.evaluation_result import EvaluationResult

from benchmarks.compare.drivers.job import Job


def run(job: Job) -> None:
    job.path("job.json").write_text(json.dumps(asdict(job)))
    job.path("program.py").write_text(job.program)
    function = "in_process" if job.settings.get("in_process") else "in_new_process"
    job.path("evaluator.py").write_text(f"from {__name__} import {function} as evaluate\n")
    sys.path.append(str(job.path("evaluation")))
    run_evolution("program.py", "evaluator.py", _config(job), 10**6, "output", cleanup=False)


def _config(job: Job) -> Config:
    # A small model cannot follow the edit format, or read five more programs in its context.
    examples = {"num_top_programs": 1, "num_diverse_programs": 0} if job.small_model else {}
    model = {"api_base": job.url, "api_key": "none", "models": [{"name": "proposer"}]}
    return Config.from_dict(
        {
            "random_seed": job.seed + 1,
            "log_level": "WARNING",
            "diff_based_evolution": not job.small_model,
            "llm": {**model, "timeout": 3600},
            "prompt": {"system_message": job.goal, **examples},
            "database": job.settings.get("database", {}),
            "evaluator": {"parallel_evaluations": job.workers, "cascade_evaluation": False},
        }
    )


@cache
def _job() -> Job:
    return Job(**json.loads(Path("job.json").read_text()))


def in_new_process(program_path: str) -> EvaluationResult:
    fitness, output = _job().evaluate(Path(program_path).read_text())
    return EvaluationResult({"combined_score": fitness}, {"output": output})


def in_process(program_path: str) -> dict[str, float]:
    from evaluate import measure

    return {"combined_score": measure(lambda: SimpleNamespace(**runpy.run_path(program_path)))}
