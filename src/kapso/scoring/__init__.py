"""What the code scores, and whether to believe it."""
