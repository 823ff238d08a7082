"""Two baselines: greedy edits the latest best program, and sampling always edits the start."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

from benchmarks.compare.drivers.job import Job

PROMPT = """{goal}

```python
{program}
```

{output}
Improve this program. Reply with only the whole new file, in one code block."""


def run(job: Job) -> None:
    best = (*job.evaluate(job.program), job.program)
    lock = threading.Lock()

    def work(_: int) -> None:
        nonlocal best
        while True:
            _fitness, output, parent = best
            reply = job.ask(PROMPT.format(goal=job.goal, program=parent.strip(), output=output))
            block = re.search(r"```\w*\n(.*?)```", reply, re.DOTALL)
            program = block[1] if block else reply
            tried = (*job.evaluate(program), program)
            with lock:
                if job.settings["greedy"] and tried[0] >= best[0]:
                    best = tried

    with ThreadPoolExecutor(job.workers) as pool:
        list(pool.map(work, range(job.workers)))
