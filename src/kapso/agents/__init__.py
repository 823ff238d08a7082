"""Who changes the code."""
