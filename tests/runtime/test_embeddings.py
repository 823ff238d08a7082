import numpy as np
import pytest

from kapso.config import load_config
from kapso.errors import InputError
from kapso.models.embeddings import Embedder, embedder
from tests.support.projects import write

MODELS = load_config({}).knowledge


def test_texts_that_mean_the_same_are_close():
    embed = embedder(MODELS.embedding_model).embed
    car, automobile, soup = map(embed, ["a fast car", "a quick automobile", "leek soup"])

    assert car @ automobile > 0.6 > 0.3 > car @ soup
    for vector in (car, embed(""), embed("\0\udc80 [SEP]"), embed("word " * 10**6)):
        assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)


def test_text_past_the_first_passage_counts():
    embed = embedder(MODELS.embedding_model).embed
    start = "The engine of a car burns petrol. " * 40

    assert (
        embed(start + "Leek soup is tasty. " * 40) @ embed("soup")
        > embed(start) @ embed("soup") + 0.1
    )


def test_coverage_is_highest_for_the_text_that_meets_every_word():
    texts = ["The automobile is crimson.", "The automobile is old.", "Leek soup.", ""]
    both, one, neither, empty = embedder(MODELS.embedding_model).coverage("red car", texts)

    assert 1 > both > one > max(neither, empty)


def test_a_missing_or_broken_model_is_one_error(tmp_path):
    with pytest.raises(InputError, match="has no"):
        Embedder(str(tmp_path))
    with pytest.raises(InputError, match="Cannot load"):
        Embedder(str(write(tmp_path, {"model.onnx": "x", "tokenizer.json": "{}"})))
    with pytest.raises(InputError, match="Cannot get"):
        Embedder("not a name!")
