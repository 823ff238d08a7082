"""This module finds the constants in Python source, with the standard parser."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from kapso.agents.tuner.constants import Constant, Role, constant_at, vocabulary
from kapso.workspace.seeds import is_seed_name

_SEEDING_CALLS = vocabulary(
    "Random RandomState default_rng PRNGKey key fold_in Generator PCG64 PCG64DXSM MT19937 Philox "
    "SFC64 srand"
)
_UNTUNABLE_CALLS = vocabulary(
    "exit _exit quit SystemExit print pprint format round sleep open chmod reshape view transpose "
    "permute squeeze unsqueeze enumerate pop insert split rsplit getrandbits isinstance dataclass "
    "debug info warning error exception basicConfig setLevel mkdir makedirs dumps dump"
)
_BOUNDING_CALLS = vocabulary("range min max clip clamp")
_LONGEST_LIST = 8  # a longer one is data

Function = ast.FunctionDef | ast.AsyncFunctionDef
Use = tuple[ast.AST, str, Role]


class PythonSource:
    """One parsed Python file. A file that does not parse has no constants."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|\Z)", text)
        self._line_starts = [0, *accumulate(map(len, self._lines))]
        self._tree = _parse(text)
        self._nodes = list(ast.walk(self._tree))
        self._argument_names = {
            name: [arg.arg for arg in _positional(function) if arg.arg not in ("self", "cls")]
            for name, function in _callables(self._nodes)
        }
        self._bindings = Counter(
            _name_of(node)
            for node in self._nodes
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
        )
        slices = (node.slice for node in self._nodes if isinstance(node, ast.Subscript))
        parts = (part for s in slices for part in (s.elts if isinstance(s, ast.Tuple) else [s]))
        self._indices = {part.id for part in parts if isinstance(part, ast.Name)}

    def constants(self) -> Iterator[Constant]:
        """Yield the numbers and booleans that look like settings."""
        pending: list[Use] = [(self._tree, "", Role.NAMED)]
        while pending:
            node, name, role = pending.pop()
            if not _is_literal(node):
                pending.extend(use for use in self._uses(node, name, role) if not _is_seed(use))
            elif (constant := self._read(node, name, role)) and self._is_adjustable(constant):
                yield constant

    def seed_names(self) -> set[str]:
        """Return the names that feed a seed, as `LUCKY` does in `random.seed(LUCKY)`."""
        uses = (use for node in self._nodes for use in self._uses(node, "", Role.LOCAL))
        feeds = [node for node, name, _ in uses if name and is_seed_name(name)]
        return {_name_of(node) for feed in feeds for node in ast.walk(feed)} - {""}

    def _uses(self, node: ast.AST, name: str, role: Role) -> Iterator[Use]:
        """Yield the parts of `node` that may hold parameters, each with its name and role."""
        match node:
            case _ if _has_no_parameters(node):
                pass
            case ast.Module() | ast.ClassDef():
                yield from ((statement, "", Role.NAMED) for statement in node.body)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from _function_uses(node)
            case ast.Assign(targets=[target, *_], value=value):
                yield from _assigned(target, value, role)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                yield from _assigned(target, value, role)
            case ast.Call():
                yield from self._call_uses(node, name)
            case ast.Dict() | ast.List() | ast.Tuple():
                yield from _items(node, name, role)
            case ast.For() | ast.comprehension() if is_seed_name(_name_of(node.target)):
                yield node.iter, "seed", role
                yield from ((statement, "", role) for statement in getattr(node, "body", ()))
            case ast.stmt():
                for child in ast.iter_child_nodes(node):
                    yield child, "", role if isinstance(child, ast.stmt) else Role.INLINE
            case _:
                yield from ((operand, name, Role.INLINE) for operand in _operands(node))

    def _call_uses(self, call: ast.Call, name: str) -> Iterator[Use]:
        callee = _name_of(call.func)
        if callee in _SEEDING_CALLS or is_seed_name(callee):
            yield from ((argument, "seed", Role.ARGUMENT) for argument in call.args + call.keywords)
            return
        yield call.func, "", Role.INLINE
        names = iter(self._argument_names.get(callee, ()))
        for argument in call.args:
            if argument_name := next(names, None):
                yield argument, argument_name, Role.LOCAL
            elif _may_hold_parameter(callee, argument):
                yield argument, name, Role.INLINE
        if callee not in _UNTUNABLE_CALLS:
            yield from _keyword_uses(call, name)

    def _read(self, node: ast.AST, name: str, role: Role) -> Constant | None:
        assert isinstance(node, ast.expr)
        start = self._offset(node.lineno, node.col_offset)
        end = self._offset(node.end_lineno or 0, node.end_col_offset or 0)
        return constant_at(self._text, start, end, name, role)

    def _offset(self, line_number: int, byte_column: int) -> int:
        line = self._lines[line_number - 1]
        column = byte_column if line.isascii() else len(line.encode()[:byte_column].decode())
        return self._line_starts[line_number - 1] + column

    def _is_adjustable(self, constant: Constant) -> bool:
        """Return False for indices, arithmetic and state: `i + 1`, `total = 0`, `ok = False`."""
        plain = bool(constant.choices) or constant.value in (-1, 0, 1)
        if constant.name in self._indices:
            return False
        if constant.role is Role.INLINE:
            return not plain and constant.value != 2
        return not plain or constant.role is Role.ARGUMENT or self._bindings[constant.name] < 2


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _has_no_parameters(node: ast.AST) -> bool:
    match node:
        case ast.ClassDef(bases=bases):
            return any(_name_of(base).endswith(("Enum", "Flag")) for base in bases)
        case ast.FunctionDef(name=name):
            return is_seed_name(name)
        case ast.AugAssign(target=target) | ast.NamedExpr(target=target):
            return is_seed_name(_name_of(target))
        case ast.Return(value=ast.Constant(value=int())):  # a code, or an answer
            return True
    return isinstance(node, ast.Assert | ast.Raise | ast.JoinedStr | ast.pattern | ast.arg)


def _callables(nodes: list[ast.AST]) -> Iterator[tuple[str, Function]]:
    for node in nodes:
        if isinstance(node, Function):
            yield node.name, node
        elif isinstance(node, ast.ClassDef):
            methods = (method for method in node.body if isinstance(method, Function))
            yield from ((node.name, method) for method in methods if method.name == "__init__")


def _positional(function: Function) -> list[ast.arg]:
    return function.args.posonlyargs + function.args.args


def _function_uses(function: Function) -> Iterator[Use]:
    arguments = function.args
    defaults = [
        *zip(reversed(_positional(function)), reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    yield from ((value, arg.arg, Role.ARGUMENT) for arg, value in defaults if value)
    yield from ((statement, "", Role.LOCAL) for statement in function.body)


def _assigned(target: ast.expr, value: ast.expr, role: Role) -> Iterator[Use]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for part, item in zip(target.elts, value.elts, strict=False):
            yield from _assigned(part, item, role)
    else:
        name = _name_of(target)
        yield value, name, role if name else Role.INLINE


def _keyword_uses(call: ast.Call, name: str) -> Iterator[Use]:
    """Yield a call's keyword arguments. A `default` takes the name of its option or field."""
    option = " ".join(filter(None, map(_text_of, call.args))).strip("-") or name
    declares_option = _name_of(call.func) in ("add_argument", "option", "Field", "field")
    for keyword in call.keywords:
        if keyword.arg == "default":
            yield keyword.value, option, Role.ARGUMENT
        elif not declares_option:
            yield keyword.value, keyword.arg or name, Role.ARGUMENT


def _may_hold_parameter(callee: str, argument: ast.expr) -> bool:
    """Judge an argument. An integer given to an unknown function may be a seed, size or code."""
    if not _is_literal(argument):
        return callee not in _UNTUNABLE_CALLS or isinstance(argument, ast.Call)
    is_float = isinstance(ast.literal_eval(argument), float)
    return callee in _BOUNDING_CALLS or (is_float and callee not in _UNTUNABLE_CALLS)


def _items(node: ast.Dict | ast.List | ast.Tuple, name: str, role: Role) -> Iterator[Use]:
    if isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            if label := _text_of(key):
                yield value, f"{name}.{label}".lstrip("."), role
    elif len(node.elts) <= _LONGEST_LIST:
        for index, item in enumerate(node.elts):
            if not isinstance(item, ast.List):  # a table is data
                yield item, name and f"{name}[{index}]", role


def _operands(node: ast.AST) -> list[ast.AST]:
    """Return a node's children, except indices, masks and the literal base of a power.

    A minus sign would not bind to that base, as in `-3 ** x`.
    """
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Subscript(value=value):
            return [value]
        case ast.BinOp(op=ast.Pow(), left=left, right=right):
            return [right] if _is_literal(left) else [left, right]
        case ast.Attribute() | ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor() | ast.Mod()):
            return [child for child in children if not _is_literal(child)]
        case ast.BinOp() if any(is_seed_name(_name_of(child)) for child in children):
            return []
    return children


def _is_seed(use: Use) -> bool:
    return bool(use[1]) and is_seed_name(use[1])


def _is_literal(node: ast.AST) -> bool:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        node = node.operand
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float)


def _name_of(node: ast.AST) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=key):
            return _text_of(key)
    return ""


def _text_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
