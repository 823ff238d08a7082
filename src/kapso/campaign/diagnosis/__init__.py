"""Finds out why a baseline has no score."""
