"""The journal records everything that happens in a campaign, so that it can be resumed and shown.

A campaign tries to improve the baseline (the starting code) through experiments. Each event is a
frozen record. Read the modules in this order:

- `records`: experiments, their evaluations and their results.
- `objective`: the metric to improve, its target and the constraints. `units` converts their units.
- `launch`: how a campaign was started, and how it ended.
- `store`: the SQLite file to which the records are appended.
- `history`: the same records in memory, indexed for reading.
- `status`: the small file from which another process shows progress.

The names of all fields are stored, so a field may be added, with a default, but not renamed.
"""
