"""`optim.swa_utils`, beside PyTorch's."""

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.pytorch.test_more_optim import assert_same_rates

pytestmark = pytest.mark.mostly_interpreted(period=16)


@pytest.mark.parametrize("settings", [(8,), (3, "linear"), (0,)])
def test_rates(settings):
    assert_same_rates(lambda lib, x: lib.optim.swa_utils.SWALR(x, 0.05, *settings))


@pytest.mark.parametrize("use_buffers", [False, True])
def test_averaged_models(use_buffers):
    def averaged(lib):
        swa, rng = lib.optim.swa_utils, np.random.default_rng(0)
        model = lib.nn.BatchNorm1d(3).double()
        options = {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7)} if use_buffers else {}
        average = swa.AveragedModel(model, use_buffers=use_buffers, **options)
        batches = [[lib.tensor(rng.random((4, 3)))] for _ in range(3)]
        for (batch,) in batches:
            model.weight.data += model(batch).detach()[0]
            average.update_parameters(model)
        states = [{name: x.numpy().copy() for name, x in average.state_dict().items()}]
        swa.update_bn(batches, average)
        return [*states, {name: x.numpy() for name, x in average.state_dict().items()}]

    for ours, theirs in zip(averaged(flow), averaged(torch), strict=True):
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], 1e-6, err_msg=name)
