"""Pickles of the release open through the migration, and new ones hold only public paths."""

import copy
import pickle
import sys
from enum import Enum
from inspect import getsource, isclass, isfunction, isroutine
from typing import get_type_hints
from zipfile import ZipFile

import pytest

import flowjit as flow
from flowjit import _pickling
from tests.manual import MODULES
from tests.stored import objects
from tests.support import ROOT, python

FOLDER = ROOT / "tests" / "stored" / "0.1.0"
PUBLIC = {module.__name__ for module in MODULES}

# In reverse order, `ops` is looked up before `nn` has had a chance to import any of it.
RESOLVE_ALL = """
import pickle, pkgutil, sys

for old, public in map(str.split, open(sys.argv[1]).readlines()[::-1]):
    module, name = old.split(":")
    try:
        found = pickle.loads(f"\\x80\\x04c{module}\\n{name}\\n.".encode("latin1"))
    except (ImportError, AttributeError) as error:
        print(f"{old} no longer loads, and should be {public}: {error}")
    else:
        if found is not pkgutil.resolve_name(public):
            print(f"{old} should be {public}, but is {found}")
"""
ADVICE = (
    "Pickles of 0.1.0 would break. Mend today's name in flowjit/pickled_names.txt, and do not put "
    "another object at an old path.\n"
)


def test_each_released_name_is_the_same_public_object_in_a_new_process():
    failures = python("-c", RESOLVE_ALL, FOLDER / "names.txt").stdout
    assert not failures, ADVICE + failures


def test_each_entry_of_the_table_leads_somewhere():
    for module in _pickling._OLD_MODULES:
        for name in _pickling._new_paths(module):
            found = pickle.loads(f"c{module}\n{name}\n.".encode())
            assert callable(found), f"{ADVICE}{module}:{name} is {found}"


def contents(x):
    """The class and state of an object and of all that it holds, as data that can be compared."""
    if isinstance(x, flow.Tensor):
        return type(x), x.dtype, x.requires_grad, x.tolist()
    if isinstance(x, dict):  # The key of a hook is a bare object.
        return type(x), {k if type(k) in (str, int) else type(k): contents(x[k]) for k in x}
    if isinstance(x, list | tuple):
        return type(x), [contents(item) for item in x]
    if isinstance(x, Exception):
        return type(x), x.args
    if hasattr(x, "__self__") and not isclass(x):
        return x.__name__, contents(x.__self__)
    if isclass(x) or isroutine(x) or isinstance(x, Enum | flow.dtype) or x is objects.double:
        return x
    if hasattr(x, "__dict__"):
        return type(x), contents(vars(x))
    return type(x) if type(x) is object else x


@pytest.fixture(scope="module")
def fresh():
    return objects.instances()


def released(protocol):
    with ZipFile(FOLDER / "instances.zip") as archive:
        return pickle.loads(archive.read(f"{protocol}.pickle"))


@pytest.mark.parametrize("protocol", objects.PROTOCOLS)
def test_released_instances_equal_new_ones(protocol, fresh):
    for name, old in released(protocol).items():
        assert contents(old) == contents(fresh[name]), f"{name}: its attributes are stored data"


def test_released_instances_work_in_a_new_process():
    script = f"""
import pickle, zipfile
found = pickle.loads(zipfile.ZipFile({str(FOLDER / "instances.zip")!r}).read("2.pickle"))
import flowjit as flow

layer, x = found["user's layer"], flow.tensor([1.0, -1.0])
plain = flow.nn.functional.gelu(x @ layer.weight.T + layer.bias)
flow.testing.assert_close(layer(x), 4 * plain)
layer.handle.remove()
flow.testing.assert_close(layer(x), 2 * plain)
compiled = found["compiled"]
flow.testing.assert_close(compiled(x), compiled._orig_mod(x))
assert sorted(k for (batch,) in found["DataLoader"] for k in batch.tolist()) == [1, 2, 3]
assert list(found["DistributedSampler"]) and found["Lambda"](x).tolist() == [-1, 1]
assert found["Normalize"](flow.ones(1, 1, 1)).item() == 0.25
found["SequentialLR"].step()
assert found["SequentialLR"].get_last_lr() == [0.5]
assert found["max"].values.tolist() == [2, 4] and found["tensor's method"]().item() == 2
"""
    python("-c", script)


def private_paths(pickled):
    return sorted(pair for pair in objects.names_in(pickled) if pair[0] not in PUBLIC)


@pytest.mark.parametrize("protocol", objects.PROTOCOLS)
def test_public_objects_are_pickled_by_public_paths(protocol):
    for path, found in objects.public_objects():
        if "." in path.partition(":")[2] and not isfunction(found):
            continue  # A bound class method or a descriptor.
        pickled = pickle.dumps(found, protocol)
        assert not private_paths(pickled), path
        assert not (isfunction(found) or isclass(found)) or pickle.loads(pickled) is found, path


@pytest.mark.parametrize("protocol", objects.PROTOCOLS)
def test_instances_are_pickled_by_public_paths(protocol, fresh):
    for name, instance in fresh.items():
        pickled = pickle.dumps(instance, protocol)
        assert not private_paths(pickled), name
        assert contents(pickle.loads(pickled)) == contents(instance), name


def test_instances_can_be_copied(fresh):
    for name, instance in fresh.items():
        assert contents(copy.deepcopy(instance)) == contents(instance), name


def test_each_public_class_has_an_instance_in_these_tests(fresh):
    kinds = {kind for x in fresh.values() for kind in type(x).__mro__}
    classes = [x for _, x in objects.public_objects() if isclass(x)]
    untested = {
        x.__name__
        for x in classes
        if x not in kinds and x.__module__ in PUBLIC and not issubclass(x, Exception)
    }
    without_instances = {
        "Buffer",
        "Function",
        "Variable",
        "group",
        *(x for x in untested if x.endswith("Tensor")),
    }
    without_instances |= {"_DependentProperty", "lazy_property"}  # A property belongs to a class.
    tied_to_a_process = {"Element", "Event", "KernelRow", "ProcessGroup", "Work"}
    saved_as_files = {"ExportedProgram", "ProgramModule"}  # See `export/test_file.py`.
    assert sorted(untested - without_instances - tied_to_a_process - saved_as_files) == []


def test_an_import_statement_does_not_find_an_old_module(monkeypatch):
    monkeypatch.delitem(sys.modules, "flowjit.ops.exchange", raising=False)
    with pytest.raises(ModuleNotFoundError):
        exec("import flowjit.ops.exchange")
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(b"cflowjit.ops.nothing\nadd\n.")
    with pytest.raises(AttributeError, match="attribute 'add'"):
        pickle.loads(b"cflowjit.ops.exchange\nadd\n.")


def test_public_paths_leave_source_and_annotations_readable():
    assert "def gelu(" in getsource(flow.nn.functional.gelu)
    assert "F.linear(" in getsource(flow.nn.Linear.forward)
    with pytest.raises(OSError):  # It must not give other lines of the public module.
        getsource(flow.nn.ReLU)
    bases = flow.nn.Module, flow.optim.Optimizer, flow.utils.data.Dataset, flow.autograd.Function
    for _, found in objects.public_objects():
        if isclass(found) and issubclass(found, bases):
            get_type_hints(found)  # A user's dataclass that derives from one may ask for these.
