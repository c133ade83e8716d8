"""Make the paper's Figures 1 to 4 and Tables I to III, with its settings and with the defaults.

A stopped run continues where it was. Everything goes to OUT/paper, or OUT/paper-quick.
"""

import functools
import math

import torch
from common import Record, images, parser, start
from paper import photographs, recovery
from paper.learners import QUICK, Scale, learn

import csaol_torch as cs
from csaol_torch import plots

PARTS = {
    "figures-1-2": photographs.figures_1_and_2,
    "table-1": recovery.table_1,
    "figure-4": recovery.figure_4,
    "shapes": recovery.other_shapes,
    "gap": photographs.gap,
    "table-2": recovery.table_2,
    "table-3": photographs.table_3,
}


class Study:
    """What the experiments share: their scale, their data, and what is already done."""

    def __init__(self, data, out, scale):
        self.data, self.out, self.scale = data, out, scale
        self.record, self.pictures = Record(out / "record.json"), images(data / "Train400")

    def patches(self, shape, center=False):
        """Three axes come from pictures that drift along their diagonal."""
        source = self.pictures
        if len(shape) == 3:
            source = [torch.stack([p[0].roll((n, n), (0, 1)) for n in range(8)]) for p in source]
        count = self.scale.signals
        stream = cs.PatchStream(source, shape, batch_size=min(count, 1000), center=center)
        return stream.take(math.ceil(count / 1000)).flatten(0, 1)

    def operator(self, factors):
        matrices = [torch.tensor(factor) for factor in factors]
        return cs.AnalysisOperator.from_factors(matrices, patch_shape=self.scale.patch)

    def learned(self, method, settings):
        """An operator from photographs, its costs and its seconds."""

        def run():
            samples = self.patches(self.scale.patch, center=settings == "defaults")
            op, result = learn(method, settings, samples, self.scale)
            costs = [round(cost, 2) for cost in result.costs]
            return [factor.tolist() for factor in op.factors], costs, result.seconds

        factors, *rest = self.record.get(f"photographs {method} {settings}", run)
        return self.operator(factors), *rest

    @functools.cached_property
    def truth(self):
        return self.learned("sepSGD", "paper")[0]

    def write(self, figure, name):
        plots.write(figure, self.out / f"{name}.png")


def reproduce(data, out, quick, parts=PARTS):
    study = Study(data, out / ("paper-quick" if quick else "paper"), QUICK if quick else Scale())
    for name in parts:
        if text := PARTS[name](study):
            (study.out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
    return study.out


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--quick", action="store_true", help="tiny sizes, to see that all runs")
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = start(options)
    print(f"wrote {reproduce(arguments.data, arguments.out, arguments.quick, arguments.parts)}")
