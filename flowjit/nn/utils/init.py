"""`skip_init`."""

from typing import Any

from flowjit.core.generator import default_generator


def skip_init(module_cls: Any, *args: Any, **kwargs: Any) -> Any:
    """Builds a module whose values will be overwritten. It uses up no random numbers."""
    state = default_generator.get_state()
    try:
        return module_cls(*args, **kwargs)
    finally:
        default_generator.set_state(state)
