"""`Module` and the layers, in files that have PyTorch's names. `flowjit.nn` exports them."""

import sys
from typing import Any

from flowjit._missing import missing as _missing


def __getattr__(name: str) -> Any:
    """As in PyTorch, each layer is here too."""
    members = vars(sys.modules["flowjit.nn"])
    if name[0].isupper() and name in members:
        return members[name]
    raise _missing(__name__, name, lambda: members)
