"""Write a network with some of another's stages, or with some twice, as a start for training."""

import argparse

import torch

import csaol_torch as cs


@torch.no_grad()
def restaged(net, kept):
    arguments = net.arguments() | {"stages": len(kept)}
    for name in {"dilations", "pooling"} & set(arguments):
        arguments[name] = [arguments[name][index] for index in kept]
    made, weights = type(net).from_arguments(**arguments), net.state_dict()
    made.load_state_dict(weights | {name: weights[name][kept] for name in ("base", "modes")})
    return made


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("model", help="an AdaptiveDenoiser or a FeatureDenoiser")
    options.add_argument("out")
    options.add_argument("runs", nargs="+", help="of stages, such as 0:8 for the first eight")
    arguments = options.parse_args()
    kept = [index for run in arguments.runs for index in range(*map(int, run.split(":")))]
    cs.save(restaged(cs.load(arguments.model), kept), arguments.out)


if __name__ == "__main__":
    main()
