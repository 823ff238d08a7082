"""This module makes wiki pages of a repository's documents, examples and API, with no model."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from posixpath import basename, splitext

from kapso.brief.file_ranking import languages
from kapso.knowledge.ingest import prose
from kapso.knowledge.ingest.checkout import Checkout
from kapso.knowledge.ingest.drafts import Drafts, PageBlock
from kapso.knowledge.ingest.manifests import read_manifests
from kapso.knowledge.ingest.prose import Section
from kapso.knowledge.ingest.public_api import OWN_PAGE_CHARACTERS, Module, Symbol, parse, public_api
from kapso.knowledge.pages import Citation
from kapso.text import one_line

PAGE_CHARACTERS = 5000
MOST_PAGES = {"documents": 600, "examples": 200, "API": 2000}
MOST_LINKS = 12

_README = re.compile(r"(?i)readme(\.(md|markdown|rst|txt))?")
_DOCUMENT = re.compile(r"(?i).*\.(md|mdx|markdown|rst)|docs?/.*\.txt")
_EXAMPLE = re.compile(r"(?i)(.*/)?(examples?|demos?|samples?|tutorials?|recipes)/.*|.*\.ipynb")
_NOT_API = re.compile(r"(docs?|benchmarks?)/.*|(setup|noxfile)\.py")
_SCRIPT = re.compile(r"(scripts/)?[A-Za-z][^/]*\.(py|sh|js)")
_HOUSEKEEPING = re.compile(
    r"(?i)\b(change ?log|changes\b|history\b|release|news\b|licen[sc]|contribut|code.of.conduct"
    r"|authors\b|credits|acknowledg|sponsor|donat|citation|citing|table of contents|indices|links$"
    r"|governance|roadmap|maintainers|develop(er|ment)/|about.us"
    r"|security\.md|agents\.md|claude\.md|readme[._-][a-z]{2}([_-][a-z]+)?\.md)"
)
_ADVICE = re.compile(
    r"(?i)\b(faq|tips?|troubleshoot|performance|pitfalls?|caveats?|gotchas?|best.practices?"
    r"|limitations?|known.issues|common.(errors|problems)|tuning|optimi[sz]ing)"
)
_INSTALLING = re.compile(r"(?i)\b(install|requirements|prerequisites|dependencies|set ?up$)")
_OPENING_COMMENT = re.compile(r"(?:(?:#|//).*\n|\n)*+")
_LEGAL = re.compile(r"(?i)copyright|licen[sc]e")
_NAME_IN_CODE = re.compile(r"(?<![\w])([A-Za-z_]\w{2,})(?=[(`]|\.[a-z])")


class RepositoryPages:
    """The pages of one repository. The constructor makes them all, and puts them in `drafts`."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self._project = project = read_manifests(checkout)
        self.name = checkout.name if checkout.owner else one_line(project.name, 80) or checkout.name
        self.drafts = Drafts(f"{checkout.owner} {self.name}", [self.name, *project.keywords[:8]])
        self.left_out: Counter[str] = Counter()
        self.page_of: dict[str, str] = {}
        """The id of the page of each public name."""
        self.documents: list[str] = []
        self.modules: list[str] = []
        """The paths of the modules, those that the documents mention most first."""
        self._made: Counter[str] = Counter()
        self.home = Citation("Repo", self.name, checkout.url)
        self._readme = next(filter(_README.fullmatch, checkout.files), "")
        self._installing: list[tuple[str, Section]] = []
        self.workflow = self._add_all_pages()

    def _add_all_pages(self) -> str | None:
        """Make and link all pages. Return the id of the getting-started page, if there is one."""
        files = list(self.checkout.files)
        documents = [p for p in files if p == self._readme or _is_document(p)]
        examples = [p for p in files if _EXAMPLE.fullmatch(p) and not _DOCUMENT.fullmatch(p)]
        code = [p for p in files if not (_EXAMPLE.fullmatch(p) or _NOT_API.fullmatch(p))]
        guides = [id_ for path in documents for id_ in self._document_pages(path)]
        guides += [id_ for path in examples for id_ in self._example_page(path)]
        modules = self._by_mentions(public_api(self.checkout, code), [*documents, *examples])
        implementations = [id_ for module in modules for id_ in self._module_pages(module)]
        defining = {module.path for module in modules}
        scripts = (p for p in code if _SCRIPT.fullmatch(p) and p not in defining)
        if "__init__.py" not in files:  # in a package, they are modules
            guides += [id_ for path in scripts for id_ in self._example_page(path)]
        self.documents, self.modules = documents, [module.path for module in modules]
        environment = self._environment_page()
        if not (self.drafts.pages or self.checkout.files.get(self._readme, "").strip()):
            return None
        workflow = self._workflow_page(modules)
        for id_ in [workflow, *guides]:
            self.link_to_names(id_)
        self.drafts.link(workflow, [*guides[:MOST_LINKS], *implementations[:3]])
        for id_ in [workflow, *implementations]:
            self.drafts.link(id_, environment)
        return workflow

    def link_to_names(self, id_: str) -> None:
        """Link the page `id_` both ways with the pages of the public names that it mentions."""
        names = Counter(_NAME_IN_CODE.findall(self.drafts.pages[id_].text))
        found = dict.fromkeys(self.page_of[n] for n, _ in names.most_common() if n in self.page_of)
        self.drafts.link(id_, targets := list(found)[:MOST_LINKS])
        for target in targets:
            if len(self.drafts.pages[target].links) < MOST_LINKS:
                self.drafts.link(target, [id_])

    def _has_room(self, kind: str) -> bool:
        """Count one more page of `kind`, and return whether it is within the limit."""
        full = self._made[kind] >= MOST_PAGES[kind]
        (self.left_out if full else self._made)[kind] += 1
        return not full

    def _sections(self, path: str) -> list[Section]:
        """Return a document's sections, without housekeeping such as the licence and its
        subsections.
        """
        kept, skipping = [], 0
        text = self.checkout.files.get(path, "")
        for section in prose.sections(text, is_rst=path.endswith((".rst", ".txt"))):
            if not (skipping and section.level > skipping):
                is_housekeeping = section.level > 1 and _HOUSEKEEPING.match(section.title)
                skipping = section.level if is_housekeeping else 0
                kept += [] if skipping else [section]
        return kept

    def _document_pages(self, path: str) -> Iterator[str]:
        sections = self._sections(path)
        topic = next((each.title for each in sections if each.title), splitext(basename(path))[0])
        if path == self._readme:
            topic, sections = "", sections[len(_introduction(sections)) :]
        self._installing += [
            (path, s) for s in sections if s.blocks and self._is_about_installing(path, s)
        ]
        sections = [each for each in sections if not self._is_about_installing(path, each)]
        for group in _grouped(sections):
            body = prose.flattened(group)
            if sum(each.size for each in group) < 40 or not self._has_room("documents"):
                continue
            heading = " - ".join(dict.fromkeys(filter(None, [topic, group[0].title])))
            is_advice = _ADVICE.search(f"{heading} {path}")
            yield self.drafts.add(
                "Heuristic" if is_advice else "Principle",
                heading,
                f"{self.name}: {heading}",
                prose.summary(body) or heading,
                body[1:] if body[0] == PageBlock(group[0].title, "heading") else body,
                [self.home, self.checkout.cite(path, group[0].first, group[-1].last)],
            )

    def _is_about_installing(self, path: str, section: Section) -> bool:
        if path == self._readme:
            return bool(_INSTALLING.search(section.title))
        return basename(path).lower().startswith("install")

    def _example_page(self, path: str) -> Iterator[str]:
        text, name = self.checkout.files[path], splitext(path)[0]
        if path.endswith(".ipynb"):
            (summary, body), cited = _notebook_page(text), self.checkout.cite(path)
        else:
            summary, body = _script_page(text, languages(path)[0])
            cited = self.checkout.cite(path, 1, text.rstrip("\n").count("\n") + 1)
        is_code = splitext(path)[1] not in ("", ".txt", ".toml", ".cfg", ".json")
        if is_code and body and len(text.strip()) > 20 and self._has_room("examples"):
            words = basename(name).replace("_", " ").replace("-", " ")
            overview = summary or f"An example of using {self.name}: {words}."
            title = f"{self.name} example: {words}"
            yield self.drafts.add("Implementation", name, title, overview, body, [self.home, cited])

    def _by_mentions(self, modules: list[Module], paths: list[str]) -> list[Module]:
        """Sort `modules` by how often the files at `paths` mention their names, the top package
        first.
        """
        texts = (self.checkout.files[path] for path in paths)
        mentions = Counter(name for text in texts for name in set(_NAME_IN_CODE.findall(text)))

        def weight(module: Module) -> tuple[bool, int]:
            is_top_package = basename(module.path) == "__init__.py" and "." not in module.name
            return is_top_package, sum(mentions[each.name] for each in module.symbols)

        return sorted(modules, key=weight, reverse=True)

    def _module_pages(self, module: Module) -> Iterator[str]:
        """Make a page for each large symbol of `module`, and shared pages for the others."""

        def is_large(symbol: Symbol) -> bool:
            documented = len(symbol.doc) >= OWN_PAGE_CHARACTERS
            return documented or len(symbol.outline) > PAGE_CHARACTERS / 2

        rest: list[list[Symbol]] = []
        for symbol in filterfalse(is_large, module.symbols):
            if not rest or sum(len(s.doc + s.outline) for s in rest[-1]) > PAGE_CHARACTERS:
                rest.append([])
            rest[-1].append(symbol)
        for number, group in enumerate([*rest, *([s] for s in module.symbols if is_large(s))]):
            if self._has_room("API"):
                yield self._symbols_page(module, group, is_first=number == 0)

    def _symbols_page(self, module: Module, symbols: list[Symbol], *, is_first: bool) -> str:
        """Make the page of `symbols`. A module's first page also holds the module's docstring."""
        first, alone = symbols[0], len(symbols) == 1
        about = prose.blocks(module.doc, is_rst=True) if is_first else []
        body = [] if alone else list(about)
        for symbol in symbols:
            body += [] if alone else [PageBlock(symbol.name, "heading")]
            body += _symbol_blocks(module, symbol)
        if alone:
            name = f"{module.exported_by.get(first.imported, module.name)}.{first.name}"
            summary = prose.summary(prose.blocks(first.doc, is_rst=True)) or prose.summary(about)
            overview = summary or f"`{first.name}`, in {module.path} of {self.name}."
            body += [PageBlock(module.name, "heading"), *about] if about else []
        else:
            name = module.name if is_first else f"{module.name}, from {first.name}"
            listed = ", ".join(symbol.name for symbol in symbols[:12])
            overview = f"{prose.summary(about)} Defines {listed}."
        cited = self.checkout.cite(module.path, first.first, max(each.last for each in symbols))
        short = name.removeprefix(f"{self.name}.")
        title = name if name.startswith(self.name) else f"{self.name}: {name}"
        id_ = self.drafts.add("Implementation", short, title, overview, body, [self.home, cited])
        for symbol in symbols:
            self.page_of.setdefault(symbol.name, id_)
        if first.imported != first.name and first.imported in self.page_of:
            self.drafts.link(id_, [self.page_of[first.imported]])
        return id_

    def _environment_page(self) -> list[str]:
        """Make the page on installing. Return its id in a list, which is empty if there is none."""
        body, cited, required = [], [self.home], []
        for path, needs in self._project.needs.items():
            for heading, lines in needs.items():
                body += [
                    PageBlock(f"{heading} ({path})", "heading"),
                    PageBlock("\n".join(lines), "code"),
                ]
                if heading in ("Python", "Rust"):
                    required.append(f"{heading} {lines[0]}")
                elif heading == "Dependencies" and not re.search("dev|test|doc|lint", path):
                    required += [line.partition(";")[0] for line in lines[:10]]
            cited.append(self.checkout.cite(path))
        for path, section in self._installing[:MOST_LINKS]:
            body += prose.flattened([section])
            cited.append(self.checkout.cite(path, section.first, section.last))
        if not body:
            return []
        needed = f", which needs {', '.join(dict.fromkeys(required))}" if required else ""
        overview, title = f"How to install {self.name}{needed}.", f"{self.name}: requirements"
        return [self.drafts.add("Environment", "Environment", title, overview, body, cited)]

    def _workflow_page(self, modules: list[Module]) -> str:
        """Make the getting-started page from the README, and return its id."""
        sections, cited = self._sections(self._readme), [self.home]
        opening = _introduction(sections)
        with_code = (s for s in sections if any(block.kind == "code" for block in s.blocks))
        usage = [s for s in with_code if s not in opening and not _INSTALLING.search(s.title)][:1]
        installing = [s for path, s in self._installing if path == self._readme][:1]
        shown = [each for each in (*opening, *installing, *usage) if each.blocks]
        body = prose.flattened([replace(s, title="") if s in opening else s for s in shown])
        cited += [self.checkout.cite(self._readme, each.first, each.last) for each in shown]
        if modules:
            named = (
                f"* `{m.name}`: {', '.join(s.name for s in m.symbols[:8])}"
                for m in modules
                if "._" not in m.name
            )
            body += [
                PageBlock("Main modules", "heading"),
                PageBlock("\n".join(list(named)[:MOST_LINKS])),
            ]
        said = self._project.description or prose.summary(body[: -2 if modules else None])
        overview = said or f"The code of {self.name}."
        overview = overview if self.name.lower() in overview.lower() else f"{self.name}: {overview}"
        title = f"Getting started with {self.name}"
        return self.drafts.add(
            "Workflow", "Getting Started", title, overview, body, cited, self.checkout.address
        )


def _is_document(path: str) -> bool:
    return bool(_DOCUMENT.fullmatch(path)) and not _HOUSEKEEPING.search(path)


def _introduction(sections: list[Section]) -> list[Section]:
    """Return what precedes the first heading, and the section of the document's title."""
    return (
        sections[:2]
        if sections[1:] and (sections[1].level == 1 or not sections[0].size)
        else sections[:1]
    )


def _grouped(sections: Iterable[Section]) -> list[list[Section]]:
    """Group sections into pages: each heading with the short sections below it."""
    groups: list[list[Section]] = []
    for section in (part for whole in sections for part in prose.divided(whole, PAGE_CHARACTERS)):
        if groups and _belongs(section, groups[-1]):
            groups[-1].append(section)
        elif section.title or section.blocks:
            groups.append([section])
    return groups


def _belongs(section: Section, group: list[Section]) -> bool:
    size = sum(each.size + len(each.title) + 10 for each in group)
    is_short = section.size < OWN_PAGE_CHARACTERS and size < PAGE_CHARACTERS
    return section.level > group[0].level and is_short and not _ADVICE.search(section.title)


def _symbol_blocks(module: Module, symbol: Symbol) -> list[PageBlock]:
    package = module.exported_by.get(symbol.imported, module.name)
    importable = module.language == "python" and all(map(str.isidentifier, package.split(".")))
    code = f"# from {package} import {symbol.imported}\n" * importable + symbol.outline
    return [PageBlock(code, "code", module.language), *prose.blocks(symbol.doc, is_rst=True)]


def _script_page(code: str, language: str) -> tuple[str, list[PageBlock]]:
    """Return a script's summary and its code.

    A legal notice is moved to the end, since a brief shows only the start of a page.
    """
    comment = next(_OPENING_COMMENT.finditer(code))[0]
    parts = [code[len(comment) :], comment] if _LEGAL.search(comment) else [code]
    body = [PageBlock(part.strip("\n"), "code", language) for part in parts]
    if (tree := parse(code)) and (doc := ast.get_docstring(tree)):
        return prose.summary(prose.blocks(doc, is_rst=True)), body
    lines = (line.lstrip("#/ ") for line in comment.split("\n") if not line.startswith("#!"))
    said = prose.blocks("\n".join(lines))
    return prose.summary([block for block in said if not _LEGAL.search(block.text)]), body


def _notebook_page(text: str) -> tuple[str, list[PageBlock]]:
    """Return a notebook's summary, and its cells without their output."""
    body: list[PageBlock] = []
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        for cell in json.loads(text)["cells"]:
            source = "".join(cell["source"])
            is_code = cell["cell_type"] == "code" and source.strip()
            body += [PageBlock(source, "code", "python")] if is_code else prose.blocks(source)
    return prose.summary(body), body
