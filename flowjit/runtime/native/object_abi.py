"""Where native code finds the fields of Python objects, for dispatch, replays and autograd.

A slot's position counts 64-bit words from the start of its object. CPython lays out a class's
slots in alphabetical order, after those of its base. `flowjit.core.native` checks the positions.
"""

# The native functions that Python calls.
FUNCTIONS = (
    *("run_op", "call_writing", "call_checking", "take_view", "new_empty"),
    *("call_cached", "replay", "record_write"),
    *("call_recording", "call_without_grad", "add_reachable", "add_in_order", "run_nodes"),
)

TYPE, LENGTH, LIST_ITEMS = 1, 2, 3  # Of any object, of a tuple or a list, and of a list.
SLICE_PARTS = 2  # A slice's start, stop and step.

ARRAY_SLOTS = ("_layout", "_offset", "_storage")
LAYOUT, OFFSET, STORAGE = range(2, 5)
REQUIRES_GRAD = 2  # The flag of a layout.

TENSOR_SLOTS = (
    *("_alias_guard", "_as_leaf", "_base", "_base_edge", "_edge", "_grad"),
    *("_post_accumulate_hooks", "_views", "_views_limit"),
)
ALIAS_GUARD, AS_LEAF, BASE, BASE_EDGE, EDGE, GRAD, GRAD_HOOKS, VIEWS, VIEWS_LIMIT = range(5, 14)
MIN_VIEWS_LIMIT = 32  # The length at which dead views are first dropped from a base's list.

SAVED_TENSOR_SLOTS = ("edge", "output", "version")
SAVED_EDGE, SAVED_OUTPUT, SAVED_VERSION = range(5, 8)

NODE_SLOTS = ("edges", "hooks", "outputs", "retains", "saved", "sequence", "template", "traced")
EDGES, HOOKS, OUTPUTS, RETAINS, SAVED, SEQUENCE, TEMPLATE, TRACED = range(2, 10)

# These are the first slots of a `NodeTemplate`. A subclass adds those that only Python reads.
TEMPLATE_SLOTS = ("operands", "outputs", "replays", "saved_operands", "saved_results")
OPERANDS, TEMPLATE_OUTPUTS, REPLAYS, SAVED_OPERANDS, SAVED_RESULTS = range(2, 7)

CACHE_SLOTS = ("entries", "function", "patience")
ENTRIES, FUNCTION, PATIENCE = range(2, 5)

# The state's `SHARED` is a list of these objects.
(
    NONE,
    TRUE,
    FALSE,
    ZERO,
    EMPTY_TUPLE,
    TUPLE_TYPE,
    EXCEPTION,
    TENSOR_TYPE,
    SAVED_TENSOR_TYPE,
    SAVED_TUPLE_TYPE,
    LAZY_STORAGE_TYPE,
    NODE_TYPE,
    LEAF,
    GRAD_MODE,
    ACTIVE_MODES,
    DISPATCH_MODES,
    TRACERS,
    JOURNALS,
    SEQUENCE_COUNTER,
    EDGE_OF,
    TWIN_OF,
    KEY_KINDS,  # For each type that a replay's key may hold, one of the kinds below.
    GENERATION,  # A part of each such key. It is replaced when plans are forgotten.
    FIRST_NAME,
) = range(24)
# The names of attributes follow those objects.
NAMES = ("enabled", "twin", "flags", "shape", "dtype", "device", "contiguous", "nbytes", "miss")
ENABLED, TWIN, FLAGS, SHAPE, DTYPE, DEVICE, CONTIGUOUS, NBYTES, MISS = range(
    FIRST_NAME, FIRST_NAME + len(NAMES)
)

# How an argument enters a key: as its layout, as itself, as its type and itself (so that True
# differs from 1), as its type and bits, or as its type, length and parts.
BY_LAYOUT, BY_VALUE, BY_TYPE_AND_VALUE, BY_BITS, TUPLE, LIST, SLICE = range(1, 8)
MAX_KEY_LENGTH = 1024
