"""This package holds the search strategies, which decide what to try next."""
