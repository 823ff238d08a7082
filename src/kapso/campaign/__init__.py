"""The loop, its budgets and its workers."""
