"""How `fit` takes its steps: by the kernels' line search, or by a torch optimizer."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..core import oblique
from ..core.devices import has_double
from ..core.tensors import require_finite
from ..kernels import descent, search
from ..kernels.choice import backend_for, confirmed, kernels
from ..kernels.spec import Objective
from ..nn.loss import CosparseLoss
from ..nn.operator import AnalysisOperator
from ..optim.conjugate import RiemannianCG
from ..optim.sgd import RiemannianSGD
from ..optim.stopping import Annealing
from .run import Run, load_optimizer

Loss = Callable[[AnalysisOperator, Tensor], Tensor]
WINDOW = 2000


def choose_stepper(op: AnalysisOperator, loss: Loss, optimizer: Any, run: Run) -> "Stepper":
    if optimizer is None:
        return SearchStepper(op, loss, None, run)
    groups = optimizer.param_groups
    same = [id(p) for group in groups for p in group["params"]] == [id(p) for p in op.weights]
    plain = type(optimizer) is RiemannianSGD and len(groups) == 1 and same and groups[0]["lr"] > 0
    if plain and groups[0]["manifold"] == "oblique" and _is_standard(op, loss):
        return SearchStepper(op, loss, optimizer, run)
    return OptimizerStepper(op, loss, optimizer, run)


def _is_standard(op: AnalysisOperator, loss: Loss) -> bool:
    trained = all(weight.requires_grad for weight in op.weights)
    return type(loss) is CosparseLoss and type(op) is AnalysisOperator and trained


def _objective_and_backend(op: AnalysisOperator, loss: Loss) -> tuple[Objective, str]:
    shapes, first = tuple((w.shape[0], w.shape[1]) for w in op.weights), op.weights[0]
    if not (isinstance(loss, CosparseLoss) and _is_standard(op, loss)):
        return Objective(shapes, 0, 0, 0), "reference"
    objective = Objective(shapes, *loss.weights_for(op))
    backend = "reference" if first.dtype == torch.float64 else backend_for(first)
    return objective, confirmed(backend, "descend", first.device, objective)


class SearchStepper:
    """Steps on a flat copy of the factors, under an optimizer's rule or else the adaptive one."""

    def __init__(
        self, op: AnalysisOperator, loss: Loss, optimizer: RiemannianSGD | None, run: Run
    ) -> None:
        self.op, self.loss, self.optimizer, self.run = op, loss, optimizer, run
        first = op.weights[0]
        dtype = torch.float64 if has_double(first.device) else torch.float32
        self.point = torch.cat(
            [oblique.normalize(w.detach().to(dtype)).flatten() for w in op.weights]
        )
        self.rule = optimizer.rule if optimizer else search.Rule()
        self.state = torch.from_numpy(
            optimizer.search_state if optimizer else search.new_state(WINDOW)
        )
        self.annealing = Annealing(self.point.clone())
        self.objective, self.backend = _objective_and_backend(op, loss)
        module, standard = kernels(self.backend), _is_standard(op, loss)
        self.evaluate = (
            functools.partial(module.evaluate, self.objective) if standard else self._by_autograd
        )
        self.descend = functools.partial(module.descend, self.objective)
        if not standard or run.group is not None:
            self.descend = functools.partial(
                descent.descend_on, self._averaged, self.objective.unpack
            )

    def _averaged(self, point: Tensor, batch: Tensor, gradient: bool) -> Tensor:
        return self.run.average(self.evaluate(point, batch, gradient))

    def _by_autograd(self, point: Tensor, batch: Tensor, gradient: bool) -> Tensor:
        self._write(point)
        with torch.set_grad_enabled(gradient):
            cost = self.loss(self.op, batch.reshape(-1, *self.op.patch_shape))
        parts = [cost.detach()]
        if gradient:
            trained = [weight for weight in self.op.weights if weight.requires_grad]
            found = iter(torch.autograd.grad(cost, trained, materialize_grads=True))
            parts += [
                next(found) if w.requires_grad else torch.zeros_like(w) for w in self.op.weights
            ]
        return torch.cat([part.flatten().to(point) for part in parts])

    @torch.no_grad()
    def _write(self, point: Tensor) -> None:
        for weight, factor in zip(self.op.weights, self.objective.unpack(point), strict=True):
            weight.copy_(factor)

    def advance(self, batches: Tensor) -> list[float]:
        return self.descend(self.rule, self.point, self.state, batches).tolist()

    def review(self) -> bool:
        """Anneal the adaptive rule, and say whether it has converged."""
        if self.optimizer:
            return False
        state, rows = self.state.numpy(), sum(self.op.filters)
        lower, converged = self.annealing.settled(self.point, int(state[search.COUNT]), rows)
        if lower and not converged:
            step = min(state[search.STEP], state[search.CEILING])
            state[search.CEILING] = step * self.annealing.FACTOR
        return converged

    def publish(self) -> None:
        self._write(self.point)
        if self.optimizer:
            self.optimizer.search_state = self.state.numpy()

    def state_dict(self) -> dict[str, Any]:
        return {"point": self.point, "search": self.state, "annealing": vars(self.annealing)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.point.copy_(state["point"])
        self.state.copy_(state["search"])
        for name, value in state["annealing"].items():
            setattr(self.annealing, name, value.to(self.point) if torch.is_tensor(value) else value)


class OptimizerStepper:
    """Steps by any torch optimizer, through its closure."""

    def __init__(self, op: AnalysisOperator, loss: Loss, optimizer: Any, run: Run) -> None:
        self.op, self.loss, self.optimizer, self.run = op, loss, optimizer, run
        self.objective, self.backend = _objective_and_backend(op, loss)

    def advance(self, batches: Tensor) -> list[float]:
        return [self._step(batch) for batch in batches]

    def _cost(self, batch: Tensor) -> Tensor:
        if self.backend == "reference":
            return self.loss(self.op, batch.reshape(-1, *self.op.patch_shape))
        point = torch.cat([oblique.normalize(w.double()).flatten() for w in self.op.weights])
        fixed, wanted = point.detach(), point.requires_grad
        found = kernels(self.backend).evaluate(self.objective, fixed, batch, wanted)
        # The second term is zero, and hands the kernel's gradient to autograd.
        return found[0] + (point - fixed) @ found[1:] if wanted else found[0]

    def _step(self, batch: Tensor) -> float:
        def value() -> Tensor:
            return self.run.average(self._cost(batch).detach())

        @torch.enable_grad()
        def closure() -> Tensor:
            self.optimizer.zero_grad()
            cost = self._cost(batch)
            require_finite(cost, "the cost of a batch")
            cost.backward()
            for group in self.optimizer.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self.run.average(parameter.grad)
            return self.run.average(cost.detach())

        trials = (
            {"value": value} if isinstance(self.optimizer, RiemannianSGD | RiemannianCG) else {}
        )
        return float(self.optimizer.step(closure, **trials))

    def review(self) -> bool:
        return getattr(self.optimizer, "converged", False)

    def publish(self) -> None:
        """The optimizer works on the operator itself."""

    def state_dict(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_optimizer(self.optimizer, state)


Stepper = SearchStepper | OptimizerStepper
