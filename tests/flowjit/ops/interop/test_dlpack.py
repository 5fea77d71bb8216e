"""DLPack against its specification, with a producer whose structures are packed by hand."""

import ctypes
import gc
import struct

import numpy as np
import pytest

import flowjit as flow


def _api(name, *signature):
    return ctypes.PYFUNCTYPE(*signature)((name, ctypes.pythonapi))


_new = _api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
_name = _api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_PRODUCERS = []  # They hold the deleters, so they must outlive the tensors.


class Producer:
    """The numbers 0 to 11. `flags=None` makes an unversioned capsule, and refuses new keywords."""

    def __init__(
        self, shape=(3, 4), strides=None, *, kind=(2, 32, 1), offset=0, flags=0, device=1, ndim=None
    ):
        self.data, self.deleted, self.asked = np.arange(12, dtype=np.float32), [], []
        self.device, self.versioned = device, flags is not None
        self.sizes = [None if x is None else np.array(x, np.int64) for x in (shape, strides)]
        self.deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(self.deleted.append)
        pointers = [0 if x is None else x.ctypes.data for x in (self.data, *self.sizes)]
        ndim = len(shape) if ndim is None else ndim
        body = struct.pack("QiiiBBHQQQ", pointers[0], device, 0, ndim, *kind, *pointers[1:], offset)
        owner = struct.pack("QQ", 0, ctypes.cast(self.deleter, ctypes.c_void_p).value)
        if self.versioned:
            self.packed = struct.pack("II", 1, 7) + owner + struct.pack("Q", flags) + body
        else:
            self.packed = body + owner
        self.memory = ctypes.create_string_buffer(self.packed, len(self.packed))
        name = b"dltensor_versioned" if self.versioned else b"dltensor"
        self.capsule = _new(ctypes.addressof(self.memory), name, None)
        _PRODUCERS.append(self)

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, stream=None, **options):
        self.asked.append(options)
        if options and not self.versioned:
            raise TypeError("unexpected keyword")
        return self.capsule


@pytest.mark.parametrize("flags", [0, None])
@pytest.mark.parametrize("kind", [(2, 32, 1), (4, 16, 1)])
def test_the_producer_gets_its_structure_back_once_and_unchanged(flags, kind):
    producer = Producer(kind=kind, flags=flags)
    row = flow.from_dlpack(producer)[1]
    assert _name(producer.capsule).startswith(b"used_dltensor")
    assert producer.memory.raw == producer.packed and not producer.deleted
    with pytest.raises(RuntimeError, match="consumed already"):
        flow.from_dlpack(producer)
    del row
    assert producer.deleted == [ctypes.addressof(producer.memory)]


def test_memory_outlives_the_finalizers_of_a_cycle():
    producer, seen = Producer(), []
    tensor = flow.from_dlpack(producer)

    class Holder:
        def __del__(self):
            seen.append(len(producer.deleted))

    holder = Holder()
    holder.cycle = holder, tensor
    del holder, tensor
    gc.collect()
    assert seen == [0] and len(producer.deleted) == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"shape": (2, 2), "offset": 8}, [[2, 3], [4, 5]]),
        ({"shape": (2, 2), "strides": (-1, 4), "offset": 4}, [[1, 5], [0, 4]]),
        ({"shape": None, "ndim": 0, "offset": 44}, 11),
        ({"shape": (2,), "device": 3}, [0, 1]),
        ({"shape": (0, 2)}, []),
    ],
)
def test_offsets_strides_and_pinned_memory(arguments, expected):
    producer = Producer(**arguments)
    assert flow.from_dlpack(producer).tolist() == expected


@pytest.mark.parametrize("flags", [1, None])
def test_memory_that_may_be_immutable_is_not_written(flags):
    producer, another = Producer(flags=flags), Producer(flags=flags)
    for source in (producer, another.capsule):
        with pytest.raises(RuntimeError, match="read-only"):
            flow.from_dlpack(source)[0].add_(1)
    assert producer.data.tolist() == another.data.tolist() == list(range(12))


def test_unversioned_capsules_of_mutable_arrays_are_written():
    for source in (np.zeros(2, np.float32), flow.zeros(2)):
        flow.from_dlpack(source.__dlpack__()).add_(1)
        assert source.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"kind": (5, 32, 1)}, TypeError, "complex32"),
        ({"kind": (1, 128, 1)}, TypeError, "uint128"),
        ({"kind": (2, 32, 4)}, TypeError, "float32x4"),
        ({"kind": (4, 32, 1)}, TypeError, "bfloat32"),
        ({"device": 8}, BufferError, "device type 8"),
        ({"ndim": 65}, BufferError, "not 65"),
        ({"shape": None, "ndim": 2}, BufferError, "shape"),
        ({"shape": (-1, 2)}, BufferError, r"shape \[-1, 2\]"),
        ({"shape": (2**40, 2**40)}, RuntimeError, "too large"),
    ],
)
def test_a_refused_capsule_can_go_to_another_library(arguments, error, message):
    producer = Producer(**arguments)
    with pytest.raises(error, match=f"from_dlpack: .*{message}"):
        flow.from_dlpack(producer)
    assert _name(producer.capsule) == b"dltensor_versioned" and not producer.deleted
    assert producer.memory.raw == producer.packed


@pytest.mark.parametrize("make", [np.zeros, flow.zeros])
@pytest.mark.parametrize("device", [None, "cpu", flow.device("cpu")])
@pytest.mark.parametrize("copy", [None, False, True])
def test_device_and_copy(make, device, copy):
    source = make(2)
    assert flow.from_dlpack(source, device=device, copy=copy).fill_(1).tolist() == [1, 1]
    assert source.tolist() == [0 if copy else 1] * 2


def test_a_copy_of_immutable_memory_can_be_written():
    producer = Producer((2,), flags=None)
    assert flow.from_dlpack(producer, copy=True).add_(1).tolist() == [1, 2]
    assert producer.data[0] == 0 and len(producer.deleted) == 1


def test_a_producer_on_an_unknown_device_is_asked_for_a_copy():
    producer = Producer((2,))
    producer.device = 8
    assert flow.from_dlpack(producer, device="cpu").tolist() == [0, 1]
    assert producer.asked == [{"max_version": (1, 0), "dl_device": (1, 0)}]


def test_read_only_memory_stays_so_when_it_is_passed_on():
    source = np.zeros(2)
    source.flags.writeable = False
    tensor = flow.from_dlpack(source)
    assert not np.from_dlpack(tensor).flags.writeable
    flow.from_dlpack(tensor.__dlpack__()).fill_(1)
    assert source.tolist() == [0, 0]
    with pytest.raises(BufferError, match="cannot be shared"):
        tensor.__dlpack__(copy=False)
