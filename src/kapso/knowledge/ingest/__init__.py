"""This package turns repositories, campaigns and research findings into wiki pages.

Start with `pipeline.learn_knowledge`. Each kind of source fills a set of `drafts`, which `merger`
then writes into the `wiki` folder.
"""
