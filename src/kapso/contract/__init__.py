"""Turns a goal and its flags into the contract of a campaign, or refuses to guess it."""
