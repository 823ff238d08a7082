"""From the arguments to a measured baseline."""
