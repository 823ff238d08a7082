"""This package serves the solution that lies beside it, on every target.

It is copied into each project as `kapso_serving`, and uses only the standard library of Python 3.8.
A server passes each request to the `Engine`, which keeps the solution loaded in a worker process.
"""
