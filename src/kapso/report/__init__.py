"""This package shows a campaign as an HTML page, saved or live, and a result in a notebook."""
