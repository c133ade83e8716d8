"""What the training loops share: ranks, progress bars and checkpoints."""

import json
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed
from tqdm.auto import tqdm

from ..core import provenance
from ..core.files import PathLike, check_writable
from ..models.files import Model, load_with_state, save
from ..models.registry import architecture_of, arguments_of


class Run:
    """One training run, on one process or on each rank of `group`.

    `settings` are all that the result depends on; a checkpoint with other settings is refused.
    """

    def __init__(
        self, model: Model, group: Any, checkpoint: PathLike | None, interval: float
    ) -> None:
        self.model, self.group, self.interval = model, group, interval
        self.path = None if checkpoint is None else Path(checkpoint)
        self.rank = 0 if group is None else distributed.get_rank(group)
        self.ranks = 1 if group is None else distributed.get_world_size(group)
        self.settings: dict[str, Any] = {"architecture": arguments_of(model), "ranks": self.ranks}
        self.started_from = provenance.of(model)
        self.saved_at = time.monotonic()
        if self.path:
            check_writable(self.path)
            architecture_of(model)
        for parameter in model.parameters() if group is not None else ():
            distributed.broadcast(parameter.detach(), group=group, group_src=0)

    def average(self, values: Tensor) -> Tensor:
        """The mean over the ranks, in place."""
        if self.group is not None:
            try:
                distributed.all_reduce(values, group=self.group)
            except RuntimeError as error:
                raise ConnectionError(
                    f"rank {self.rank} has lost another rank, so training ends; it can be resumed "
                    f"from its last checkpoint ({str(error).splitlines()[0][:200]})"
                ) from error
            values /= self.ranks
        return values

    def agreed(self, number: float) -> float:
        """`average` for a number, which one process knows without asking its device."""
        if self.group is None:
            return number
        return float(self.average(torch.tensor(number, device=device_of(self.model))))

    def bar(self, shown: bool, **options: Any) -> tqdm:
        return tqdm(
            disable=not shown or self.rank > 0, unit=" steps", dynamic_ncols=True, **options
        )

    def resume(self, *inherited: str) -> Any:
        """Load the checkpoint's weights and return its state, or None if there is none yet.

        The settings named in `inherited` are taken from the checkpoint.
        """
        if self.path is None:
            raise ValueError("resume needs the path of a checkpoint")
        if not self.path.exists():
            return None
        model, state = load_with_state(self.path)
        if state is None:
            raise ValueError(f"{self.path} is a finished model, not a checkpoint")
        self.settings |= {name: state["settings"].get(name) for name in inherited}
        for name, value in json.loads(json.dumps(self.settings)).items():
            if (saved := state["settings"].get(name)) != value:
                raise ValueError(
                    f"cannot resume from {self.path}: it has {name} = {saved}, and this run {value}"
                )
        self.model.load_state_dict(model.state_dict())
        return state

    def checkpoint_due(self) -> bool:
        writes = self.path is not None and self.rank == 0
        return writes and time.monotonic() - self.saved_at >= self.interval

    def checkpoint(self, **state: Any) -> None:
        assert self.path is not None
        save(
            self.model,
            self.path,
            training=self.settings,
            state={"settings": self.settings, **state},
        )
        self.saved_at = time.monotonic()

    def sign(self, **facts: Any) -> None:
        """Record this run, and what it started from, as the model's provenance."""
        start = {"started_from": self.started_from} if self.started_from else {}
        provenance.record(self.model, self.settings | facts | start)


def device_of(model: Model) -> torch.device:
    return next(model.parameters()).device


def load_optimizer(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Load a state that has been through JSON, which turns integer keys into strings."""
    state = {int(index): entry for index, entry in saved["state"].items()}
    optimizer.load_state_dict({**saved, "state": state})
