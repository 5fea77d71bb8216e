"""Each rank of `test_distributed.py` runs this with pytest, for the sake of its fixtures."""

import flowjit as flow
import flowjit.distributed as dist
from flowjit import nn


def test_cuda_tensors_go_through_the_host(gpu):
    dist.init_process_group()
    rank = dist.get_rank()
    dist.all_reduce(x := flow.tensor([1.0, rank]).cuda())
    assert x.device.index == rank and x.tolist() == [2, 1]
    model = nn.Linear(2, 1, bias=False).cuda()
    nn.init.constant_(model.weight, 3 + rank)
    nn.parallel.DistributedDataParallel(model, [rank])(flow.tensor([[1.0, rank]])).sum().backward()
    assert model.weight.tolist() == [[3, 3]]
    assert model.weight.grad.is_cuda and model.weight.grad.tolist() == [[1, 0.5]]
    dist.destroy_process_group()
