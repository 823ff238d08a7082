"""The tuner is the agent that needs no model: it searches for better values of constants.

`discovery` finds the parameters, which are the constants that the user lets it change. A point
gives them values, and a trial is the evaluation of one point. `study` picks the next point,
`tuned_code` writes it into the files, and `tuner_agent` runs that loop for each experiment.
"""
