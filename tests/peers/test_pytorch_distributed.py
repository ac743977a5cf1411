"""Training through `torch.compile` on two local ranks, beside eager mode on the same ranks."""

import copy
import os
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import kiln.pytorch

RANKS = 2
WIDTH = 512  # so that each block fills one of DDP's smallest buckets, of 1 MiB
STRICT = {"backend": kiln.pytorch.backend, "options": {"fallback": False}}


def join_group(rank, store):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", KILN_TUNING="off")
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", store=dist.FileStore(store, RANKS), rank=rank, world_size=RANKS, timeout=timedelta(minutes=3)
    )


@pytest.fixture(scope="module")
def on_each_rank(tmp_path_factory, device):
    """Calls a function in each rank's process, and returns the results. The ranks share one device."""
    store = str(tmp_path_factory.mktemp("rendezvous") / "store")
    context = torch.multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torch.distributed.fsdp"])
    pools = [ProcessPoolExecutor(1, context, join_group, (rank, store)) for rank in range(RANKS)]

    def run(function, *arguments):
        calls = [pool.submit(function, torch.device(device), *arguments) for pool in pools]
        return [call.result() for call in calls]

    yield run
    run(leave_group)
    for pool in pools:
        pool.shutdown()


def leave_group(device):
    dist.destroy_process_group()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.linear(self.norm(x)).tanh()


def replicated(model, device, compiles):
    """Dynamo cuts the graph between the buckets, so that each is reduced as soon as it is ready."""
    wrapped = DistributedDataParallel(model, bucket_cap_mb=1)
    return torch.compile(wrapped, **STRICT) if compiles else wrapped


def sharded(model, device, compiles):
    mesh = init_device_mesh(device.type, (RANKS,))
    for block in model:
        if compiles:
            block.compile(**STRICT)
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def local(x):
    return (x.to_local() if isinstance(x, DTensor) else x).detach().cpu().numpy().copy()


def train(device, distribute):
    """Each step's loss, gradients, new weights and predictions: compiled, and then eager."""
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    torch.manual_seed(0)
    initial, runs = nn.Sequential(Block(), Block()).to(device), []
    torch.manual_seed(dist.get_rank())
    batches = torch.randn(3, 8, WIDTH, device=device)
    for compiles in (True, False):
        model = distribute(copy.deepcopy(initial), device, compiles)
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        runs.append([])
        for x in batches:
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            gradients = [local(each.grad) for each in model.parameters()]
            optimizer.step()
            weights = [local(each) for each in model.parameters()]
            with torch.no_grad():
                runs[-1].append((local(loss), gradients, weights, local(model(x))))
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] >= 2  # for training, and for inference
    return runs


@pytest.mark.parametrize("distribute", [replicated, sharded], ids=["DDP", "FSDP2"])
def test_training_matches_eager(on_each_rank, distribute):
    for got, wanted in on_each_rank(train, distribute):
        torch.testing.assert_close(got, wanted)


def communicate(device):
    def step(x):
        total = collectives.all_reduce(x * 2, "sum", dist.group.WORLD)
        largest = x + 1
        dist.all_reduce(largest, dist.ReduceOp.MAX)
        gathered = x.new_empty(RANKS * len(x))
        dist.all_gather_into_tensor(gathered, total - x)
        return total + 1, -largest, gathered[1:] * 10

    x = torch.tensor([1.0, 2.0], device=device) + 2 * dist.get_rank()
    return [each.tolist() for each in torch.compile(step, fullgraph=True, **STRICT)(x)]


def test_collectives_in_a_graph_are_no_fallback(on_each_rank, device):
    if device != "cpu":
        pytest.skip("PyTorch 2.11's functional all_gather crashes on a GPU's tensors over gloo")
    assert on_each_rank(communicate) == [[[9, 13], [-4, -5], [100, 50, 80]]] * RANKS
