"""Writes the ops' type stubs and `ops/lazy_names.py` from the registry. Run it with `make stubs`.

The ops reach `flowjit`, `Tensor` and the submodules at run time, where no type checker sees them.
Their wrappers also take keywords that their signatures leave out: `out`, `axis` and `keepdims`.
"""

import ast
import builtins
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from inspect import Parameter
from itertools import groupby
from pathlib import Path
from typing import Any

import flowjit.nn.functional
from flowjit.core.arguments import NUMPY_NAMES
from flowjit.core.registry import NAMESPACES
from flowjit.ops import TABLES, import_all

PACKAGE = Path(flowjit.__file__).parent
PATHS = {
    "function": "_functions.pyi",
    "method": "core/tensor_methods.pyi",
    "linalg": "linalg.pyi",
    "special": "special.pyi",
    "functional": "nn/functional.pyi",
}
HEADER = """\
# Generated from the ops' definitions by `make stubs`. Do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"
"""
# The stub of `Tensor` is part of `core`, which may not import the ops.
_IMPORTABLE = ("flowjit.core", "flowjit.ir")
_NUMPY_NAME = {ours: theirs for theirs, ours in NUMPY_NAMES.items() if ours != "input"}
_OPERATOR = re.compile(
    r"__[ri]?(add|sub|\w*mul|\w+div|mod|pow|and|x?or|[lr]shift|eq|ne|[lg][te])__"
)
_NAME = re.compile(r"(?<![\w.'])[A-Za-z_]\w*")


class Code(str):
    """Source text, which `inspect.Signature` prints without quotes."""

    __repr__ = str.__str__


@cache
def _syntax_tree(path: str) -> ast.Module:
    return ast.parse(Path(path).read_text())


def _overloads(function: Any) -> list[ast.FunctionDef]:
    """The `@overload`s of a function as its file has them, or else its one definition."""
    code = function.__code__
    found = [x for x in ast.walk(_syntax_tree(code.co_filename)) if type(x) is ast.FunctionDef]
    found = [x for x in found if x.name == code.co_name]
    overloads = [x for x in found if "overload" in map(ast.unparse, x.decorator_list)]
    start = code.co_firstlineno
    return overloads or [x for x in found if (x.decorator_list or [x])[0].lineno == start]


class Stub:
    """The text of one stub file."""

    def __init__(self, form: str) -> None:
        self.of_tensor = form == "method"
        self.members = NAMESPACES[form].loaded
        self.imports = {("flowjit.core.tensor", "Tensor")}
        if form == "linalg":
            self.imports.add(("flowjit.core.errors", "LinAlgError as LinAlgError"))

    def text(self) -> str:
        names = sorted(self.members)
        if self.of_tensor:
            # Within a class, a method called `int` would hide the type from its other methods.
            hiding = [x for x in names if x in ("bool", "float", "int")]
            lines = self._class("_Conversions", hiding)
            lines += self._class(
                "TensorMethods(_Conversions)", [x for x in names if x not in hiding]
            )
        else:
            lines = ["", *self._definitions(names)]
        imports = [
            f"from {module} import {', '.join(name for _, name in pairs)}"
            for module, pairs in groupby(sorted(self.imports), lambda pair: pair[0])
        ]
        return HEADER + "\n".join([*imports, *lines, ""])

    def _class(self, header: str, names: list[str]) -> list[str]:
        lines = "\n".join(self._definitions(names)).splitlines()
        return ["", f"class {header}:", *(f"    {line}".rstrip() for line in lines)]

    def _definitions(self, names: list[str]) -> Iterator[str]:
        aliases = []
        for name in names:
            member = self.members[name]
            if isinstance(member, type):
                yield f"{name} = Tensor"  # Such as `FloatTensor`.
            elif isinstance(member, property):
                yield from self._property(name, member)
            elif name[0] != "_" and self._original(member) in set(names) - {name}:
                aliases.append(f"{name} = {self._original(member)}")
            else:
                yield from self._function(name, member)
        yield from aliases

    def _original(self, member: Any) -> str | None:
        return member.__name__ if self.members.get(member.__name__) is member else None

    def _property(self, name: str, member: property) -> Iterator[str]:
        accessors = {"property": member.fget, f"{name}.setter": member.fset}
        for decorator, function in (accessors | {f"{name}.deleter": member.fdel}).items():
            if function is not None:
                yield f"@{decorator}"
                yield from self._function(name, function, is_accessor=True)

    def _function(self, name: str, function: Any, is_accessor: bool = False) -> Iterator[str]:
        signatures = [] if is_accessor else list(self._signatures(name, function))
        summary = inspect.cleandoc(function.__doc__ or "").partition(">>>")[0].strip()
        body = "\n".join(f"    {x}".rstrip() for x in f'"""{summary}"""'.splitlines())
        for signature in signatures or self._declared(function):
            if self.of_tensor:
                first, *rest = signature.parameters.values()
                signature = signature.replace(parameters=[Parameter("self", first.kind), *rest])
            if len(signatures) > 1:
                self.imports.add(("typing", "overload"))
                yield "@overload"
            yield f"def {name}{signature}:" + (f"\n{body}" if summary else " ...")

    def _signatures(self, name: str, function: Any) -> Iterator[inspect.Signature]:
        """The declared signatures, with the keywords that the function's wrappers add."""
        extra = _extra_keywords(function)
        for signature in self._declared(function):
            parameters = list(signature.parameters.values())
            if _OPERATOR.fullmatch(name):  # It may return NotImplemented, so its source says Any.
                parameters[1] = parameters[1].replace(annotation=Code("Any"))
                signature = signature.replace(return_annotation=Code("Tensor"))
            if "out" in extra:
                parameters = _with_keywords(parameters, [self._out(signature.return_annotation)])
            for each in _with_numpy_names(parameters) if "axis" in extra else [parameters]:
                in_place = [x for x in each if x.name != "out"]
                yield signature.replace(parameters=in_place if name[-1] == "_" != name[0] else each)

    def _out(self, result: str) -> Parameter:
        kind = "Tensor"
        if result != "Tensor":
            self.imports.add(("collections.abc", "Sequence"))
            kind = "Tensor | Sequence[Tensor]" if result == "Any" else "Sequence[Tensor]"
        return Parameter(
            "out", Parameter.KEYWORD_ONLY, default=None, annotation=Code(f"{kind} | None")
        )

    def _declared(self, function: Any) -> Iterator[inspect.Signature]:
        """The signatures in the source."""
        if (target := getattr(function, "forwards_to", None)) is not None:
            (signature,) = self._declared(target)
            receiver = Parameter("self", Parameter.POSITIONAL_ONLY)
            yield signature.replace(parameters=[receiver, *signature.parameters.values()])
            return
        inner = inspect.unwrap(function)
        module, definitions = inner.__globals__["__name__"], _overloads(inner)
        for definition in definitions:
            parameters = [
                Parameter(
                    x.arg,
                    kind,
                    default=_default(value),
                    annotation=self._type(x.annotation, module),
                )
                for x, kind, value in _arguments(definition.args)
            ]
            # A pointwise op's function gets its return annotation as it is made.
            gives_tensor = len(definitions) == 1 and inner.__annotations__.get("return") == "Tensor"
            result = Code("Tensor") if gives_tensor else self._type(definition.returns, module)
            yield inspect.Signature(parameters, return_annotation=result)

    def _type(self, annotation: ast.expr | None, module: str) -> Code:
        if annotation is None:
            raise SystemExit(f"an op in {module} lacks an annotation")
        return Code(_NAME.sub(lambda name: self._name(name[0], module), ast.unparse(annotation)))

    def _name(self, name: str, module: str) -> str:
        """Imports a name that an annotation in `module` uses. An op's own alias is written out."""
        members = vars(sys.modules[module])
        if name not in members and hasattr(builtins, name):
            return name
        tree = _syntax_tree(members["__file__"])
        for statement in (x for x in ast.walk(tree) if isinstance(x, ast.ImportFrom)):
            for alias in (x for x in statement.names if (x.asname or x.name) == name):
                source = statement.module or ""
                if source.startswith("flowjit") and not source.startswith(_IMPORTABLE):
                    return self._name(alias.name, source)
                self.imports.add((source, ast.unparse(alias)))
                return name
        if module.startswith(_IMPORTABLE):
            self.imports.add((module, name))
            return name
        for statement in tree.body:
            match statement:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
                    if ast.unparse(target) == name:
                        return self._type(value, module)
        raise SystemExit(f"{module}.{name} is in a public signature, so move it to flowjit.core")


def _arguments(given: ast.arguments) -> Iterator[tuple[ast.arg, Any, ast.expr | None]]:
    """Each argument, its kind and its default."""
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + [*given.defaults]
    for argument, default in zip(positional, defaults, strict=True):
        only = argument in given.posonlyargs
        yield (
            argument,
            Parameter.POSITIONAL_ONLY if only else Parameter.POSITIONAL_OR_KEYWORD,
            default,
        )
    if given.vararg:
        yield given.vararg, Parameter.VAR_POSITIONAL, None
    for argument, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        yield argument, Parameter.KEYWORD_ONLY, default
    if given.kwarg:
        yield given.kwarg, Parameter.VAR_KEYWORD, None


def _extra_keywords(function: Any) -> set[str]:
    inner = getattr(function, "__wrapped__", None)
    return {*getattr(function, "extra_keywords", ()), *(_extra_keywords(inner) if inner else ())}


def _default(value: ast.expr | None) -> Any:
    if value is None:
        return Parameter.empty
    is_literal = not any(isinstance(x, ast.Name) for x in ast.walk(value))
    return Code(ast.unparse(value) if is_literal else "...")


def _with_keywords(parameters: list[Parameter], more: list[Parameter]) -> list[Parameter]:
    return sorted([*parameters, *more], key=lambda x: x.kind)


def _with_numpy_names(parameters: list[Parameter]) -> Iterator[list[Parameter]]:
    """One list of parameters; or two if `dim` is required, since `axis` may then replace it."""
    optional = [x for x in parameters if x.name in _NUMPY_NAME and x.default is not x.empty]
    more = [x.replace(name=_NUMPY_NAME[x.name], kind=x.KEYWORD_ONLY) for x in optional]
    parameters = _with_keywords(parameters, more)
    yield parameters
    for at, x in enumerate(parameters):
        if x.name == "dim" and x.default is x.empty:
            rest = [x.replace(name="axis"), *parameters[at + 1 :]]
            yield parameters[:at] + [y.replace(kind=max(y.kind, y.KEYWORD_ONLY)) for y in rest]


def _lazy_names() -> str:
    listed = sorted(
        (module, form, name)
        for form, table in TABLES.items()
        for name, module in table.late.items()
        if module.startswith("flowjit.ops.")
    )
    lines = []
    for (module, form), group in groupby(listed, lambda x: x[:2]):
        start, names = f"{module} {form} ", " ".join(x[2] for x in group)
        lines += textwrap.wrap(names, 100, initial_indent=start, subsequent_indent=start)
    title = "The module, form and names of the ops that load lazily. `make stubs` writes this."
    return "\n".join([f'"""{title}"""', "", 'LINES = """', *lines, '"""', ""])


def stubs() -> dict[Path, str]:
    import_all("flowjit.ops")
    found = {PACKAGE / path: Stub(form).text() for form, path in PATHS.items()}
    return found | {PACKAGE / "ops" / "lazy_names.py": _lazy_names()}


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text)
