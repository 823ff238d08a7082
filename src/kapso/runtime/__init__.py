"""Processes, the sandbox, the model client and the registry."""
