"""`device`, `memory_format` and `layout`."""

import threading
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeAlias

from flowjit.core.function_modes import Call, add_mode
from flowjit.core.modes import active_modes, current_mode, refuse_replay
from flowjit.runtime.cuda import driver


class device:
    """`device("cpu")`, `device("cuda:0")` or `device("cuda", 0)`."""

    __slots__ = ("index", "type")

    def __init__(self, type: "str | int | device", index: int | None = None) -> None:
        if isinstance(type, int) and not isinstance(type, bool) and index is None:
            index, type = type, "cuda"
        if not isinstance(type, str | device):
            raise TypeError(f"device: expected a name such as 'cpu', not {type!r}")
        kind, colon, number = str(type).partition(":")
        if kind not in ("cpu", "cuda") or (colon and (not number.isdecimal() or index is not None)):
            raise RuntimeError(f"device: {type!r} is not 'cpu', 'cuda' or 'cuda:N'")
        if index is not None and (isinstance(index, bool) or not hasattr(index, "__index__")):
            raise TypeError(f"device: index must be an int, not {index!r}")
        if index is not None and index < 0:
            raise RuntimeError(f"device: index must not be negative, but is {index}")
        self.type: str = kind
        self.index: int | None = int(number) if colon else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)

    def __enter__(self) -> "device":
        """Inside the block, it is the default device."""
        default.outer = (*default.outer, default.chosen)
        set_default(self)
        return self

    def __exit__(self, *error: object) -> None:
        default.chosen, default.outer = default.outer[-1], default.outer[:-1]


class _Default(threading.local):
    chosen: device | None = None
    outer: tuple[device | None, ...] = ()


default = _Default()
_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_permuted empty_strided eye
    fftfreq full hamming_window hann_window kaiser_window linspace logspace ones rand randint randn
    randperm rfftfreq scalar_tensor tensor tril_indices triu_indices zeros
""".split()


def _default_device_mode(call: Call, run: Callable[[Call], Any]) -> Any:
    if default.chosen is None or call.name not in _FACTORIES:
        return run(call)
    refuse_replay()  # The default may change.
    is_placed = any(call.kwargs.get(x) is not None for x in ("device", "out"))
    return run(
        call if is_placed else call._replace(kwargs=call.kwargs | {"device": default.chosen})
    )


def set_default(chosen: device | None) -> None:
    default.chosen = None if chosen is None or chosen.type == "cpu" else chosen
    if default.chosen is not None:
        add_mode(_default_device_mode)


DeviceLike: TypeAlias = str | int | device | None


def place(op: str, wanted: DeviceLike, default: str = "cpu") -> str:
    """Checks that the device can be used, and returns the name that a `Layout` stores for it."""
    if wanted is None:
        return default
    named = device(wanted)
    if named.type == "cpu":
        return "cpu"
    try:
        if named.index is None:
            refuse_replay()  # The current device may change.
            named.index = driver.current_index()
        if active_modes and (mode := current_mode()) and not mode.needs_devices:
            return str(named)
        return driver.device(str(named)).name
    except RuntimeError as error:
        raise RuntimeError(
            f"{op}: device {str(device(wanted))!r} cannot be used: {error}"
        ) from None


class _Constant(Enum):
    def __repr__(self) -> str:
        return f"flowjit.{self.name}"

    __str__ = __repr__
    __hash__ = object.__hash__  # Enum's own runs Python, and these are in the keys of plans.


class memory_format(_Constant):
    contiguous_format = 0
    preserve_format = 1
    channels_last = 2


class layout(_Constant):
    strided = 0


contiguous_format = memory_format.contiguous_format
preserve_format = memory_format.preserve_format
channels_last = memory_format.channels_last
strided = layout.strided
