from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gepa.optimize_anything import EngineConfig, GEPAConfig, ReflectionConfig, optimize_anything
from gepa.strategies.proposal_sampling import IndependentSampling

from benchmarks.compare.drivers.job import Job


class Model:
    """GEPA makes its calls at once only when the model has `batch_complete`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pool = ThreadPoolExecutor(job.workers)

    def __call__(self, prompt: Any) -> str:
        return self._job.ask(prompt)

    def batch_complete(self, prompts: list[Any]) -> list[str]:
        return list(self._pool.map(self, prompts))


def run(job: Job) -> None:
    def evaluate(candidate: str) -> tuple[float, dict[str, str]]:
        fitness, output = job.evaluate(candidate)
        return fitness, {"output": output}

    engine = EngineConfig(
        seed=job.seed,
        max_metric_calls=10**9,
        max_workers=job.workers,
        cache_evaluation=True,
        sampling_strategy=IndependentSampling(job.workers),
    )
    config = GEPAConfig(engine=engine, reflection=ReflectionConfig(reflection_lm=Model(job)))
    optimize_anything(job.program, evaluator=evaluate, objective=job.goal, config=config)
