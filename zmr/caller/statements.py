"""Cut a module's source down to what a job needs of it, where values can't stand in for it."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import filterfalse
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from zmr.caller import modules

WITHHELD = "__withheld__"  # a task's built-in function, which makes a stand-in
_INERT_DECORATOR = re.compile(r"(\w+\.)?(cache|lru_cache|dataclass)\b")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAY_REGISTER = re.compile(rb"\b(add_|register|set_|use\()|(?m:^\w+\.[\w.]+ *=)")
_REGISTERS = re.compile(r"\b(add_\w+|register\w*|set_\w+|use)$")


class Registration(NamedTuple):
    subject: str  # the variable with which the statement begins, such as `yaml`
    line: int  # its last
    assigns: str  # the attribute, if it is an assignment
    code: CodeType
    bound: set[str]


def _parse(path: str) -> list[ast.stmt]:
    """Without what only a script would run."""
    body = ast.parse(Path(path).read_bytes(), path).body
    return [each for each in body if not _is_main_guard(each)]


def _is_main_guard(statement: ast.stmt) -> bool:
    is_bare_if = isinstance(statement, ast.If) and not statement.orelse
    return is_bare_if and ast.unparse(statement).startswith("if __name__ == '__main__':")


def _compile(body: Iterable[ast.stmt], path: str) -> CodeType:
    module = ast.fix_missing_locations(ast.Module(list(body), type_ignores=[]))
    return compile(module, path, "exec", dont_inherit=True)


def _bound(statement: ast.AST) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _acted_on(statement: ast.stmt) -> set[str]:
    """As `db` is in `db.execute(...)`, in `db.row_factory = ...` and in `set_up(db)`."""
    found: list[ast.AST] = []
    for node in [] if isinstance(statement, _DEFINITIONS) else ast.walk(statement):
        if isinstance(node, ast.Call | ast.Assign):
            ends = [node.func] if isinstance(node, ast.Call) else node.targets
            found += [end.value for end in ends if isinstance(end, ast.Attribute)]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            found += node.value.args[:1]
    return {node.id for node in found if isinstance(node, ast.Name)}


def making(name: str, path: str) -> tuple[CodeType, set[str]] | None:
    """The statements by which a module's import made a variable, and all the names they bind."""
    body = _parse(path)
    chosen: list[ast.stmt] = []
    bound: set[str] = set()
    for statement in body:
        if name in _bound(statement) or not bound.isdisjoint(_acted_on(statement)):
            chosen.append(statement)
            bound |= _bound(statement)
    futures = [each for each in body if getattr(each, "module", None) == "__future__"]
    return (_compile([*futures, *chosen], path), bound) if chosen else None


@lru_cache(4096)
def registering(path: str, *, is_script: bool, import_id: int) -> list[Registration]:
    """A file's statements that may set a library up, as `yaml.add_constructor(...)` does.

    The `import_id` is only a part of the cache's key, for a module that has been reloaded.
    """
    body: list[Any] = []
    with suppress(OSError, SyntaxError, ValueError):
        source = Path(path).read_bytes()
        body = ast.parse(source, path).body if _MAY_REGISTER.search(source) else []
    if is_script:
        body = [part for each in body for part in (each.body if _is_main_guard(each) else [each])]
    found = []
    for statement in filterfalse(_is_main_guard, body):
        target, assigns = _registered_by(statement)
        # What a script sets is mostly about its own process, as its event loop is.
        registers = _REGISTERS.search(target) and not (is_script and "set_" in target)
        if re.fullmatch(r"[\w.]+", target) and (assigns or registers):
            registration = Registration(
                subject=target.partition(".")[0],
                line=statement.end_lineno,
                assigns=assigns,
                code=_compile([statement], path),
                bound=_bound(statement),
            )
            found.append(registration)
    return found


def _registered_by(statement: ast.stmt) -> tuple[str, str]:
    """What it calls or assigns to, and the attribute if it assigns."""
    match statement:
        case ast.Expr(ast.Call(function)) | ast.FunctionDef(decorator_list=[ast.Call(function)]):
            return ast.unparse(function), ""
        case ast.ClassDef(decorator_list=[ast.Call(function)]):
            return ast.unparse(function), ""
        case ast.For(body=[first, *rest]) | ast.If(body=[first, *rest], orelse=[]):
            if all(_REGISTERS.search(_registered_by(each)[0]) for each in rest):
                return _registered_by(first)
        case ast.Assign([ast.Attribute(attr=attribute) as target]):
            return ast.unparse(target), attribute
    return "", ""


def pruned(module: str, path: str, needed: set[str] | None) -> CodeType:
    """A module that only a task will import, with a stand-in for each definition it can spare.

    With None, all of them are needed.
    """
    words = frozenset(re.findall(r"\w+", source := Path(path).read_text(errors="replace")))
    return _pruned(module, path, source, words if needed is None else words & needed)


@lru_cache(1024)
def _pruned(module: str, path: str, source: str, needed: frozenset[str]) -> CodeType:
    """The `source` is only a part of the cache's key."""
    return _compile(_Pruner(module, needed).visit(ast.Module(_parse(path), [])).body, path)


class _Pruner(ast.NodeTransformer):
    def __init__(self, prefix: str, needed: frozenset[str]) -> None:
        self._prefix = prefix
        self._needed = needed
        self._spared: set[str] = set()

    def _spares(self, names: Iterable[str]) -> bool:
        return not any(name in self._needed or modules.is_special(name) for name in names)

    def _stand_ins(self, names: Iterable[str]) -> list[ast.stmt]:
        """Their labels are bytes, since a string would name the variable."""
        labels = {name: f"{self._prefix}.{name}".encode() for name in sorted(names)}
        lines = (f"{name} = {WITHHELD}({label!r}.decode())" for name, label in labels.items())
        return ast.parse("\n".join(lines)).body

    def visit_Assign(self, node: Any) -> Any:
        names = _bound(node)
        if node.value and names and self._spares(names):
            self._spared |= names
            return self._stand_ins(names)
        return self.visit_Expr(node)

    def visit_Expr(self, node: ast.stmt) -> ast.stmt:
        """`DB["password"] = ...` goes with `DB`."""
        subject = re.match(r"\w*", ast.unparse(node))
        return ast.Pass() if subject and subject[0] in self._spared else node

    def visit_FunctionDef(self, node: Any) -> Any:
        """A decorator or a base class may register it somewhere."""
        decorators = map(ast.unparse, node.decorator_list)
        if getattr(node, "bases", None) or not all(map(_INERT_DECORATOR.match, decorators)):
            return node
        if self._spares([node.name]):
            return self._stand_ins([node.name])
        if isinstance(node, ast.ClassDef) and not node.decorator_list:
            methods = {each.name for each in node.body if isinstance(each, _DEFINITIONS)}
            _Pruner(f"{self._prefix}.{node.name}", self._needed | methods).generic_visit(node)
        return node

    visit_AnnAssign = visit_Assign
    visit_ClassDef = visit_FunctionDef
