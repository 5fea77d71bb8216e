"""The base of modules that only hold the settings of a function in `nn.functional`."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from itertools import takewhile
from typing import Any, ClassVar

from flowjit.core.tensor import Tensor
from flowjit.nn.modules.module import Module
from flowjit.ops.nn.losses import chosen_reduction

_OLD_FLAGS = "size_average", "reduce"  # A loss keeps only the `reduction` that they stand for.


def _settings_of(module: Module, names: list[str]) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names}


class FunctionModule(Module):
    """A subclass names its function with `of`. `forward` takes the first `inputs` arguments of it.

    The constructor takes the rest, or only those that `order` lists, in that order. `shown` lists
    those that `repr` shows, if not all.
    """

    _settings: ClassVar[Signature]
    _shown: ClassVar[str | None] = None
    # The function, its number of inputs, the settings that can follow those, and the others.
    _passing: ClassVar[tuple[Callable[..., Any], int, list[str], list[str]]]

    def __init_subclass__(
        cls,
        of: Any = None,
        inputs: int = 1,
        order: str = "",
        shown: str | None = None,
        **options: Any,
    ) -> None:
        super().__init_subclass__(**options)
        if shown is not None:
            cls._shown = shown
        if of is None:
            return  # A user's own subclass.
        found = dict(list(signature(of).parameters.items())[inputs:])
        leading = [x.name for x in found.values() if x.kind is x.POSITIONAL_OR_KEYWORD]
        has_mode = found.pop("training", None) is not None
        settings = [
            found[name].replace(kind=found[name].POSITIONAL_OR_KEYWORD) for name in order.split()
        ]
        cls.__doc__ = (of.__doc__ or "").partition("\n\n")[0]
        cls._settings = Signature(settings or list(found.values()))
        names = [x for x in cls._settings.parameters if x not in _OLD_FLAGS]
        if has_mode:
            names.append("training")
        leading = list(takewhile(names.__contains__, leading))
        cls._passing = of, inputs, leading, [name for name in names if name not in leading]

        def initialise(self: FunctionModule, *args: Any, **kwargs: Any) -> None:
            super(cls, self).__init__(*args, **kwargs)

        # `help` and the manual show this. On the class, subclasses would inherit it.
        own = Parameter("self", Parameter.POSITIONAL_ONLY)
        vars(initialise)["__signature__"] = Signature([own, *cls._settings.parameters.values()])
        cls.__init__ = initialise  # type: ignore[method-assign]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            given = self._settings.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        given.apply_defaults()
        if "reduce" in (values := given.arguments):
            values["reduction"] = chosen_reduction(*map(values.pop, (*_OLD_FLAGS, "reduction")))
        for name, value in values.items():
            if name.endswith(("weight", "_samples")):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)
        if getattr(self, "stride", 1) is None and "norm_type" not in given.arguments:
            self.stride = self.kernel_size

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        function, count, leading, others = self._passing
        if named or len(inputs) != count:
            if len(inputs) > count:  # The function would take the others for settings.
                raise TypeError(f"{type(self).__name__}: takes {count} inputs, not {len(inputs)}")
            leading, others = [], leading + others
        for name in leading:
            inputs += (getattr(self, name),)
        if others:
            return function(*inputs, **named, **_settings_of(self, others))
        return function(*inputs, **named) if named else function(*inputs)

    def extra_repr(self) -> str:
        if self._shown is not None:
            listed = self._shown.split()
        else:
            listed = [x for x in self._settings.parameters if x != "inplace" or self.inplace]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in listed)
