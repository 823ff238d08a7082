"""This package holds the wiki: its pages, their index and search, and the code that writes them.

`pages` and `corpus` read a wiki, `indexing` writes it to one of the `stores`, and `knowledge_base`
searches it. `ingest` makes new pages from repositories, campaigns and research.
"""
