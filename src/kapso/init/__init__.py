"""Getting started in an existing repository: a first evaluator, and the task file."""
