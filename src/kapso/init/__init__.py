"""This package does the work of `kapso init`: it writes a first evaluator and a task file."""
