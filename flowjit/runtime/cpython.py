"""Makes Python types and functions through CPython's stable ABI, with no C compiler."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_ssize_t, c_uint, c_void_p, py_object
from typing import Any

Binder = Callable[[Any], Callable[..., Any]]

METH_O, METH_FASTCALL = 0x8, 0x80
_TP_BASE, _TP_DEALLOC, _TP_MEMBERS = 48, 52, 72
_T_OBJECT, _T_LONGLONG = 6, 17
_DISALLOW_INSTANTIATION, _BASETYPE = 1 << 7, 1 << 10


def c_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython or of the C library, which is called with the GIL held."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _structure(*fields: Any) -> Any:
    named = [(f"field{k}", kind) for k, kind in enumerate(fields)]
    return type("Structure", (ctypes.Structure,), {"_fields_": named})


_MethodDef = _structure(c_char_p, c_void_p, c_int, c_char_p)
_MemberDef = _structure(c_char_p, c_int, c_ssize_t, c_int, c_char_p)
_TypeSlot = _structure(c_int, c_void_p)
_TypeSpec = _structure(c_char_p, c_int, c_int, c_uint, c_void_p)
_new_function = c_function("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
_new_member = c_function("PyDescr_NewMember", py_object, py_object, c_void_p)
_increment = c_function("Py_IncRef", None, py_object)
_new_type = c_function("PyType_FromSpec", py_object, c_void_p)


def immortal(thing: Any) -> Any:
    """Keeps `thing` alive even at shutdown, since C structures point into it."""
    _increment(thing)
    return thing


def _type(name: str, size: int, flags: int, *slots: tuple[int, int]) -> Any:
    table = (_TypeSlot * (len(slots) + 1))(*slots)
    spec = _TypeSpec(name.encode(), size, 0, flags, ctypes.addressof(table))
    return immortal(_new_type(ctypes.addressof(immortal(spec))))


def type_with_words(name: str, fields: Sequence[str], base: type = object) -> Any:
    """A base class whose `fields` are raw 64-bit integers, right after the words of `base`."""
    first = base.__basicsize__ // 8
    listed = [(x.encode(), _T_LONGLONG, 8 * k, 0, None) for k, x in enumerate(fields, first)]
    members = immortal((_MemberDef * (len(fields) + 1))(*listed))
    slots = (_TP_BASE, id(base)), (_TP_MEMBERS, ctypes.addressof(members))
    return _type(name, 8 * (first + len(fields)), _BASETYPE, *slots)


def type_with_destructor(name: str, base: type, destructor: int) -> Any:
    """A subclass whose instances only native code makes. `destructor` is a function's address."""
    slots = (_TP_BASE, id(base)), (_TP_DEALLOC, destructor)
    return _type(name, base.__basicsize__, _DISALLOW_INSTANTIATION, *slots)


def slot_position(kind: Any, name: str) -> int:
    """The index of the word that holds this slot in an instance of `kind`."""
    probe, marker = kind.__new__(kind), object()
    setattr(probe, name, marker)
    words = (ctypes.c_int64 * (kind.__basicsize__ // 8)).from_address(id(probe))
    return list(words).index(id(marker))


def check_slots(kind: type, names: Sequence[str]) -> None:
    """Native code relies on these slots coming in this order, right after Python's two words."""
    if any(slot_position(kind, name) != k for k, name in enumerate(names, 2)):
        raise ImportError(f"this Python does not lay out the slots of {kind} as flowjit expects")


def default_to_none(kind: type, names: Sequence[str]) -> None:
    """Makes these slots read as None until they are set, so a new object need not fill them."""
    for name in names:
        member = _MemberDef(name.encode(), _T_OBJECT, 8 * slot_position(kind, name), 0, None)
        setattr(kind, name, _new_member(kind, ctypes.addressof(immortal(member))))


def definition(name: str, address: int, convention: int) -> int:
    """The address of a `PyMethodDef` for the C function at `address`."""
    return ctypes.addressof(immortal(_MethodDef(name.encode(), address, convention, None)))


def builtin(definition: int, self: object) -> Callable[..., Any]:
    made: Callable[..., Any] = _new_function(definition, self, None)
    return made
