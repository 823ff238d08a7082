"""Runs Kapso and its peers on the same work. See docs/reference/benchmarks.md."""
