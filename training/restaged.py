"""Write a network with some of another's stages, or with some twice, as a start for training."""

import argparse

import torch

import csaol_torch as cs
from csaol_torch.nn import oriented


def stages_of(run, net):
    """Each stage's source and its `Spacing`."""
    if "/" in run:
        index, edge = map(int, run.split("/"))
        return [(index, net.spacings[index]._replace(pooling=edge))]
    return [(index, net.spacings[index]) for index in range(*map(int, run.split(":")))]


@torch.no_grad()
def restaged(net, stages):
    kept, spacings = map(list, zip(*stages, strict=True))
    dilations, pooling, strides, _ = zip(*spacings, strict=True)
    arguments = net.arguments() | {"stages": len(kept), "dilations": dilations, "pooling": pooling}
    arguments |= {"strides": strides} if "strides" in arguments else {}
    made, weights = type(net).from_arguments(**arguments), net.state_dict()
    made.load_state_dict(weights | {name: weights[name][kept] for name in ("base", "modes")})
    for place, (index, spacing) in enumerate(stages):
        if spacing.pooling != net.spacings[index].pooling:
            for flat in made.base[place], made.modes[place]:
                rows = flat.unflatten(-1, (-1, sum(oriented.widths(net.spec))))
                oriented.fields(net.spec, rows).synthesis.zero_()
    return made


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("model", help="an AdaptiveDenoiser or a FeatureDenoiser")
    options.add_argument("out")
    options.add_argument(
        "runs",
        nargs="+",
        help="0:8 is the first eight stages; 4/2 is an idle copy of a FeatureDenoiser's stage 4, "
        "on a picture of half the size",
    )
    arguments = options.parse_args()
    net = cs.load(arguments.model)
    stages = [stage for run in arguments.runs for stage in stages_of(run, net)]
    cs.save(restaged(net, stages), arguments.out)


if __name__ == "__main__":
    main()
