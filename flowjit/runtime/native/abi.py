"""The memory layouts that Python and native code share. Positions count 64-bit words."""

MAX_THREADS = 256
LINE = 16  # Two cache lines, since processors fetch them in pairs.

# The global state: one block for the process. Python sets the first six words.
STORAGE_TYPE, OFFSET_SLOT, LAYOUT_SLOT, STORAGE_SLOT, OWNER_SLOT, POOL_LIMIT = range(6)
POOLED_BYTES, LIVE_BYTES, PEAK_BYTES, ALLOCATIONS, LAUNCHES, TRACE = range(6, 12)
RESERVE = 12  # The address of the emergency reserve, or 0 while there is none.
# The list of objects that `object_abi` describes, and where a tuple's items start, in bytes.
SHARED, ITEMS_OFFSET = range(13, 15)
DEVICE_STORAGE_TYPE = 15
# The memory pool's counters, and then its tables, which have a word for each size class.
ALLOWANCE, LAST_TIME, PERIOD_START, PERIOD_ALLOCATIONS = range(LINE, LINE + 4)
SIZE_CLASSES = 256
FREE_LISTS, IDLE, UNUSED, RELEASED, LAST_USE, POOL_END = range(
    2 * LINE, 2 * LINE + 6 * SIZE_CLASSES, SIZE_CLASSES
)
# A hash table that counts the calls which found no replay. Each entry is a key's hash, the number
# of backward passes before its first call, and its calls. It is cleared when half of it is in use.
BACKWARD_PASSES, COUNTED_KEYS, CALL_COUNTS = POOL_END, POOL_END + 1, POOL_END + LINE
COUNT_ENTRIES = 2**13
# The rest belongs to the thread pool, and is cleared in a forked child.
BUSY = CALL_COUNTS + 3 * COUNT_ENTRIES
WORKERS = BUSY + 1
# If they are set, the OpenMP runtime's `GOMP_parallel` and `omp_get_thread_num`.
OPENMP_PARALLEL, OPENMP_THREAD = BUSY + 2, BUSY + 3
GATE = BUSY + LINE
JOB_STEP, JOB_ARGUMENTS, JOB_SCRATCH, JOB_THREADS, JOB_FAILED = range(GATE + 1, GATE + 6)
CURSORS = GATE + LINE  # A line for each thread: its next task, and the end of its share.
SLEEPERS = CURSORS + LINE * MAX_THREADS  # A line per thread: whether it sleeps, and its lock.
STATE_WORDS = SLEEPERS + LINE * MAX_THREADS

# A storage object, after Python's own two words.
STORAGE_FIELDS = ("address", "nbytes", "version", "lent", "alias_of", "trace")
STORAGE_ADDRESS, STORAGE_BYTES, STORAGE_VERSION, STORAGE_LENT, STORAGE_ALIAS_OF = range(2, 7)
STORAGE_TRACE = 7  # The trace that made it, if it is a traced result.
# One on a GPU also has its block's words, and whether another library has been given its memory.
DEVICE_STORAGE_FIELDS = ("block", "exported")
STORAGE_BLOCK, STORAGE_EXPORTED = range(8, 10)

# A GPU: the addresses of the driver's functions, its context, and its memory pool.
DRIVER_NAMES = """
    cuCtxPushCurrent cuCtxPopCurrent cuLaunchKernel cuMemsetD32Async cuMemcpyDtoH cuEventRecord
    cuMemAlloc cuMemFree cuCtxSynchronize
""".split()
PUSH, POP, LAUNCH, FILL, FETCH, RECORD, ALLOCATE, FREE, SYNCHRONIZE, DRIVER_FUNCTIONS = range(10)
(
    CONTEXT,
    ON_FAILURE,  # The object that is called with a negative status, and raises.
    SIZE_BITS,  # A block's size is rounded up to this many significant bits,
    LEAST_BYTES,  # and to a multiple of this power of two.
    ALLOCATED,
    RESERVED,
    PEAK_ALLOCATED,
    PEAK_RESERVED,
    REFUSAL,  # The status of an allocation that has just failed.
    EXPORTED,  # The list of freed blocks that are reusable after the next synchronisation.
    DEVICE_FREE_LISTS,
) = range(DRIVER_FUNCTIONS, DRIVER_FUNCTIONS + 11)
DEVICE_WORDS = DEVICE_FREE_LISTS + 8 * 64
NEXT_BLOCK, BLOCK_ADDRESS, BLOCK_BYTES, BLOCK_DEVICE, BLOCK_WORDS = range(5)
LEGACY_STREAM = 1  # The driver, DLPack and the CUDA array interface all use this number.
CUDA_OUT_OF_MEMORY = 2

# A plan. A launch fills a table of values: the fetched arguments, outputs, workspace and zero.
#     plan    := header, handler for each status, fetch*, overlap*, output*, step*
#     fetch   := position, kind
#     overlap := value, value, least and greatest difference at which they overlap, harmless one
#     output  := bytes, layout
#     step    := header, (value, offset) for each argument, sizes
(
    HANDLERS,
    FETCHES,
    OVERLAPS,
    OUTPUTS,
    STEPS,
    WORKSPACE_BYTES,
    SCRATCH_OFFSET,
    MAX_ARGUMENTS,
    RELEASES_GIL,
    RESULT_TYPE,
    RETURNED_POSITION,
    CLOCK,
    GPU,  # The address of its words, or 0 for the CPU.
    IF_MISALIGNED,  # If the kernels need arrays that start on 16 bytes: what takes other calls.
    PLAN_HEADER,
) = range(15)
# A CPU's kernels take each number as a word. A GPU's take a float32 or a bool as it is.
ARRAY, INTEGER, TRUTH, REAL, SINGLE = range(5)
# On a GPU, a step's tasks are blocks, its threads and scratch are each block's, and its status is 0
# unless it is a check. It has no grain, and that word says which argument is the status word.
FUNCTION, TASKS, THREADS, GRAIN, SCRATCH_BYTES, STATUS, ARGUMENTS, STEP_WORDS, STEP_HEADER = range(
    9
)
STATUS_ARGUMENT = GRAIN

# Why a launch failed. A graph's check k has the status `FAILED_CHECK + k`.
OVERLAP, NUMBER_TOO_LARGE, NO_VALUES, OUT_OF_MEMORY, FAILED_CHECK = range(1, 6)
# A failure of the driver is negative: -(its `CUresult` * DRIVER_FUNCTIONS + the function's number).
MISALIGNED = 2**31

# A trace. Each value has a word in each of six columns; the steps refer to values by position.
#     step := ~position and address of its op, then a position and an offset for each operand
# A step's results are the values right after its op. Stubs append to the state's `TRACE`.
(
    THREAD,
    DEVICE,
    VALUES,
    WORDS,
    FLUSHERS,  # The number of flushes under way. One that releases the GIL holds the lock.
    CALL,  # The address of the function, the arguments and the keywords of the open call.
    RUNS_USER_CODE,  # Whether shared memory may change between an op and the flush.
    USED,  # Whether this call has done anything with a tensor.
    FAILED,  # The values of a trace whose cached plan failed, until Python takes them.
    FAILED_STATUS,  # Why that plan failed.
    HAS_SAVEPOINT,  # Python expects a failure, so it must run the trace itself.
    UNCHECKED_BYTES,  # The bytes added since `check_memory` last ran.
    NEEDED,  # The bytes that eager mode would hold in results, as `check_memory` last found.
    AVAILABLE,  # How many bytes are known to be free.
    TRACE_HEADER,
) = range(15)
MAX_VALUES, MAX_WORDS = 8192, 32768
# In bytes: how often a trace's memory is checked, how much dropped input it may keep alive, and how
# much is assumed to be free. Kernels take far longer on this much than a flush or a probe does.
CHECK_INTERVAL, MAX_HELD, ASSUMED_FREE = 2**23, 2**25, 2**23
ASSUMED_FREE_ON_GPU = 2**28
# The emergency reserve is mapped but never touched, and is released if the assumed memory is not
# there. Until it can be mapped again, every op is checked and nothing is assumed to be free.
RESERVE_BYTES = 2 * (CHECK_INTERVAL + ASSUMED_FREE)
# The storages are in a hash table. `BUCKETS` has each bucket's latest value, and `EARLIER` has for
# each value the one before it in its bucket, or -1.
OBJECTS, IDENTITIES, ORIGINS, DTYPES, USAGES, EARLIER, BUCKETS, STEP_LIST = range(
    TRACE_HEADER, TRACE_HEADER + 8 * MAX_VALUES, MAX_VALUES
)
TRACE_WORDS = STEP_LIST + MAX_WORDS + MAX_VALUES + 1
# How a trace uses a storage. ALIASED means that it reaches the memory through another storage.
UNTOUCHED, READ, ALIASED, WRITTEN, PRODUCED = range(5)

# A stub: what is needed to append one op to a trace.
#     stub    := header, operand*, result*
#     operand := dtype, then as in `overlap`, against the operand that is written
#     result  := bytes, layout, dtype
STEP, STUB_DEVICE, OPERANDS, RESULTS, TARGET, FALLBACK, ARRAY_TYPE, LAZY_STORAGE_TYPE = range(8)
RESULT_BYTES, ON_CPU, STUB_HEADER = range(8, 11)
MAX_COUNTED_BYTES = 2**47  # A larger size counts as this, so that sums of sizes do not overflow.
ANY_NUMBER, AN_INT = range(2)  # In place of a dtype.
# Why a stub did not trace an op, besides `OVERLAP`: it needs an empty trace, it is a case for
# Python, or the trace's `NEEDED` bytes may not be free. For a GPU, Python must find that out.
MUST_FLUSH, DECLINED, MAY_NOT_FIT = range(OVERLAP + 1, OVERLAP + 4)

# A context: the addresses of the objects that a compiled call uses.
(
    OWN_TRACE,
    TUPLE_ITEMS,  # Where a tuple's items start, in bytes.
    TRUE,
    NONE,
    EXCEPTION,
    TRACER,
    TRACERS,
    ACTIVE_MODES,
    JOURNALS,
    KNOWN_PLANS,
    TRY_LOCK,
    UNLOCK,
    FLUSH,
    IF_UNUSED,  # Called with the arguments and the result of a call that used no tensor.
    IF_BUSY,  # Unless it is None, it takes the call when a tracer or a mode is active.
) = range(15)

# The events of memory planning: block k is first used (k), a step ends, or it is freed (-2 - k).
END_OF_STEP = -1

# A template. Registers 0 and 1 hold its two arguments, and each instruction sets the next one. An
# operand is a register, or minus the position of a constant.
#     template    := header, instruction*, constant*, the operands of lists
#     instruction := kind, operand, operand, operand
INSTRUCTIONS, RETURNED, LISTS, TEMPLATE_HEADER = range(4)
# Arithmetic, which misses on an overflow.
MULTIPLY_ADD, QUOTIENT, REMAINDER, LEAST, GREATEST = range(5)
# Guards. MATCH takes the start and length of a list, and a tuple whose items must equal those.
WITHIN, DIFFERENT, MATCH = range(5, 8)
ITEM, UNBOX = range(8, 10)
# These make an object, which the register owns. The last two take a list.
BOX, CALL_FUNCTION, MAKE_TUPLE, MAKE_BYTES = range(10, 14)
