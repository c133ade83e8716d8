"""φ and its derivatives on one block of responses, for traced routines.

The formulas are those of `kernels.reference.influence`. Each class works on arrays of vectors in
the routine's scratch memory, with one vector for each response.
"""

import math
from collections.abc import Callable, Sequence

from ..spec import Stage
from .products import Matrix, mode_gradient, mode_product
from .simd import Code
from .symbols import Offset, Pointer, Vector


class Potential:
    """The derivative of a potential, applied to each response on its own."""

    def __init__(self, code: Code, stage: Stage, parameters: Sequence[Matrix]) -> None:
        self.code, self.stage, self.inverse_scale = code, stage, parameters[0]

    def _evaluate(self, n: Offset, z: Vector) -> tuple[Vector, Vector, Vector]:
        """φ(z) for response n, and its derivatives by z and by 1/scale."""
        if self.stage.influence == "l1":
            return z.where(">", 0, 1, z.where("<", 0, -1, z)), z.like(0), z.like(0)
        slope = self.inverse_scale[0, n]
        u = z * slope
        if self.stage.influence == "huber":
            below, square = u.where(">", 1, 1, u), u * u
            value = below.where("<", -1, -1, below)
            return value, square.where(">", 1, 0, slope), square.where(">", 1, 0, z)
        r = 1 / (1 + u * u)
        return u * r * (2 * slope), (2 * r - 1) * r * (2 * slope * slope), u * r * r * 4

    def early(self, n: Offset, z: Vector) -> Vector:
        """The part of φ that runs while a response is still in its register."""
        return self._evaluate(n, z)[0]

    def forward(self, z: Pointer, allocate: Callable[[], Pointer]) -> None:
        """The rest of φ, in place."""

    def backward(self, z: Pointer, q: Pointer, allocate: Callable[[], Pointer]) -> None:
        """Replace z by the gradient of ⟨q, φ(z)⟩, and q by φ(z)."""
        for n in self.code.loop(math.prod(self.stage.responses)):
            value, slope, by_inverse_scale = self._evaluate(n, z[n])
            self.inverse_scale.accumulate(0, n, (q[n] * by_inverse_scale).fold())
            z[n], q[n] = q[n] * slope, value


class Gate:
    """φ(z) = z·r·(w + c·r), where r = 1/(1 + s·e) and e mixes z² along each axis."""

    def __init__(self, code: Code, stage: Stage, parameters: Sequence[Matrix]) -> None:
        self.code, self.shape = code, stage.responses
        self.coefficients, *mixers = parameters
        self.mixers = [(axis, mixer) for axis, mixer in enumerate(mixers) if mixer.rows > 1]

    def early(self, n: Offset, z: Vector) -> Vector:
        return z

    def forward(self, z: Pointer, allocate: Callable[[], Pointer]) -> None:
        def square(n: Offset) -> Vector:
            value = z[n]
            return value * value

        def finish(n: Offset, energy: Vector) -> None:
            w, c, s = (self.coefficients[row, n] for row in range(3))
            r = (1 + s * energy).reciprocal()
            z[n] = z[n] * r * (w + c * r)

        read: Callable[[Offset], Vector] = square
        for axis, mixer in self.mixers[:-1]:
            mixed = allocate()
            mode_product(self.code, mixer, self.shape, axis, read, mixed.__setitem__)
            read = mixed.__getitem__
        axis, mixer = self.mixers[-1]
        mode_product(self.code, mixer, self.shape, axis, read, finish)

    def backward(self, z: Pointer, q: Pointer, allocate: Callable[[], Pointer]) -> None:
        code, count = self.code, self.coefficients.columns
        energies = [allocate() for _ in range(len(self.mixers) + 1)]
        direct = allocate()
        for n in code.loop(count):
            energies[0][n] = z[n] * z[n]
        links = list(zip(self.mixers, energies, energies[1:], strict=False))
        for (axis, mixer), before, after in links:
            mode_product(code, mixer, self.shape, axis, before.__getitem__, after.__setitem__)

        for n in code.loop(count):
            w, c, s = (self.coefficients[row, n] for row in range(3))
            energy, response, incoming = energies[-1][n], z[n], q[n]
            r = (1 + s * energy).reciprocal()
            inner = w + c * r
            gain = inner * r
            by_w = incoming * response * r
            by_c = by_w * r
            by_denominator = by_c * (inner + c * r) * -1
            for row, gradient in enumerate((by_w, by_c, by_denominator * energy)):
                self.coefficients.accumulate(row, n, gradient.fold())
            energies[-1][n], direct[n], q[n] = by_denominator * s, incoming * gain, response * gain

        def finish(n: Offset, by_square: Vector) -> None:
            z[n] = direct[n] + (z[n] + z[n]) * by_square

        # Each energy is overwritten by its gradient once the mixer that read it has its own.
        for (axis, mixer), before, after in reversed(links):
            mode_gradient(code, mixer, self.shape, axis, after, before)
            write = finish if before is energies[0] else before.__setitem__
            mode_product(code, mixer.T, self.shape, axis, after.__getitem__, write)
