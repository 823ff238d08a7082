from hypothesis import given, settings
from hypothesis import strategies as st

from kapso import Source
from kapso.markdown import parse_blocks
from kapso.research.citations import CitationChecker, urls_in
from kapso.research.passages import CODE_CHARACTERS, promising_links, rank, select, split
from kapso.research.web_page import WebPage

READ = "https://read.test/a_(b)"
PAGE = WebPage(READ, "Title", "```\npip install -i https://index.test/simple x\n```", requested_url="http://short.test/1")  # fmt: skip
PIECES = ["```", "~~~", "\n", "\n\n", "## ", " ", "`", "[", "]", "(", ")", "<", ">", "!", "[S1]", "[S7]", "word", "\\", ".",
          READ, "https://", "other.test/x", "https://other.test/x", "www.other.test", "\u2028", "\r"]  # fmt: skip
markdown = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
seeded = settings(derandomize=True, max_examples=400, deadline=None)


def check(text):
    return CitationChecker([PAGE], [PAGE]).check(text, lambda page: "[1]")


@seeded
@given(markdown)
def test_no_other_address_survives(text):
    assert all(url.startswith(READ) for url in urls_in(check(text)))


@seeded
@given(markdown)
def test_blocks_lose_no_words_and_are_stable(text):
    parts = [block.source for block in parse_blocks(text)]
    assert "".join(parts).count("word") == text.count("word")
    assert [block.source for block in parse_blocks("\n\n".join(parts))] == parts


@seeded
@given(markdown)
def test_nothing_leaves_a_quote(text):
    lines = Source.Idea(text, text, text, text).to_string().splitlines()
    assert all(line.startswith(">") for line in lines[1:])


def test_addresses_are_repaired():
    text = "See http://www.READ.test/a_(b)/?utm_source=x#top, <http://short.test/1> and [it](http://short.test/1)."
    assert check(text) == f"See {READ}, {READ} and [it]({READ})."


def test_a_pages_own_footnote_is_not_taken_for_a_citation():
    assert check("Copied [1].\nAlso [40].\nOurs [S1].") == "Copied.\nAlso.\nOurs [1]."


def test_code_keeps_its_indices_and_the_pages_own_addresses():
    text = "Take x[2][3], `y [7]` and [0, 1] [S1].\n\n```\nz = [9]\npip install -i https://index.test/simple x\n```"
    assert check(text) == text.replace("[S1]", "[1]")


def test_long_code_is_cut_into_whole_fenced_lines():
    lines = [f"    step({n})" for n in range(1000)]
    parts = [each.text for each in split(WebPage(READ, "", "\n".join(["```py", *lines, "```"])))]
    assert all(part.startswith("```py\n") and len(part) < CODE_CHARACTERS + 20 for part in parts)
    assert [line for part in parts for line in part.split("\n")[1:-1]] == lines


def test_a_fact_deep_in_a_long_page_is_picked():
    filler = [f"Paragraph {n} is about the weather. " * 20 for n in range(300)]
    page = WebPage(READ, "", "\n\n".join([*filler, "# Cache", "Tiling cuts cache misses.", "# End", *filler]))  # fmt: skip
    chosen = select(rank(split(page), "how to cut the cache misses"), 1000)
    assert [each.text for each in chosen[page]] == ["Tiling cuts cache misses."]


def test_one_word_in_common_is_no_reason_to_follow_a_link():
    page = WebPage(
        READ, "", "", {"/install": "Install Rust", "/arc": "Sharing between Rust's threads"}
    )
    requests = promising_links([page], "share a counter between threads in Rust")
    assert [request.url for request in requests] == ["https://read.test/arc"]
