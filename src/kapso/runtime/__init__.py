"""This package runs and confines processes, and holds the plumbing that higher layers share."""
