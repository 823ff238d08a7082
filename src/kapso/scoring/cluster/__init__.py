"""Evaluations on a Ray cluster.

engine       bench.py     a `Bench` that hands each order to the relay
relay        relay.py     a process beside the engine, and the only one here that loads Ray
             seats.py     reserves resources on a node
             remote.py    sends that node what it lacks, and fetches what a run wrote
each node    node.py      an actor with a `Machine` and a `LocalBench` of its own
"""

from kapso.scoring.cluster.ray_backend import open_ray_backend

__all__ = ["open_ray_backend"]
