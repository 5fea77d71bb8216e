"""Finds the names of PyTorch that a program uses and flowjit lacks, by reading its source.

It follows imports of the program's own modules. A name that is computed, as by `getattr`, is not
seen. A method counts if PyTorch's tensors have it, ours do not, and the program does not define it.
A name that the program tests for, with `hasattr` or in a `try`, does not count anywhere.
"""

import ast
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from flowjit._missing import BACK_END, BUILT_ON_PYTORCH, explanation, lacked
from flowjit.core.tensor import Tensor
from flowjit.tools.aliases import own_name

# Many other objects have methods of these names.
_COMMON_METHODS = {"indices", "values", "names", "name", "rename", "index", "resize", "storage"}
_IMPORT_HANDLERS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


def _first_missing(name: str, guarded: set[str]) -> str | None:
    """The message for the first part of a dotted name that does not exist, unless it is guarded."""
    written = name.split(".")
    path = own_name(written[0]) or ""
    owner: Any = import_module(path)
    for count, part in enumerate(written[1:], 2):
        if not isinstance(owner, ModuleType | type):
            return None
        try:
            found = getattr(owner, part)
        except AttributeError:
            try:
                found = import_module(f"{path}.{part}")
            except ModuleNotFoundError:
                shown = ".".join(written[:count])
                return (
                    None if part in guarded else f"{shown}: {explanation(path, part, dir(owner))}"
                )
        owner, path = found, f"{path}.{part}"
    return None


def _dotted(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute) and (parts := _dotted(node.value)):
        return [*parts, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _imports(tree: ast.AST) -> Iterator[tuple[ast.stmt, str, str, str]]:
    """Each imported name, the variable that the statement binds, and what that stands for."""
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            assert isinstance(node, ast.stmt)
            if isinstance(node, ast.ImportFrom):
                name = "." * node.level + ".".join(filter(None, [node.module, alias.name]))
                yield node, name.removesuffix(".*"), alias.asname or alias.name, name
            else:
                bound = alias.name if alias.asname else alias.name.partition(".")[0]
                yield node, alias.name, alias.asname or bound, bound


def _own_files(name: str, file: Path, root: Path) -> Iterator[Path]:
    parts = name.lstrip(".")
    level = len(name) - len(parts)
    place = file.resolve().parents[min(level, len(file.resolve().parents)) - 1] if level else root
    for part in parts.split(".") if parts else ():
        place /= part
        yield from filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))


def _names_in(node: ast.AST) -> set[str]:
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name)}


def _guarded_by(node: ast.AST) -> Iterator[str]:
    """The names whose absence `node` tests for.

    A broad handler guards only imports, since it often surrounds a whole program.
    """
    caught: set[str] = set()
    match node:
        case ast.Call(ast.Name("hasattr"), [_, ast.Constant(str(name))]):
            yield name
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), _]):
            yield name
        case ast.Try(body, handlers):
            caught = caught.union(*(_names_in(x.type or ast.Name("Exception")) for x in handlers))
        case ast.With([ast.withitem(ast.Call() as call)], body) if "suppress" in _dotted(call.func):
            caught = _names_in(call)
    if caught & _IMPORT_HANDLERS:
        yield from (part for x in body for _, name, *_ in _imports(x) for part in name.split("."))
    if "AttributeError" in caught:
        yield from (y.attr for x in body for y in ast.walk(x) if isinstance(y, ast.Attribute))


def _findings(
    tree: ast.AST, defined: set[str], guarded: set[str]
) -> Iterator[tuple[int, str | None]]:
    bound = {variable: meaning for _, _, variable, meaning in _imports(tree)}
    for statement, name, *_ in _imports(tree):
        if own_name(name):
            yield statement.lineno, _first_missing(name, guarded)
        elif (root := name.partition(".")[0]) in BUILT_ON_PYTORCH and root not in guarded:
            yield statement.lineno, f"{root}: it is built on PyTorch's insides. {BACK_END}"
    methods = (lacked("flowjit.Tensor") | {"share_memory"}) - defined - guarded - _COMMON_METHODS
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, *rest = _dotted(node) or [""]
            if own_name(bound.get(first, "")):
                yield node.lineno, _first_missing(".".join([bound[first], *rest]), guarded)
        if isinstance(node, ast.Call) and isinstance(method := node.func, ast.Attribute):
            is_of_module = (_dotted(method) or [""])[0] in bound
            if method.attr in methods and not is_of_module and not hasattr(Tensor, method.attr):
                reason = explanation("flowjit.Tensor", method.attr, set(dir(Tensor)) - methods)
                owner = "Module" if method.attr == "share_memory" else "Tensor"
                yield node.lineno, f"{owner}.{method.attr}: {reason}"


def problems(program: Path, root: Path) -> list[str]:
    """A line for each name, at its first use."""
    files, trees = [program], {}
    for file in files:
        if file.resolve() not in trees:
            trees[file.resolve()] = file, (tree := ast.parse(file.read_bytes(), str(file)))
            files += (x for _, name, *_ in _imports(tree) for x in _own_files(name, file, root))
    nodes = [node for _, tree in trees.values() for node in ast.walk(tree)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    guarded = {name for node in nodes for name in _guarded_by(node)}
    found: dict[str, str] = {}
    for file, tree in trees.values():
        for line, message in sorted(x for x in _findings(tree, defined, guarded) if x[1]):
            found.setdefault(message or "", f"{file}:{line}: {message}")
    return list(found.values())
