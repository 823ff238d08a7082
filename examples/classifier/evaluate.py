"""Scores model.py on scikit-learn's digits, with noise added: 500 to learn from, 1,297 to read."""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from kapso_referee import candidate

TRAINING_IMAGES = 500


def load_digits():
    # Importing scikit-learn takes longer than the whole evaluation, so only its file is read.
    package = Path(find_spec("sklearn").origin).parent
    table = np.loadtxt(package / "datasets/data/digits.csv.gz", delimiter=",")
    random = np.random.RandomState(0)
    random.shuffle(table)
    images = table[:, :-1] / 16
    return np.clip(images + random.normal(0, 0.2, images.shape), 0, 1), table[:, -1].astype(int)


def main():
    images, labels = load_digits()
    train, test = slice(TRAINING_IMAGES), slice(TRAINING_IMAGES, None)
    answers = np.asarray(candidate("model.py").classify(images[train], labels[train], images[test]))
    if answers.shape != labels[test].shape or not np.isin(answers, range(10)).all():
        sys.exit("classify must return one digit from 0 to 9 for each image")
    print(f"accuracy: {np.mean(answers == labels[test]):.6f}")


if __name__ == "__main__":
    main()
