from kapso.knowledge.ingest.prose import sections

MARKDOWN = """\
---
title: Hidden
---
Guide
=====

1. Install it:
    ```sh
    # not a heading

    pip install tourist
    ```

<!--
## Commented out

```
-->
<details><summary>More</summary>

```{warning} Slow
on large maps.
```

***

    # indented code
"""
RST = """\
Guide
~~~~~

Call it so::

    two_opt(cities)

.. toctree::

   hidden

Speed
^^^^^

.. tip:: Use ``lists``.

>>> 1 + 1
"""


def outline(text, **options):
    return [
        (each.title, each.level, each.first, each.last, [(b.kind, b.text) for b in each.blocks])
        for each in sections(text, **options)[1:]
    ]


def test_markdown_keeps_nested_code_whole_and_drops_what_no_reader_sees():
    code = "# not a heading\n\npip install tourist"
    warning = "Warning: Slow on large maps."
    assert outline(MARKDOWN) == [
        ("Guide", 1, 4, 12, [("prose", "1. Install it:"), ("code", code)]),
        ("More", 4, 19, 27, [("prose", warning), ("code", "# indented code")]),
    ]


def test_restructured_text_has_headings_literal_blocks_and_directives():
    assert outline(RST, is_rst=True) == [
        ("Guide", 1, 1, 7, [("prose", "Call it so:"), ("code", "two_opt(cities)")]),
        ("Speed", 2, 12, 17, [("prose", "Tip: Use `lists`."), ("code", ">>> 1 + 1")]),
    ]
