"""How a model was trained, tied to the weights that it was trained to."""

import hashlib
from collections.abc import Mapping
from typing import Any

from torch import nn


def _digest(model: nn.Module) -> str:
    """The same on every device, and in single or double precision."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        if not tensor.is_meta:
            values = tensor.detach().cpu()
            digest.update((values if values.is_complex() else values.float()).numpy().tobytes())
    return digest.hexdigest()


def record(model: nn.Module, facts: Mapping[str, Any]) -> None:
    """State that `facts` describe the model's weights as they are now."""
    vars(model).update(provenance=dict(facts), _described_weights=_digest(model))


def of(model: nn.Module) -> dict[str, Any]:
    """What was recorded. If the weights have changed since, it says so, and holds the old facts."""
    facts, digest = vars(model).setdefault("provenance", {}), _digest(model)
    if vars(model).setdefault("_described_weights", digest) != digest:
        record(model, {"changed_after": facts.get("changed_after", facts)} if facts else {})
    return vars(model)["provenance"]


class Recorded(nn.Module):
    """A module whose `provenance` stays true when its weights change."""

    provenance = property(of, record, doc="How the present weights were trained, as a dictionary.")
