"""The citation checker makes sure that a text cites only pages that were really read."""

import re
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import unquote

from kapso.markdown import parse_blocks
from kapso.research.web_page import WebPage

REMOVED = "[link removed]"
URL_PATTERN = (
    r"(?i:https?://|ftp://|\bwww\.)(?:[^\s<>\"'`()\[\]]|\([^\s<>\"'`()]{0,200}\))+"
    r"(?<![.,;:!?*])"
)
_REFERENCE = re.compile(
    r"(?P<code>`[^`\n]{1,500}`)"
    r"|(?P<gap> ?)(?:\\?\[(?P<marks>S\d{1,3}(?:[,;] ?S?\d{1,3}){0,20})\\?\]"
    r"|(?<!\w)(?<!\w\[\d\])\[(?P<number>[1-9]\d{0,2})\])(?:\([^\s()]{1,2000}\))?"
    r"|!?\[(?P<label>[^\[\]\n]{0,300})\]\((?=[^\s()]{0,300}[/:])"
    r"(?P<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: \"[^\"\n]{0,300}\")?\)"
    rf"|<?(?P<url>{URL_PATTERN})>?"
)
_IGNORED_URL_PARTS = re.compile(r"^(?:https?://)?(?:www\.)?|#.*|[?&]utm_\w+=[^&#]*")


def urls_in(text: str) -> list[str]:
    """Return every web address in `text`, in order."""
    return re.findall(URL_PATTERN, text)


def page_key(url: str) -> str:
    """Return a key that is the same for the usual variations in the spelling of one address."""
    host, slash, rest = _IGNORED_URL_PARTS.sub("", url).partition("/")
    return f"{host.lower()}{slash}{unquote(rest)}".rstrip("/")


class CitationChecker:
    """A checker of the texts about `pages`, which records the pages that they cite.

    `numbered` are the pages that the model was shown as S1, S2 and so on.
    """

    def __init__(self, pages: Iterable[WebPage], numbered: Sequence[WebPage] = ()) -> None:
        self._pages = {
            page_key(url): page for page in pages for url in (page.requested_url, page.url)
        }
        self._numbered = dict(enumerate(numbered, 1))
        self._bare_numbers_cite = True
        self.cited: list[WebPage] = []
        """In the order of their first mention."""

    def check(self, text: str, mark: Callable[[WebPage], str] = lambda page: "") -> str:
        """Return `text` with each citation replaced by what `mark` gives for its page.

        Addresses of pages that were not read are removed, and so are lines that cite only such
        pages.
        """
        if "[S" in text:  # Then a bare number is a page's own footnote, and no citation of ours.
            self._bare_numbers_cite = False
        return "\n\n".join(
            self._code(block.source) if block.kind == "code" else self._prose(block.source, mark)
            for block in parse_blocks(text)
        ).strip()

    def _prose(self, block: str, mark: Callable[[WebPage], str]) -> str:
        lines = (line for line in block.split("\n") if not self._cites_only_unknown_pages(line))
        return "\n".join(
            _REFERENCE.sub(lambda found: self._correct_reference(found, mark), it) for it in lines
        )

    def _cites_only_unknown_pages(self, line: str) -> bool:
        numbers = [n for found in _REFERENCE.finditer(line) for n in self._numbers(found)]
        return bool(self._numbered and numbers) and not self._numbered.keys() & numbers

    def _correct_reference(self, found: re.Match[str], mark: Callable[[WebPage], str]) -> str:
        if found["code"]:
            return self._code(found["code"])
        if found["marks"] or found["number"]:
            numbers = self._numbers(found)
            pages = [self._cite(self._numbered[n]) for n in numbers if n in self._numbered]
            marks = "".join(map(mark, dict.fromkeys(pages)))
            return marks and found["gap"] + marks
        page = self._pages.get(page_key(found["url"] or found["target"]))
        if found["url"]:
            return self._cite(page).url if page else REMOVED
        label = re.sub(URL_PATTERN, "link", found["label"])
        return f"[{label}]({self._cite(page).url})" if page else label

    def _code(self, code: str) -> str:
        """Remove addresses from `code`, except those of the pages or in the pages' code."""
        return re.sub(URL_PATTERN, lambda url: url[0] if self._is_known(url[0]) else REMOVED, code)

    def _is_known(self, url: str) -> bool:
        pages = set(self._pages.values())
        blocks = (block for page in pages if url in page.text for block in parse_blocks(page.text))
        in_code = (url in urls_in(block.source) for block in blocks if block.kind == "code")
        return any(url == page.url for page in pages) or any(in_code)

    def _cite(self, page: WebPage) -> WebPage:
        if page not in self.cited:
            self.cited.append(page)
        return page

    def _numbers(self, found: re.Match[str]) -> list[int]:
        """Return the page numbers that a reference such as `[S1, S3]` cites."""
        mark = found["marks"] or (self._bare_numbers_cite and found["number"]) or ""
        return [int(digits) for digits in re.findall(r"\d+", mark)]
