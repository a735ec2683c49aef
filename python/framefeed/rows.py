"""Tensors in the rows of `framefeed.ray`. Reading them back, also from Parquet, needs no Ray.

A tensor is stored as its bytes, shape and dtype, because Arrow has no bfloat16. Rows of any shape
and rows with errors then share one schema.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framefeed._native import Tensor
from framefeed.errors import ArgumentError


def cells(tensor: Tensor) -> dict[str, Any]:
    """Returns a copy of `tensor` as the cells "tensor", "shape" and "dtype" of a row."""
    return {"tensor": tensor.tobytes(), "shape": tensor.shape, "dtype": tensor.dtype}


def to_numpy(row: Mapping[str, Any]) -> NDArray[Any]:
    """Returns a zero-copy, read-only view of the tensor in `row`. NumPy has no bfloat16."""
    data, shape, dtype = _get_tensor_cells(row)
    if dtype == "bfloat16":
        raise ArgumentError("NumPy has no bfloat16; use to_torch, or give the stage another dtype")
    return np.frombuffer(data, dtype).reshape(shape)


def to_torch(row: Mapping[str, Any]) -> Any:
    """Returns a copy of the tensor in `row` as a torch tensor."""
    import torch

    data, shape, dtype = _get_tensor_cells(row)
    return torch.frombuffer(bytearray(data), dtype=getattr(torch, dtype)).reshape(shape)


def _get_tensor_cells(row: Mapping[str, Any]) -> tuple[bytes, tuple[int, ...], str]:
    if row["tensor"] is None:
        raise ArgumentError(f"the row has no tensor: {row['error']}")
    return row["tensor"], tuple(row["shape"]), row["dtype"]
