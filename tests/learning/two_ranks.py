"""Run by `test_distributed.py` under torchrun: each rank saves what it has learned."""

import sys

import torch
from helpers import network, operator
from skimage import data
from torch import distributed

import csaol_torch as cs
from csaol_torch.cli.common import process_group


def steps(batches, group):
    """The weights after `fit`'s own steps, and after `RiemannianSGD`'s."""
    fitted, stepped, loss = operator(), operator(), cs.CosparseLoss()
    cs.fit(fitted, iter(batches), process_group=group, progress=False)
    optimizer = cs.RiemannianSGD(stepped.parameters(), 0.05, window=2, process_group=group)
    for batch in batches:

        def closure(batch=batch):
            optimizer.zero_grad()
            (cost := loss(stepped, batch)).backward()
            return cost

        optimizer.step(closure)
    return torch.cat([*fitted.factors, *stepped.factors]).detach()


def under_ddp(name):
    """A shipped network after two steps of a plain loop, on each rank's own noise."""
    net = torch.nn.parallel.DistributedDataParallel(cs.load(name))
    optimizer = torch.optim.SGD(net.parameters(), 1e-3)
    for step in range(2):
        optimizer.zero_grad()
        noisy = cs.add_noise(torch.eye(16)[None, None], 0.1, seed=step + 2 * distributed.get_rank())
        (net(noisy, 0.1) - torch.eye(16)).square().sum().backward()
        optimizer.step()
    return net.module


def joined_batches():
    return cs.PatchStream(data.camera(), (3, 3), batch_size=60).take(6)


def main(folder):
    batches = joined_batches()
    with process_group(torch.device("cpu")) as group:
        rank, shared = distributed.get_rank(), {"process_group": group, "progress": False}
        op, net, stream = operator(seed=rank), network(), cs.PatchStream(data.camera(), (3, 3))
        results = {"patches": stream.take(1)}
        results["steps"] = steps(batches.chunk(2, 1)[rank], group)
        cs.fit(op, stream, max_steps=250, **shared)
        cs.train_denoiser(net, data.camera(), steps=3, crop=16, **shared)
        results["unrolled"] = unrolled = cs.UnrolledReconstructor(network(), 2)
        halved = cs.Downsampling(2)
        cs.train_reconstructor(unrolled, data.camera(), halved, steps=3, crop=16, **shared)
        results["shipped"] = under_ddp("grey-fast-v4")
        torch.save(results | {"op": op, "net": net}, f"{folder}/{rank}.pt")


if __name__ == "__main__":
    main(sys.argv[1])
