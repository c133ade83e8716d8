"""The sizes that each method takes."""

_LARGEST = {"moments": 100, "sos": 32}
_MATRICES = {"moments": 14, "sos": 20}
MOST_ATOMS = 16_384


def require_within_limits(
    method: str, size: int, atoms: int, what: str = "values a sample"
) -> None:
    """Refuse `atoms` atoms of `size` values, with the reason and the memory they would need."""
    if atoms < 1:
        raise ValueError(f"the number of atoms must be positive, not {atoms}")
    if method == "alternating":
        if atoms > MOST_ATOMS:
            raise ValueError(
                f"alternating takes at most {MOST_ATOMS:,} atoms: the Gram matrices of {atoms:,} "
                f"would need {_memory(6 * 4 * atoms**2)} of memory"
            )
        return
    count = size * (size + 1) // 2
    if size > _LARGEST[method]:
        raise ValueError(
            f"{method} takes at most {_LARGEST[method]} {what}, not {size}: it decomposes "
            f"{count:,}×{count:,} matrices{' hundreds of times' * (method == 'sos')}, and "
            f"would need {_memory(_MATRICES[method] * 8 * count**2)} of memory; use "
            f"{'moments' if size <= _LARGEST['moments'] else 'alternating'}"
        )
    most, reason = count - size, "fourth moments cannot tell more apart; use alternating"
    if method == "sos":
        most, reason = size, "it needs them orthogonal after whitening; use moments"
    if atoms > most:
        raise ValueError(
            f"{method} finds at most {most} atoms with {size} {what}, not {atoms}: {reason}"
        )


def _memory(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
