"""This module finds a repository's public names, without running any of its code.

Python is read through its syntax tree. Other languages are read by patterns for their declarations.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from posixpath import basename, dirname, splitext
from textwrap import indent

from kapso.brief.file_ranking import languages
from kapso.knowledge.ingest.checkout import Checkout

SHOWN_WHOLE_LINES = 40
OWN_PAGE_CHARACTERS = 600
"""A section this long, or a name with this much documentation, gets a page to itself."""

_DECLARATION = re.compile(
    r"\s{0,8}(?:pub (?:async |unsafe |const )*(?:fn|struct|enum|trait) (\w+)"
    r"|export (?:default |async |abstract |declare )*(?:function\*?|class|const|interface) (\w+)"
    r"|(?:func (?:\([^()]*\) )?|type )([A-Z]\w*)"
    r"|public [\w<>\[\],.? ]{0,120}?(\w+)(?:\(| \{| extends| implements))"
)
_C_FUNCTION = re.compile(r"(?!static|typedef|return)\w[\w:<>*& ]{0,120}[ *&]([A-Za-z]\w*)\(")
_C_SUFFIXES = ("c", "h", "cpp", "hpp", "cu")
_DECLARING_SUFFIXES = ("js", "mjs", "ts", "tsx", "go", "rs", "java", "kt", *_C_SUFFIXES)
_COMMENT = re.compile(r"\s*(?://[/!]?|/\*\*?|\*(?!/)|(?=\*/|#\[|@))(.*)")

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Symbol:
    """A public function, class or method, with the numbers of its first and last line."""

    name: str
    first: int
    last: int
    doc: str
    outline: str
    """Its signature, with those of its public members, or all of a short function."""

    @property
    def imported(self) -> str:
        """The name to import, which for a method is its class."""
        return self.name.partition(".")[0]


@dataclass
class Module:
    """A source file with its public symbols."""

    path: str
    name: str
    doc: str = ""
    symbols: list[Symbol] = field(default_factory=list)
    exported_by: dict[str, str] = field(default_factory=dict)
    """The package from which users import a symbol, if it is not this module."""

    @property
    def language(self) -> str:
        return languages(self.path)[0]


def parse(text: str) -> ast.Module | None:
    """Return the syntax tree of Python source, or None if it cannot be parsed."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)
    return None


def public_api(checkout: Checkout, paths: list[str]) -> list[Module]:
    """Return the modules at `paths` that have public symbols."""
    modules: dict[str, Module] = {}
    imports: list[tuple[str, str, str]] = []
    for path in paths:
        text = checkout.files[path]
        if splitext(path)[1][1:] in _DECLARING_SUFFIXES:
            modules[path] = Module(
                path, path, symbols=list(_declared_symbols(path, text.split("\n")))
            )
        elif path.endswith(".py") and (tree := parse(text)):
            name = _module_name(checkout, path)
            with suppress(RecursionError, ValueError):  # too deep, or too long a number, to print
                listed = [] if basename(path) == "__init__.py" else _names_in_all(tree)
                symbols = list(_python_symbols(tree, text.split("\n"), listed))
                module = Module(path, name, ast.get_docstring(tree) or "", symbols)
                modules[path if name in modules else name] = module
            imports += _imported(tree, name) if basename(path) == "__init__.py" else ()
    _follow_reexports(imports, modules)
    for module in modules.values():
        if re.search(r"(^|\.)_", module.name):
            module.symbols = [s for s in module.symbols if s.imported in module.exported_by]
    return [module for module in modules.values() if module.symbols]


def _module_name(checkout: Checkout, path: str) -> str:
    folder, stem = dirname(path), splitext(basename(path))[0]
    parts = [] if stem == "__init__" else [stem]
    while folder and f"{folder}/__init__.py" in checkout.files:
        folder, parts = dirname(folder), [basename(folder), *parts]
    if "__init__.py" in checkout.files:
        parts = [checkout.name, *filter(None, folder.split("/")), *parts]
    return ".".join(parts)


def _imported(tree: ast.Module, package: str) -> Iterator[tuple[str, str, str]]:
    """Yield each import of a package: the package, the module, and the name, which may be `*`."""
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            base = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            origin = ".".join(filter(None, [*base, node.module]))
            yield from ((package, origin, a.name) for a in node.names if a.asname in (None, a.name))


def _follow_reexports(imports: list[tuple[str, str, str]], modules: dict[str, Module]) -> None:
    """Note which package exports each symbol.

    Inner packages come first, so that a name travels up as far as it is passed on.
    """
    offered = {key: {s.name: module for s in module.symbols} for key, module in modules.items()}
    for package, origin, name in sorted(imports, key=lambda each: -each[0].count(".")):
        names = offered.get(origin, {})
        for each in list(names) if name == "*" else {name} & names.keys():
            offered.setdefault(package, {})[each] = names[each]
            if not re.search(r"(^|\.)_", package):
                names[each].exported_by[each] = package


def _python_symbols(tree: ast.Module, lines: list[str], listed: list[object]) -> Iterator[Symbol]:
    """Yield the public functions and classes. If `listed` has any names, only those count."""
    nodes = {node.name: node for node in tree.body if isinstance(node, Function | ast.ClassDef)}
    for name, node in nodes.items():
        if name.startswith("_") or (listed and name not in listed):
            continue
        doc, last = ast.get_docstring(node) or "", node.end_lineno or node.lineno
        if isinstance(node, ast.ClassDef):
            yield Symbol(name, node.lineno, last, doc, _class_outline(node))
            yield from _documented_methods(node)
        elif last - node.lineno < SHOWN_WHOLE_LINES:
            body = lines[node.body[0].end_lineno if doc else node.body[0].lineno - 1 : last]
            on_one_line = node.body[0].lineno == node.lineno
            code = body if on_one_line and not doc else [_signature(node), *body]
            yield Symbol(name, node.lineno, last, doc, "\n".join(code))
        else:
            yield Symbol(name, node.lineno, last, doc, f"{_signature(node)} ...")


def _documented_methods(node: ast.ClassDef) -> Iterator[Symbol]:
    for each in node.body:
        if isinstance(each, Function) and not each.name.startswith("_"):
            doc, last = ast.get_docstring(each) or "", each.end_lineno or each.lineno
            if len(doc) >= OWN_PAGE_CHARACTERS:
                outline = f"class {node.name}:\n" + indent(f"{_signature(each)} ...", "    ")
                yield Symbol(f"{node.name}.{each.name}", each.lineno, last, doc, outline)


def _names_in_all(tree: ast.Module) -> list[object]:
    return [
        each.value
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AugAssign)
        and "__all__" in (getattr(each, "id", "") for each in ast.iter_child_nodes(node))
        for each in ast.walk(node.value)
        if isinstance(each, ast.Constant)
    ]


def _class_outline(node: ast.ClassDef) -> str:
    """Return a class as a stub: its public members, with the start of their docstrings."""
    members: dict[str, str] = {}
    for member in node.body:
        if isinstance(member, Function):
            doc = (ast.get_docstring(member) or "").strip()
            shown_doc = doc if member.name == "__init__" else " ".join(doc.split("\n\n")[0].split())
            tail = "\n" + indent(f'"""{shown_doc}"""', "    ") if shown_doc else " ..."
            if not any(ast.unparse(each).endswith(".setter") for each in member.decorator_list):
                members[member.name] = _signature(member) + tail
        elif isinstance(member, ast.AnnAssign | ast.Assign):
            line = ast.unparse(member)
            members[line.split()[0].rstrip(":")] = line if len(line) < 160 else f"{line[:150]} ..."
    shown = (text for name, text in members.items() if re.match("[^_]|__(init|call)__", name))
    bases = f"({', '.join(map(ast.unparse, node.bases))})" if node.bases else ""
    return f"class {node.name}{bases}:\n" + indent("\n".join(shown) or "...", "    ")


def _signature(node: Function) -> str:
    decorators = [getattr(each, "id", "") for each in node.decorator_list]
    marks = "".join(f"@{name}\n" for name in decorators if name.endswith(("property", "method")))
    keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    return f"{marks}{keyword} {node.name}({ast.unparse(node.args)}){returns}:"


def _declared_symbols(path: str, lines: list[str]) -> Iterator[Symbol]:
    """Yield the exported declarations of a file, each with the comment above it."""
    pattern = _C_FUNCTION if splitext(path)[1][1:] in _C_SUFFIXES else _DECLARATION
    comment: list[str] = []
    for number, line in enumerate(lines, 1):
        if comment_line := _COMMENT.match(line):
            comment.append(
                "" if line.lstrip()[0] in "#@" else comment_line[1].removesuffix("*/").strip()
            )
            continue
        if found := pattern.match(line):
            head = lines[number - 1 : number + 11]
            end = next((i for i, each in enumerate(head) if not each.endswith(("(", ","))), 0)
            outline = "\n".join(head[: end + 1])[:1000].strip().removesuffix("{").rstrip()
            name, doc = found[found.lastindex or 0], "\n".join(comment).strip()
            yield Symbol(name, number - len(comment), number + end, doc, outline)
        comment = []
