"""Encodes the guards and the result of a run on symbolic sizes, for `native.template` to run."""

import operator
from collections.abc import Sequence
from typing import Any

from flowjit.ir.sizes import Guard, ShapeEnv, Sizes, Symbolic, has_symbols, last_atom
from flowjit.runtime.native import abi
from flowjit.runtime.words import Encoded, pack

_LEAST, _GREATEST = -(2**63), 2**63 - 1
_ARITHMETIC: dict[Any, int] = {
    operator.floordiv: abi.QUOTIENT,
    operator.mod: abi.REMAINDER,
    min: abi.LEAST,
    max: abi.GREATEST,
}
_PARAMETERS = {"sizes": 0, "given": 1}  # Their registers.


def _is_int(value: Any) -> bool:
    return type(value.value if isinstance(value, Symbolic) else value) is int


class _Encoder:
    """An operand is a register, or minus the position of a word in the data after the code.

    The data's place is not known until the end, so until then positions count from 1.
    """

    def __init__(self, env: ShapeEnv) -> None:
        self.env = env
        self.instructions: dict[tuple[int, ...], int] = {}  # With their registers.
        self.constants: dict[int, int] = {}
        self.lists: list[int] = []
        self.objects: list[object] = []
        self._words: dict[int, int] = {}  # By the `id` of a polynomial.
        self._atoms: dict[int, tuple[int, bool]] = {}  # The operand, and whether it is an object.

    def constant(self, word: int) -> int:
        return self.constants.setdefault(word, -1 - len(self.constants))

    def emit(self, kind: int, *operands: int) -> int:
        """An instruction that is there already is not repeated."""
        padded = (kind, *operands, *[0] * (3 - len(operands)))
        return self.instructions.setdefault(padded, 2 + len(self.instructions))

    def emit_list(self, kind: int, listed: Sequence[int], *more: int) -> int:
        start = self.constant(len(self.lists))
        self.lists += listed
        return self.emit(kind, start, self.constant(len(listed)), *more)

    def _fold(self, kind: int, values: Sequence[Any], *between: int) -> int:
        found, *rest = map(self.word, values)
        for other in rest:
            found = self.emit(kind, found, *between, other)
        return found

    def _compute(self, function: Any, arguments: tuple[Any, ...]) -> tuple[int, bool]:
        if function is None:
            return self.emit(abi.ITEM, _PARAMETERS[arguments[0]], self.constant(arguments[1])), True
        if function is operator.getitem:
            return self.emit(abi.ITEM, self.object(arguments[0]), self.constant(arguments[1])), True
        if function is id:
            return self.object(arguments[0]), False
        if function is sum:
            return self._fold(abi.MULTIPLY_ADD, arguments[0], self.constant(1)), False
        if function is pack:
            return self.emit_list(abi.MAKE_BYTES, list(map(self.word, arguments))), True
        if function in _ARITHMETIC and all(map(_is_int, arguments)):
            return self._fold(_ARITHMETIC[function], arguments), False
        return self.emit(abi.CALL_FUNCTION, self.object(function), self.object(arguments)), True

    def _atom(self, number: int) -> tuple[int, bool]:
        if number not in self._atoms:
            atom = self.env.atoms[number]
            self._atoms[number] = self._compute(atom.function, atom.arguments)
        return self._atoms[number]

    def _atom_word(self, number: int) -> int:
        operand, is_object = self._atom(number)
        return self.emit(abi.UNBOX, operand) if is_object else operand

    def word(self, value: Any) -> int:
        """The operand for an int, after the instructions that it needs."""
        if not isinstance(value, Symbolic):
            return self.constant(int(value))
        if (number := value.atom_number) is not None:
            return self._atom_word(number)
        if id(value) not in self._words:
            total, zero = self.constant(value.terms.get((), 0)), self.constant(0)
            for monomial, factor in value.terms.items():
                product = self.constant(factor)
                for k in monomial[1:]:
                    product = self.emit(abi.MULTIPLY_ADD, product, self._atom_word(k), zero)
                if monomial:
                    total = self.emit(
                        abi.MULTIPLY_ADD, product, self._atom_word(monomial[0]), total
                    )
            self._words[id(value)] = total
        return self._words[id(value)]

    def object(self, value: Any) -> int:
        """The operand for the address of a Python object."""
        if isinstance(value, Symbolic):
            if (number := value.atom_number) is not None and self._atom(number)[1]:
                return self._atom(number)[0]
            return self.emit(abi.BOX, self.word(value))
        if type(value) is tuple and has_symbols(value):
            return self.emit_list(abi.MAKE_TUPLE, list(map(self.object, value)))
        self.objects.append(value)
        return self.constant(id(value))

    def check(self, guard: Guard) -> None:
        subject, low, high = guard.subject, guard.least, guard.greatest
        if not _is_int(subject):
            compared = self.emit_list(abi.MAKE_TUPLE, [*map(self.object, (subject, subject.value))])
            is_equal = self.emit(abi.CALL_FUNCTION, self.object(operator.eq), compared)
            self.emit(abi.DIFFERENT, self.emit(abi.UNBOX, is_equal), self.constant(0))
            return
        if guard.is_pinned:
            low = high = subject.value
        word = self.word(subject)
        low = _LEAST if low is None else max(low, _LEAST)
        high = _GREATEST if high is None else min(high, _GREATEST)
        self.emit(abi.WITHIN, word, self.constant(low), self.constant(high))
        for value in guard.excluded:
            if low <= value <= high:
                self.emit(abi.DIFFERENT, word, self.constant(value))

    def finish(self, returned: int) -> Encoded:
        code_end = abi.TEMPLATE_HEADER + 4 * len(self.instructions)

        def placed(operand: int) -> int:
            return operand if operand >= 0 else operand + 1 - code_end

        words = [0] * abi.TEMPLATE_HEADER
        words[abi.INSTRUCTIONS], words[abi.RETURNED] = len(self.instructions), placed(returned)
        words[abi.LISTS] = code_end + len(self.constants)
        for kind, *operands in self.instructions:
            words += kind, *map(placed, operands)
        return Encoded.of([*words, *self.constants, *map(placed, self.lists)], self.objects)


def encode_template(env: ShapeEnv, sizes: Sizes, result: Any) -> Encoded:
    """Raises OverflowError if a constant does not fit in a word.

    Guards go in the order of their atoms, so no atom is computed where it is undefined.
    """
    encoder, guards = _Encoder(env), sorted(env.guards.values(), key=last_atom)
    inputs = sum(atom.function is None for atom in env.atoms)
    # The quick tests come first, since most templates that are tried do not match.
    quick = sum(last_atom(guard) < inputs for guard in guards)
    for guard in guards[:quick]:
        encoder.check(guard)
    encoder.emit_list(abi.MATCH, list(map(encoder.word, sizes)), _PARAMETERS["sizes"])
    for guard in guards[quick:]:
        encoder.check(guard)
    return encoder.finish(encoder.object(result))
