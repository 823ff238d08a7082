"""This package researches an objective on the web, and checks every citation in what it finds.

Start with `researcher.research`. A `ResearchRun` searches with `engines`, reads pages through
`fetching`, picks their best `passages`, and has `writing` turn those into `findings`.
"""
