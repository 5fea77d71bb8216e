"""The functions of CPython and libc that native code calls, as in `c.Py_IncRef(x)`.

Arguments are integers or pointers. A double is returned as its bits, and an ignored result as 0.
Only the low 32 bits of a result are defined if its C type is `int`.
"""

from typing import TYPE_CHECKING

from llvmlite import ir

from flowjit.lowering.numba.values import WORD, Code, LLVMValue
from flowjit.runtime.native.intrinsics import Words, intrinsic

RETURNS_WORD = """
    PyByteArray_AsString PyBytes_AsString PyBytes_FromStringAndSize PyBytes_Size PyCFunction_NewEx
    PyDict_GetItem PyDict_GetItemWithError PyDict_Next PyDict_Size PyErr_CheckSignals
    PyErr_GivenExceptionMatches PyErr_NoMemory PyErr_Occurred PyEval_SaveThread PyGC_Disable
    PyIter_Next PyList_Append PyList_New PyLong_AsLongLong PyLong_FromLongLong
    PyLong_FromUnsignedLong PyMem_Malloc PyObject_Call PyObject_GetAttr PyObject_Hash
    PyObject_RichCompareBool PyObject_SetAttr PyObject_Vectorcall PyObject_VectorcallMethod
    PySet_Add PySet_Contains PySet_Discard PySet_Size PyThread_allocate_lock
    PyThread_get_thread_ident PyThread_start_new_thread PyTuple_GetItem PyTuple_New
    PyType_GenericAlloc PyType_IsSubtype PyWeakref_NewRef getpagesize mmap
""".split()
RETURNS_DOUBLE = ["PyFloat_AsDouble"]
RESULT_IGNORED = """
    PyDict_DelItem PyDict_SetItem PyErr_Clear PyErr_Fetch PyErr_Restore PyEval_RestoreThread
    PyGC_Enable PyMem_Free PyObject_Free PyObject_GC_UnTrack PyThread_acquire_lock
    PyThread_release_lock PyTuple_SetItem Py_DecRef Py_IncRef clock_gettime free madvise munmap
    posix_memalign sched_yield
""".split()
FUNCTIONS = RETURNS_WORD + RETURNS_DOUBLE + RESULT_IGNORED


def _declare(name: str) -> Words:
    def call(code: Code, *words: LLVMValue) -> LLVMValue:
        if name in RETURNS_DOUBLE:
            return code.b.bitcast(code.call(name, ir.DoubleType(), *words), WORD)
        result = code.call(name, WORD if name in RETURNS_WORD else ir.VoidType(), *words)
        return result if name in RETURNS_WORD else None

    return intrinsic(call)


globals().update({name: _declare(name) for name in FUNCTIONS})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Words: ...
