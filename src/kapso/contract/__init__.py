"""This package turns a goal and its flags into the objective of a campaign, or refuses to guess.

Start at `goal_reader`. It tries the `grammar` (with `phrases`), then `model_reading`, then the
`flags` alone. Each of them gives the same `terms`, whose numbers `bounds` works out.
"""
