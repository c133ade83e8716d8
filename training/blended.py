"""Write the weighted mean of a network's weights before and after a further run."""

import argparse

import torch

import csaol_torch as cs

if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    for name in ("before", "after", "out"):
        options.add_argument(name)
    options.add_argument("share", type=float, help="of the later weights")
    given = options.parse_args()
    before, net = cs.load(given.before), cs.load(given.after)
    facts = net.provenance | {"share_of_the_last_run": given.share}
    with torch.no_grad():
        for old, new in zip(before.parameters(), net.parameters(), strict=True):
            new.lerp_(old, 1 - given.share)
    cs.save(net, given.out, training=facts)
