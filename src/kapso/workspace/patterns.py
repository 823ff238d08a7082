"""Files that never go into a campaign's git history."""

from pathspec import GitIgnoreSpec

LITTER = GitIgnoreSpec.from_lines(
    [
        ".git",
        "__pycache__/",
        "*.py[co]",
        "*.egg-info/",
        ".*_cache/",
        ".hypothesis/",
        ".ipynb_checkpoints/",
        ".tox/",
        ".venv/",
        "node_modules/",
        ".DS_Store",
    ]
)

SECRETS = GitIgnoreSpec.from_lines(
    [
        ".env",
        ".env.*",
        "*.env",
        "!.env.example",
        "!.env.sample",
        "!.env.template",
        ".envrc",
        ".aws/",
        ".ssh/",
        ".netrc",
        ".npmrc",
        ".pypirc",
        ".git-credentials",
        "id_rsa",
        "id_ecdsa",
        "id_ed25519",
        "kaggle.json",
        "credentials.json",
        "service[-_]account*.json",
        "secrets.json",
        "secrets.toml",
        "secrets.yaml",
        "secrets.yml",
    ]
)

# Projects commit files like these as test fixtures, so only untracked ones count as secrets.
KEY_FILES = GitIgnoreSpec.from_lines(["*.pem", "*.key", "*.p12", "*.pfx"])
