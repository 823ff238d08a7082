"""Fusion ranks pages by their words, their embeddings and their similarity to the best pages."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from kapso.models.embeddings import Vector, unit
from kapso.runtime.text_index import rough_stems

Numbers = NDArray[Any]

_FEEDBACK_PAGES = 10
_FEEDBACK_SHARE, _FEEDBACK_SHARPNESS = 0.45, 10.0
_NEIGHBOUR_SHARE, _NEIGHBOUR_SHARPNESS = 0.25, 15.0
_LEAST_SIMILARITY = 0.3
"""A page with no neighbour this close mostly keeps its own score."""
_MOST_COMPARED = 200
_WORD_SLOTS, _CHARACTERS_COMPARED = 4096, 2000


def fuse(
    by_text: Mapping[str, float],
    vectors: Mapping[str, Vector],
    query: Vector,
    *,
    depth: int,
    word_count: int,
) -> list[tuple[str, float]]:
    """Return every candidate with a score from 0 to 1, the best first.

    `by_text` holds the best `depth` matches of the query's words, and `vectors` the embedding of
    every candidate. `word_count` is the number of words in the query.
    """
    if not vectors:
        return []
    ids = sorted(vectors)
    matrix = np.array([vectors[id_] for id_ in ids])
    # A page that is missing from a full list may have only just missed it.
    floor = 0.9 * min(by_text.values()) if len(by_text) >= depth else 0.0
    words = _normalize(np.array([by_text.get(id_, floor) for id_ in ids]))
    # A word or two, such as a function's name, say little to the encoder.
    scores = _mix(_normalize(matrix @ query), words, 0.5 + 0.3 / max(word_count, 1))
    # What all the candidates share tells none of them apart.
    return _ranked(ids, scores, unit(matrix - matrix.mean(axis=0)))


def fuse_words(by_text: Mapping[str, float], texts: Mapping[str, str]) -> list[tuple[str, float]]:
    """Rank as `fuse` does, without embeddings: pages are similar if they share rare words."""
    if not (ids := [id_ for id_ in by_text if id_ in texts]):
        return []
    scores = _normalize(np.array([by_text[id_] for id_ in ids]))
    return _ranked(ids, scores, _word_vectors([texts[id_] for id_ in ids]))


def _ranked(ids: list[str], scores: Numbers, matrix: Numbers) -> list[tuple[str, float]]:
    """Adjust `scores` by the similarities between the rows of `matrix`, and sort the pages."""
    scores = _mix(scores, _similarity_to_best(scores, matrix), _FEEDBACK_SHARE)
    scores = _mix(scores, _neighbour_scores(scores, matrix), _NEIGHBOUR_SHARE)
    return [(ids[at], float(scores[at])) for at in _best_first(scores)]


def _word_vectors(texts: Sequence[str]) -> Numbers:
    """Return a TF-IDF vector of hashed stems for each text."""
    counts = np.zeros((len(texts), _WORD_SLOTS), np.float32)
    for row, text in zip(counts, texts, strict=True):
        stems = Counter(rough_stems(text[:_CHARACTERS_COMPARED]))
        row[[crc32(stem.encode()) % _WORD_SLOTS for stem in stems]] = list(stems.values())
    counts = counts[:, counts.any(axis=0)]
    return unit(np.log1p(counts) * np.log((len(texts) + 1) / (counts > 0).sum(axis=0)))


def _similarity_to_best(scores: Numbers, matrix: Numbers) -> Numbers:
    """Score each page by its similarity to the best ones (pseudo-relevance feedback).

    The best pages say what the query is about in more words than it does.
    """
    best = _best_first(scores)[:_FEEDBACK_PAGES]
    similarity = matrix @ (np.exp(_FEEDBACK_SHARPNESS * scores[best]) @ matrix[best])
    return _normalize(similarity) if np.ptp(similarity) else scores


def _neighbour_scores(scores: Numbers, matrix: Numbers) -> Numbers:
    """Average the scores of each page's neighbours, since similar pages answer the same queries."""
    best = _best_first(scores)[:_MOST_COMPARED]
    # Row by row: one large product would wake BLAS's threads, which then spin for 30 ms.
    similarity = (matrix[:, None] @ matrix[best].T)[:, 0]
    similarity[best, np.arange(len(best))] = _LEAST_SIMILARITY
    weights = np.exp(_NEIGHBOUR_SHARPNESS * similarity)
    return np.asarray(weights @ scores[best] / weights.sum(axis=1)).clip(0, 1)


def _best_first(scores: Numbers) -> Numbers:
    return np.argsort(-scores, kind="stable")


def _mix(scores: Numbers, others: Numbers, share: float) -> Numbers:
    return np.asarray(scores + share * (others - scores))


def _normalize(values: Numbers) -> Numbers:
    """Scale `values` to run from 0 to 1. Values that are all the same become 1 if positive."""
    if span := np.ptp(values):
        return np.asarray((values - values.min()) / span)
    return (values > 0).astype(float)
