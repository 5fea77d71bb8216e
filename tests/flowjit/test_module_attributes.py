"""A module's members are read from its tables at every access, and `parameters` walks them."""

from unittest.mock import patch

import pytest

import flowjit as flow
from flowjit import nn


class Holder(nn.Module):
    def __init__(self, **members):
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)


def parameter():
    return nn.Parameter(flow.ones(1))


def test_a_member_may_be_replaced_moved_or_removed_after_it_was_read():
    module, other = Holder(part=(first := parameter())), Holder()
    assert module.part is first and module.part is first
    assert not hasattr(other, "part") and not hasattr(Holder, "part") and "part" not in dir(other)
    module._parameters["part"] = second = parameter()
    assert module.part is second
    del module.part
    module.part = child = nn.ReLU()
    assert module.part is child and "part" in dir(module)
    del module.part
    with pytest.raises(AttributeError, match="'Holder' object has no attribute 'part'"):
        module.part  # noqa: B018
    module.part = 3
    assert module.part == 3


def test_a_subclass_or_a_mixin_still_decides_what_a_name_gives():
    class Doubling(Holder):
        def __getattr__(self, name):
            return super().__getattr__(name) * 2

    class Mixin:
        scale = 5

    class Mixed(Holder, Mixin): ...

    assert Holder(scale=parameter()).scale.item() == 1
    assert [Doubling(scale=parameter()).scale.item() for _ in range(2)] == [2, 2]
    assert Mixed().scale == Mixed.scale == 5


def test_reading_one_module_does_not_change_another():
    class Masking:
        @property
        def gain(self):
            return -1

    class Doubling:
        level = property(lambda self: self.stored, lambda self, x: setattr(self, "stored", 2 * x))

    class Masked(Holder, Masking): ...

    class Doubled(Holder, Doubling): ...

    class Derived(Holder): ...

    plain = Derived(gain=parameter(), level=parameter(), late=parameter())
    for _ in range(2):
        assert plain.gain.item() == plain.level.item() == plain.late.item() == 1
        masked = Masked()
        masked._parameters["gain"] = parameter()
        assert masked.gain == -1 and Doubled(level=3).level == 6
    with patch.object(Holder, "late", property(lambda self: 7), create=True):
        assert plain.late == 7


def test_parameters_follow_methods_that_are_set_on_an_instance():
    model = Holder(a=parameter(), child=Holder(b=parameter()))
    model.child.named_modules = lambda *_: iter(())
    assert len(list(model.parameters())) == 1
    model.named_parameters = lambda **_: iter(())
    assert list(model.parameters()) == []


def test_parameters_come_in_the_order_of_named_parameters():
    class Hiding(Holder):
        def named_modules(self, *args, **kwargs):
            return iter(())

    tied, shared = parameter(), Holder(a=parameter())
    model = Holder(x=Holder(y=shared, t=tied), w=parameter(), z=shared, last=Holder(t=tied))
    model.register_module("absent", None)
    for count in (3, 3):
        wanted = [id(x) for _, x in model.named_parameters()]
        assert list(map(id, model.parameters())) == wanted and len(wanted) == count
        model.hidden = Hiding(b=parameter())
