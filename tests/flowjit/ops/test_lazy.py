"""Rarely used ops are imported at their first use, and look like the others until then."""

from tests.support import python

PRELUDE = """
import pickle, sys
import flowjit as flow
def imported(name): return f"flowjit.ops.{name}" in sys.modules
"""


def test_a_name_is_listed_before_its_file_is_imported():
    python(
        "-c",
        PRELUDE
        + """
from flowjit.core.registry import LIBRARY_CALLS, OPS, NAMESPACES
assert "histogram" in dir(flow) and "histogram" in flow.__all__ and "igamma" in dir(flow.Tensor)
assert "eig" in dir(flow.linalg) and "zeta" in dir(flow.special)
assert "linalg.inv" in OPS and "linalg.svd" in LIBRARY_CALLS
early = {x for table in NAMESPACES.values() for x in table.lazy.values()} & sys.modules.keys()
assert not early, early
assert OPS["linalg.inv"].function is flow.linalg.inv and not imported("histogram")
""",
    )


def test_the_first_use_gives_the_real_function_with_its_public_path():
    python(
        "-c",
        PRELUDE
        + """
class Mine(flow.Tensor):
    def trapped(self): return super().is_signed()

assert Mine(2).trapped() and vars(flow.Tensor)["is_signed"] is flow.is_signed
import flowjit.ops.pointwise.special  # Importing a file does not publish it.
assert flow.special.gammaln.__name__ == "lgamma"
assert (flow.Tensor.erf_.__module__, flow.Tensor.erf_.__qualname__) == ("flowjit", "Tensor.erf_")
assert flow.special.erf.__module__ == "flowjit"
assert not imported("pointwise.bessel")
airy = pickle.loads(b"cflowjit.special\\nairy_ai\\n.")
assert airy is flow.special.airy_ai and airy.__module__ == "flowjit.special"
assert flow.empty(2).is_meta is False
""",
    )


def test_loading_keeps_what_a_program_has_patched():
    python(
        "-c",
        PRELUDE
        + """
flow.Tensor.unique = flow.unique = mine = lambda x: 1
assert flow.bincount and flow.Tensor.unique is flow.unique is mine
""",
    )
