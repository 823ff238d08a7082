"""This child process fetches a model, and serves it with llama.cpp until it is killed."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import xllamacpp

from kapso.errors import InputError
from kapso.models.embedded.local_server import MARK
from kapso.models.embedded.weights import find_weights

TEMPERATURE = 0.8
ERRORS_ONLY = 1


def main() -> None:
    """Read the settings from standard input, start the server, and print its address."""
    model, context_tokens, key = json.load(sys.stdin)
    try:
        weights = find_weights(model, lambda status: _tell("status", status))
    except (InputError, OSError) as error:
        _tell("error", str(error))
        sys.exit(1)
    _tell("status", f"loading {model}")
    server = xllamacpp.Server(_parameters(weights, context_tokens, key))
    _tell("url", f"{server.listening_address}/v1")
    while True:
        signal.pause()


def _tell(kind: str, text: str) -> None:
    print(f"{MARK}{kind}", *text.split(), flush=True)


def _parameters(weights: Path, context_tokens: int, key: str) -> xllamacpp.CommonParams:
    parameters = xllamacpp.CommonParams()
    parameters.model.path = str(weights)
    parameters.hostnames, parameters.port, parameters.api_keys = ["127.0.0.1"], 0, [key]
    parameters.ui = parameters.endpoint_slots = parameters.warmup = False
    parameters.verbosity = ERRORS_ONLY
    parameters.n_ctx = context_tokens
    parameters.n_predict = context_tokens // 2
    parameters.sampling.temp = TEMPERATURE
    # Requests take turns: on a CPU that is faster, as each reuses the last one's prompt.
    parameters.n_parallel = 1
    parameters.cache_ram_mib = 0
    # A cancelled request is noticed only between batches.
    parameters.n_batch = parameters.n_ubatch = 256
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = _threads()
    # Much of a rewritten file is copied from the prompt. Guessing from there and checking several
    # tokens at once is faster, and samples from the same distribution.
    speculative = parameters.speculative
    speculative.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE]
    speculative.ngram_simple.size_n = speculative.ngram_simple.size_m = 3
    return parameters


def _threads() -> int:
    """Return the number of physical cores. On a small machine, hardware threads count too."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(usable, max(4, psutil.cpu_count(logical=False) or usable))


if __name__ == "__main__":
    main()
