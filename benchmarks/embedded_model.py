"""Times the embedded runtime: python benchmarks/embedded_model.py local:MODEL"""

import asyncio
import sys
import time

from kapso.config import load_config
from kapso.models.client import ModelClient
from kapso.runtime.process import ProcessRunner

PROMPT = '''Make this file faster, with the same results. Reply with the whole file.
```python
def count_primes(limit):
    """Return how many primes are below limit."""
    count = 0
    for n in range(2, limit):
        if len([d for d in range(2, n) if n % d == 0]) == 0:
            count += 1
    return count
```'''


class Stopwatch:
    def __init__(self):
        self.began = self.asked = time.monotonic()

    def approve(self):
        self.asked = time.monotonic()
        self.waiting("asking")

    def record(self, usage):
        rate = usage.output_tokens / (time.monotonic() - self.asked)
        self.waiting(f"read {usage.input_tokens}, wrote {usage.output_tokens}: {rate:.1f} tokens/s")

    def waiting(self, reason):
        print(f"{time.monotonic() - self.began:6.1f} s  {reason}", flush=True)


async def main(name):
    config, meter = load_config(), Stopwatch()
    async with (
        ProcessRunner(config.limits) as runner,
        ModelClient(name, config.models, runner) as model,
    ):
        replies = {await model.ask(PROMPT, meter=meter, seed=n, max_tokens=200) for n in range(4)}
    print(f"{len(replies)} different replies of 4")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
