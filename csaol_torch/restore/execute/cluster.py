"""Hand blocks to the workers of a `dask.distributed` cluster."""

import operator
import warnings
from collections.abc import Callable, Generator, Iterable
from typing import Any

from ...core.extras import needed


def on_cluster(
    work: Callable[[Any], Any], tasks: Iterable[Any], address: str
) -> Generator[Any, None, None]:
    """The results of `work` for each task, as they come. `work` itself is sent once."""
    distributed = needed("distributed", "cluster", "a scheduler")
    dask = needed("dask", "cluster", "a scheduler")
    with distributed.Client(address, set_as_default=False) as client:
        # In the graph, unlike scattered data, it outlives the worker that holds it.
        shared = dask.delayed(work, traverse=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = client.compute([dask.delayed(operator.call)(shared, task) for task in tasks])
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except distributed.KilledWorker as error:
                raise OSError(
                    f"a block keeps killing its worker; try a smaller tile: {error}"
                ) from error
