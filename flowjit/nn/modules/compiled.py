"""The wrapper that `flow.compile` returns for a module."""

from __future__ import annotations

from typing import Any

from flowjit.compiler.compile import traced_user_code, wrap_compiled
from flowjit.compiler.journal import stateful_types
from flowjit.nn.modules.module import Module


class CompiledModule(Module):
    """Forwards attributes to the original. As in PyTorch, its state keys start with `_orig_mod`."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._modules["_orig_mod"] = module
        del vars(self)["training"]

    @traced_user_code
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod" or name.startswith("__") or "_modules" not in vars(self):
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)


wrap_compiled.register(Module, CompiledModule)
stateful_types.append(Module)
