"""This package shows how a long operation is going: in the terminal, and in a status file."""
