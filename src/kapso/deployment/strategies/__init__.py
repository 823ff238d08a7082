"""This package has the built-in deployment strategies, one for each target."""
