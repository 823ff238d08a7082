"""The workspace holds a campaign's code in git, and provides the places where that code runs.

- `snapshot` copies the user's files into the campaign's own `repository`.
- `session` is a worktree, in which an agent edits or an evaluator runs. `edit_rules` and `seeds`
  say which changes count, and `artifacts` keeps what evaluations write.
- `environment` lends worktrees together with the right Python (`python`, `virtualenvs`), and
  notices when the data has changed (`inputs`).
"""
