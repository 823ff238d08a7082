"""Git, worktrees, data and Python environments."""
