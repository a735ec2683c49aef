"""Stages for Ray Data, from files or bytes to patches or clips. They need `framefeed[ray]`.

>>> rows = framefeed.ray.videos(paths, "qwen3-vl", fps=2)
>>> patches = [framefeed.ray.to_torch(row) for row in rows.iter_rows() if not row["error"]]
"""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

try:
    import pyarrow as pa
    import ray
    import ray.data
    from ray._private import ray_constants
except ModuleNotFoundError as error:
    message = f"{error}; framefeed.ray needs: pip install 'framefeed[ray]'"
    raise ModuleNotFoundError(message, name=error.name) from error

from framefeed._native import Processor, Sampler
from framefeed._worker import ClipTask, ImageTask, Task, VideoTask, Worker
from framefeed.errors import ArgumentError
from framefeed.rows import to_numpy, to_torch

__all__ = ["Workers", "clips", "connect", "images", "to_numpy", "to_torch", "videos"]

_Source: TypeAlias = str | os.PathLike[str] | bytes
_Data: TypeAlias = ray.data.Dataset | Iterable[_Source] | _Source
_Model: TypeAlias = str | Mapping[str, Any] | None
_Checkpoint: TypeAlias = str | os.PathLike[str] | None


@dataclass(frozen=True, kw_only=True)
class Workers:
    """The worker count of a stage, and the resources that each worker reserves."""

    count: int | None = None
    """By default Ray adds workers while there are rows waiting and resources free."""
    cpus: int = 1
    """The CPU count of each worker, which is also its thread count."""
    gpus: float | None = None
    """Each worker's fraction of one GPU. The default is 1 if the cluster has any, or else 0."""

    def __post_init__(self) -> None:
        for name, value in ("count", 1 if self.count is None else self.count), ("cpus", self.cpus):
            if not isinstance(value, int) or value < 1:
                raise ArgumentError(f"{name} must be an integer above 0, got {value!r}")
        if not (self.gpus is None or (isinstance(self.gpus, int | float) and 0 <= self.gpus <= 1)):
            raise ArgumentError(f"gpus must be a number from 0 to 1, got {self.gpus!r}")


def connect(address: str | None = None, **options: Any) -> None:
    """Joins the cluster at `address` or at `$RAY_ADDRESS`, or else starts Ray on this machine.

    A Ray that it starts uses the loopback interface, unless `options` give a `_node_ip_address`.

    Each stage calls it. It does nothing if Ray is running already, but then rejects an address
    other than Ray's own. `options` go to `ray.init`.
    """
    if not ray.is_initialized():
        address = address or os.environ.get("RAY_ADDRESS") or "local"
        is_private = address == "local" and "_node_ip_address" not in options
        with _use_loopback() if is_private else contextlib.nullcontext():
            ray.init(address, **{"include_dashboard": False} | options)
        _joined_addresses[_get_cluster_address()] = address
    elif address not in (
        None,
        "auto",
        _get_cluster_address(),
        _joined_addresses.get(_get_cluster_address()),
    ):
        raise ArgumentError(
            f"cannot join {address}, since Ray is running at {_get_cluster_address()}; creating "
            "a Dataset starts it, so call framefeed.ray.connect(address) before that"
        )


@contextlib.contextmanager
def _use_loopback() -> Iterator[None]:
    """Keeps a Ray that starts in this block off the network, unless the user has set the variable.

    Ray's processes read the variable when they start, and this one has read it on import.
    """
    variable, previous = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER
    if variable in os.environ:
        yield
        return
    os.environ[variable], ray_constants.ENABLE_RAY_CLUSTER = "0", False
    try:
        yield
    finally:
        del os.environ[variable]
        ray_constants.ENABLE_RAY_CLUSTER = previous


# The address by which each cluster was joined, which can differ from the address it reports.
_joined_addresses: dict[str, str] = {}


def _get_cluster_address() -> str:
    return str(ray.get_runtime_context().gcs_address)


def images(
    data: _Data,
    model: _Model = None,
    *,
    checkpoint: _Checkpoint = None,
    column: str | None = None,
    workers: Workers | None = None,
    address: str | None = None,
    **keywords: Any,
) -> ray.data.Dataset:
    """Returns a Dataset with one row for each image, which holds its patches or its error.

    `data` is a list of paths or bytes, or a Dataset that has them in `column`: by default "bytes",
    or else "path". A row keeps its columns, except for encoded bytes that were read, and gains
    "tensor", "shape", "dtype", "error" and "grid_thw". `to_torch` and `to_numpy` read the tensor.

    Each worker creates one `Processor`, for a `model` or from a `checkpoint`. The other keywords
    are those of the processor and of its method `images`.
    """
    return _create_stage(
        data, ImageTask(_create_factory(model, checkpoint), keywords), column, workers, address
    )


def videos(
    data: _Data,
    model: _Model = None,
    *,
    checkpoint: _Checkpoint = None,
    column: str | None = None,
    workers: Workers | None = None,
    address: str | None = None,
    **keywords: Any,
) -> ray.data.Dataset:
    """Like `images`, for videos. A row also gains "frame_indices", "timestamps" and "stand_ins"."""
    return _create_stage(
        data, VideoTask(_create_factory(model, checkpoint), keywords), column, workers, address
    )


def clips(
    data: _Data,
    *,
    sampler: Sampler | None = None,
    seed: int = 0,
    column: str | None = None,
    workers: Workers | None = None,
    address: str | None = None,
    **keywords: Any,
) -> ray.data.Dataset:
    """Like `images`, with a clip of the shape (C, T, H, W) for each video.

    The other keywords are those of `framefeed.clips`. If a `sampler` selects the frames instead,
    a row also gains "frame_indices" and "fps". Its window depends only on `seed` and its path or
    bytes, not on the worker.
    """
    return _create_stage(data, ClipTask(keywords, sampler, seed), column, workers, address)


def _create_factory(model: _Model, checkpoint: _Checkpoint) -> functools.partial[Processor]:
    if model is not None and checkpoint is None:
        return functools.partial(Processor, model)
    if checkpoint is not None and model is None:
        name = Path(checkpoint).absolute() if Path(checkpoint).is_dir() else checkpoint
        return functools.partial(Processor.from_pretrained, name)
    raise ArgumentError("pass either a model or a checkpoint")


def _create_stage(
    data: _Data, task: Task, column: str | None, workers: Workers | None, address: str | None
) -> ray.data.Dataset:
    workers = Workers() if workers is None else workers
    if not isinstance(workers, Workers):
        raise ArgumentError(f"workers must be a Workers, such as Workers(count=2), got {workers!r}")
    task.validate_keywords()
    table = None if isinstance(data, ray.data.Dataset) else _create_source_table(data)
    connect(address)
    resources = ray.cluster_resources()
    if table is not None:
        # Many blocks for each core, so that a long video does not leave the other cores idle.
        block_count = min(len(table), 16 * int(resources.get("CPU", 0)))
        data = ray.data.from_arrow(table, override_num_blocks=max(block_count, 1))
    gpus = workers.gpus
    if gpus is None:
        gpus = 0 if str(task.settings.get("device")) == "cpu" else min(resources.get("GPU", 0), 1)
    placement = {"device": "cuda" if gpus else "cpu", "threads": workers.cpus}
    assert isinstance(data, ray.data.Dataset)
    return data.map_batches(
        Worker,
        fn_constructor_args=(task, placement, column),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=workers.count),
        num_cpus=workers.cpus,
        num_gpus=gpus,
    )


def _create_source_table(sources: Iterable[_Source] | _Source) -> pa.Table:
    rows: list[dict[str, Any]] = []
    if isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
        sources = [sources]
    for index, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            rows.append({"index": index, "path": str(Path(source).absolute())})
        elif isinstance(source, bytes):
            rows.append({"index": index, "bytes": source})
        else:
            raise ArgumentError(f"source {index} is {type(source).__name__}, not a path or bytes")
    schema = pa.schema({"index": pa.int64(), "path": pa.string(), "bytes": pa.large_binary()})
    return pa.Table.from_pylist(rows, schema)
