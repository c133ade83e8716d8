"""Sort a model's parameters by the manifold that they live on."""

from typing import Any

from torch import nn


def param_groups(model: nn.Module) -> list[dict[str, Any]]:
    """Sort the parameters of `model` into optimizer groups by their manifold.

    The "oblique" group has the factors of every operator, and the "euclidean" one the rest. A
    module declares its unit-row matrices with a method `oblique_parameters`. Empty groups are left
    out.
    """
    unit_rows = {
        id(parameter)
        for module in model.modules()
        for parameter in getattr(module, "oblique_parameters", tuple)()
    }
    groups = [
        {"params": [p for p in model.parameters() if (id(p) in unit_rows) == on], "manifold": name}
        for name, on in (("oblique", True), ("euclidean", False))
    ]
    return [group for group in groups if group["params"]]
