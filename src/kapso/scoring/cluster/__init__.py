"""This package runs evaluations on a Ray cluster.

engine       ray_backend.py  an `EvaluationBackend` that hands each request to the driver
driver       driver.py       a process beside the engine, and the only one here that loads Ray
             scheduler.py    reserves resources on a node
             remote.py       sends that node what it lacks, and fetches what a run wrote
each node    node.py         an actor with an `ExecutionEnvironment` and a `LocalBackend`
"""
