"""Reads handwritten digits from 8x8 images."""

from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC


def classify(train_images, train_labels, images):
    """The digit in each of `images`. An image is a row of 64 pixels, from 0 to 1."""
    model = make_pipeline(
        PCA(
            n_components=20,  # kapso: 4..64
            whiten=False,  # kapso: False | True
            random_state=0,
        ),
        SVC(
            C=1.0,  # kapso: 0.1..100 log
            gamma=0.05,  # kapso: 0.005..1 log
        ),
    )
    return model.fit(train_images, train_labels).predict(images)
