"""The embedder turns text into vectors, with a small model that runs on the CPU."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kapso.errors import InputError
from kapso.runtime.extras import MODULES, require

Vector = NDArray[np.float32]

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_WINDOW = 256
_MOST_PASSAGES = 4
_MOST_CHARACTERS = 8 * _WINDOW * _MOST_PASSAGES


class Embedder:
    """An ONNX embedding model, from a folder or from Hugging Face. Any thread may use it."""

    def __init__(self, model: str) -> None:
        require("knowledge", "Search by meaning", *MODULES["knowledge"])
        from tokenizers import Tokenizer

        weights, vocabulary = _find(model, _WEIGHTS), _find(model, ["tokenizer.json"])
        try:
            tokenizer, self._session = Tokenizer.from_file(str(vocabulary)), _session(weights)
            tokenizer.padding = tokenizer.truncation = None
            self._tokenizer = tokenizer.compile()
            self.dimensions = len(self.embed("size"))
        except Exception as error:  # neither library has a narrower class
            raise InputError(f"Cannot load the model {model}: {error}. Name another.") from error

    def embed(self, text: str) -> Vector:
        """Return the vector of `text`, of length 1.

        A long text gets the mean of its passages, in which the earlier ones count for more.
        """
        sums = [self._states(passage).sum(axis=0) for passage in self._passages(text)]
        return unit(np.average(sums, axis=0, weights=1 / np.arange(1, len(sums) + 1)))

    def coverage(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return, for each text, how well its first passage covers `query`.

        That is the similarity of each token of `query` to its closest token there, averaged.
        """
        wanted, *found = (unit(self._states(self._passages(t)[0])) for t in (query, *texts))
        return [float((wanted[:, None] @ tokens.T).max(axis=-1).mean()) for tokens in found]

    def _passages(self, text: str) -> list[list[int]]:
        """Return the token ids of the first few passages of `text`, each fit for the model."""
        clean = text[:_MOST_CHARACTERS].replace("_", " ").encode(errors="replace").decode()
        start, *tokens, end = self._tokenizer.encode(clean).ids
        starts = range(0, len(tokens) or 1, _WINDOW - 2)[:_MOST_PASSAGES]
        return [[start, *tokens[at : at + _WINDOW - 2], end] for at in starts]

    def _states(self, ids: list[int]) -> Vector:
        """Return a vector for each token.

        Texts are not batched, since a quantised model's result would depend on the other texts.
        """
        row = np.array([ids], np.int64)
        rows = {"input_ids": row, "token_type_ids": 0 * row, "attention_mask": 0 * row + 1}
        inputs = {given.name: rows[given.name] for given in self._session.get_inputs()}
        return np.atleast_2d(self._session.run(None, inputs)[0][0])


embedder = lru_cache(2)(Embedder)
"""Return a model's `Embedder`, loaded once. Raises `InputError` if it or the extra is missing."""


def unit(vectors: NDArray[Any]) -> Vector:
    """Return a vector, or each row of a matrix, scaled to length 1."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-6)
    return np.asarray(vectors / lengths, np.float32)


def _find(model: str, names: Sequence[str]) -> Path:
    """Return the first of these files that the model has. A cached one costs no request."""
    folder = Path(os.path.expanduser(model))
    if folder.is_dir() or model.startswith((".", "/", "~")):
        if found := [folder / name for name in names if (folder / name).is_file()]:
            return found[0]
        raise InputError(f"The model folder {model} has no {' or '.join(names)}. Check the path.")
    import httpx2
    import huggingface_hub as hub

    with suppress(OSError, ValueError, httpx2.HTTPError):
        for name in names:
            if isinstance(cached := hub.try_to_load_from_cache(model, name), str):
                return Path(cached)
        listed = [file.rfilename for file in hub.model_info(model, timeout=5).siblings or ()]
        if offered := [name for name in names if name in listed]:
            return Path(hub.hf_hub_download(model, offered[0]))
    raise InputError(
        f"Cannot get {model} as ONNX from Hugging Face. Check its name and the network."
    )


def _session(weights: Path) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # by default it reports to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # inputs are short; callers run several side by side
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
