"""Well-known packages, by the name that code imports."""

_SAME_NAME = """
    anthropic catboost cvxpy datasets gymnasium httpx hypothesis jax joblib keras lightgbm
    matplotlib networkx nltk numba numpy openai ortools pandas polars psutil pyarrow pydantic
    pytest requests scipy seaborn spacy statsmodels sympy tensorflow torch torchvision tqdm
    transformers triton xgboost
"""

PACKAGES = {name: name for name in _SAME_NAME.split()} | {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
