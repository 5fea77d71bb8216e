"""`ExportError`, and the reporting of a program that proves to be malformed when it is planned."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

from flowjit.ir.size_expr import Evaluator, SizeExpr

F = TypeVar("F", bound=Callable[..., Any])

# `IRError` is a `TypeError`. The rest come from sizes that cannot be evaluated or encoded, and from
# valid IR that is unlike any op's, for which a pass or a schedule has no case.
_FROM_MALFORMED = (
    ArithmeticError, AssertionError, LookupError, RecursionError, TypeError, ValueError,
)  # fmt: skip


class ExportError(RuntimeError):
    """A function cannot be exported, or a file does not hold a program that can be run."""


def malformed(name: str, problem: str) -> ExportError:
    return ExportError(f"{name}: the program is malformed: {problem:.300}")


def refusing_malformed(name_of: Callable[..., str]) -> Callable[[F], F]:
    """For a function that works on a program's IR, and checks none of a caller's arguments.

    `name_of` gives the program's name, from the function's first argument.
    """

    def decorate(function: F) -> F:
        @wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except _FROM_MALFORMED as error:
                problem = str(error).partition("\n")[0] or type(error).__name__
                raise malformed(name_of(args[0]), problem) from error

        return cast(F, guarded)

    return decorate


class CheckedEvaluator(Evaluator):
    """A size from a file may be undefined, as a quotient by zero is."""

    def __init__(self, values: Mapping[str, int], name: str) -> None:
        self.values, self._known, self.name = values, {}, name

    def _compute(self, size: SizeExpr) -> Any:
        try:
            return Evaluator._compute(self, size)
        except (ArithmeticError, ValueError) as error:
            raise malformed(self.name, f"{size!r:.100} has no value: {error}") from error
