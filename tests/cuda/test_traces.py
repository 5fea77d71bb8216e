"""Shared memory, a lack of memory and dumps leave a GPU's tensors as they do the CPU's."""

import pytest

import flowjit as flow


def test_a_read_of_shared_memory_sees_the_values_at_its_call(gpu):
    own = flow.zeros(3, device="cuda")
    shared = flow.from_dlpack(own.__dlpack__())

    @flow.compile
    def total(result):
        for k in (1, 2, 3, 4):
            own.fill_(k)
            result += shared
        return result

    assert total(flow.zeros(3, device="cuda")).tolist() == [10] * 3


def test_a_lack_of_memory_leaves_what_eager_mode_does(gpu):
    state = {"mean": flow.zeros(3, device="cuda")}

    @flow.compile
    def step():
        state["mean"] = state["mean"] + 1
        large = state["mean"][:1].expand(2**42) + 1
        state["mean"] = state["mean"] + 1
        return large

    with pytest.raises(flow.cuda.OutOfMemoryError, match="add: not enough memory"):
        step()
    assert state["mean"].tolist() == [1] * 3


def test_a_dump_takes_its_writes_back(gpu):
    weight = flow.zeros(3, device="cuda")
    assert "@add" in flow.dump(lambda x: weight.add_(x)[0].item(), flow.ones(3, device="cuda"))
    assert weight.tolist() == [0] * 3


@pytest.mark.parametrize("reads", [False, True])
def test_a_dump_follows_tensors_between_devices(gpu, reads):
    weight = flow.ones(3, device="cuda")

    @flow.compile
    def function(x):
        return ((x.cuda() * weight).cpu() + (x[0].item() if reads else 1.0)).cuda()

    text = flow.dump(function, flow.ones(3)).split("\n\n")[0]
    assert [x.split(" : ")[0].strip() for x in text.splitlines()[1:-1]] == [
        *("param %weight", "%0 = call @copy(%x)", "%1 = call @mul(%0, %weight)"),
        *("%2 = call @copy(%1)", "%3 = call @add(%2, 1.0)", "%4 = call @copy(%3)", "return %4"),
    ]
    assert flow.dump(function, flow.ones(3), stage="dot").count(" -> ") == 7
    assert "mul for cuda:" in flow.dump(function, flow.ones(3), stage="loops")
