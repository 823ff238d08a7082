"""The names of Kapso's own folders inside a campaign."""

EVALUATION_DIR = "kapso_evaluation"
PRIVATE_DIR = f"{EVALUATION_DIR}/private"
DATA_DIR = "kapso_datasets"
STATE_DIR = ".kapso"
