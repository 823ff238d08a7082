"""Holds a text to the pages that were really read."""

import re
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import unquote

from kapso.research.markup import URL_PATTERN, blocks, is_code, urls_in
from kapso.research.web_page import WebPage

REMOVED = "[link removed]"
_REFERENCE = re.compile(
    r"(?P<code>`[^`\n]{1,500}`)"
    r"|(?P<gap> ?)(?:\\?\[(?P<marks>S\d{1,3}(?:[,;] ?S?\d{1,3}){0,20})\\?\]"
    r"|(?<!\w)(?<!\w\[\d\])\[(?P<number>[1-9]\d{0,2})\])(?:\([^\s()]{1,2000}\))?"
    r"|!?\[(?P<label>[^\[\]\n]{0,300})\]\((?=[^\s()]{0,300}[/:])"
    r"(?P<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: \"[^\"\n]{0,300}\")?\)"
    rf"|<?(?P<url>{URL_PATTERN})>?"
)
_INCIDENTAL = re.compile(r"^(?:https?://)?(?:www\.)?|#.*|[?&]utm_\w+=[^&#]*")


def page_key(url: str) -> str:
    """The same for the usual variations in the spelling of one address."""
    host, slash, rest = _INCIDENTAL.sub("", url).partition("/")
    return f"{host.lower()}{slash}{unquote(rest)}".rstrip("/")


class CitationChecker:
    """`numbered` are the pages that the writer was shown as S1, S2 and so on."""

    def __init__(self, pages: Iterable[WebPage], numbered: Sequence[WebPage] = ()) -> None:
        self._pages = {page_key(url): page for page in pages for url in (page.asked_as, page.url)}
        self._numbered = dict(enumerate(numbered, 1))
        self._bare_numbers_cite = True
        self.cited: list[WebPage] = []
        """In the order of their first mention."""

    def check(self, text: str, mark: Callable[[WebPage], str] = lambda page: "") -> str:
        """`text` with `mark` for each citation, and with no address of a page that was not read."""
        if "[S" in text:  # Then a bare number is a page's own footnote, and no citation of ours.
            self._bare_numbers_cite = False
        return "\n\n".join(
            self._code(block) if is_code(block) else self._prose(block, mark)
            for block in blocks(text)
        ).strip()

    def _prose(self, block: str, mark: Callable[[WebPage], str]) -> str:
        lines = (line for line in block.split("\n") if not self._rests_on_nothing(line))
        return "\n".join(_REFERENCE.sub(lambda found: self._mend(found, mark), it) for it in lines)

    def _rests_on_nothing(self, line: str) -> bool:
        numbers = [n for found in _REFERENCE.finditer(line) for n in self._numbers(found)]
        return bool(self._numbered and numbers) and not self._numbered.keys() & numbers

    def _mend(self, found: re.Match[str], mark: Callable[[WebPage], str]) -> str:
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
        """Code may need an address that is no citation, but only one that a page's code has."""
        return re.sub(URL_PATTERN, lambda url: url[0] if self._is_known(url[0]) else REMOVED, code)

    def _is_known(self, url: str) -> bool:
        pages = set(self._pages.values())
        code = (b for page in pages if url in page.text for b in blocks(page.text) if is_code(b))
        return any(url == page.url for page in pages) or any(url in urls_in(b) for b in code)

    def _cite(self, page: WebPage) -> WebPage:
        if page not in self.cited:
            self.cited.append(page)
        return page

    def _numbers(self, found: re.Match[str]) -> list[int]:
        mark = found["marks"] or (self._bare_numbers_cite and found["number"]) or ""
        return [int(digits) for digits in re.findall(r"\d+", mark)]
