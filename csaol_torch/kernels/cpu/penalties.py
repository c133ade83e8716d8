"""The two penalties of `csaol_torch.cost` with their gradients, compiled, in float64."""

import math

import numba
import numpy as np

_compiled = numba.njit(
    cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy"
)


@_compiled
def _multiply(left: np.ndarray, right: np.ndarray, scale: float, out: np.ndarray) -> None:
    """out += scale · left · rightᵀ, four dot products at a time."""
    last = len(right) - 1
    for i in range(len(left)):
        for j in range(0, last + 1, 4):
            j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
            a = b = c = d = 0.0
            for k in range(left.shape[1]):
                value = left[i, k]
                a += value * right[j, k]
                b += value * right[j1, k]
                c += value * right[j2, k]
                d += value * right[j3, k]
            out[i, j] += scale * a
            out[i, j1] += scale * b * (j + 1 <= last)
            out[i, j2] += scale * c * (j + 2 <= last)
            out[i, j3] += scale * d * (j + 3 <= last)


@_compiled
def _transpose(matrix: np.ndarray) -> np.ndarray:
    result = np.empty((matrix.shape[1], len(matrix)))
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            result[j, i] = matrix[i, j]
    return result


@_compiled
def factor_of(point: np.ndarray, shapes: np.ndarray, index: int) -> np.ndarray:
    """A view of one factor in a flat array."""
    start = 0
    for earlier in range(index):
        start += shapes[earlier, 0] * shapes[earlier, 1]
    rows, columns = shapes[index, 0], shapes[index, 1]
    return point[start : start + rows * columns].reshape(rows, columns)


@_compiled
def rank_penalty(factor: np.ndarray, weight: float, gradient: np.ndarray, wanted: bool) -> float:
    """−weight · log det(FᵀF/m), by Gauss-Jordan elimination; its gradient is added if `wanted`."""
    rows, size = factor.shape
    columns, matrix = _transpose(factor), np.zeros((size, size))
    _multiply(columns, columns, 1 / rows, matrix)
    logarithm, pivot_row = 0.0, np.empty(size)
    for k in range(size):
        pivot = matrix[k, k]
        if not pivot > 0:
            return math.inf
        logarithm += math.log(pivot)
        matrix[k, k] = 1
        for j in range(size):
            pivot_row[j] = matrix[k, j] / pivot
        for i in range(0 if wanted else k + 1, size):
            share, matrix[i, k] = matrix[i, k], 0
            for j in range(size):
                matrix[i, j] -= share * pivot_row[j]
        for j in range(size):
            matrix[k, j] = pivot_row[j]
    if wanted:
        _multiply(factor, matrix, -2 * weight / rows, gradient)
    return -weight * logarithm


@_compiled
def coherence_penalty(
    point: np.ndarray, shapes: np.ndarray, weight: float, gradient: np.ndarray, wanted: bool
) -> float:
    """weight · r. Factors fill the last of three places; an empty place is a 1×1 factor."""
    count, most = len(shapes), 1
    for index in range(count):
        most = max(most, shapes[index, 0])
    cosines, slopes = np.ones((3, 1 + most * most // 2)), np.zeros((3, 1 + most * most // 2))
    sizes, lengths = np.ones(3), np.ones(3, np.int64)
    for index in range(count):
        factor, place = factor_of(point, shapes, index), 3 - count + index
        gram, sizes[place] = np.zeros((len(factor), len(factor))), len(factor)
        _multiply(factor, factor, 1.0, gram)
        for k in range(len(factor)):
            for j in range(k):
                cosines[place, lengths[place]] = gram[k, j]
                lengths[place] += 1

    total = 0.0
    for a in range(lengths[0]):
        for b in range(lengths[1]):
            first, second = cosines[0, a] ** 2, cosines[1, b] ** 2
            repeats = (2 if a else sizes[0]) * (2 if b else sizes[1])
            outer, by_outer = first * second, 0.0
            if a or b:
                total += repeats * sizes[2] * math.log(max(1 - outer, 0.0))
                by_outer = sizes[2] / (1 - outer)
            for start in range(1, lengths[2], 32):  # one logarithm for each run of terms
                run, product = cosines[2, start : min(start + 32, lengths[2])], 1.0
                for c in range(len(run)):
                    product *= max(1 - outer * run[c] * run[c], 0.0)
                total += 2 * repeats * math.log(product)
            for step in range(lengths[2] - 1 if wanted else 0):
                square = cosines[2, step + 1] ** 2
                slope = 2 / (1 - outer * square)
                slopes[2, step + 1] += repeats * outer * slope
                by_outer += square * slope
            slopes[0, a] += repeats * second * by_outer
            slopes[1, b] += repeats * first * by_outer

    for index in range(count if wanted else 0):
        factor, place, pair = factor_of(point, shapes, index), 3 - count + index, 1
        gram = np.zeros((len(factor), len(factor)))
        for k in range(len(factor)):
            for j in range(k):
                gram[k, j] = gram[j, k] = slopes[place, pair] * cosines[place, pair]
                pair += 1
        _multiply(gram, _transpose(factor), weight, factor_of(gradient, shapes, index))
    return -weight * total / 2
