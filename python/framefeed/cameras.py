"""Latents of several cameras, and encoders and checks for robot datasets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from framefeed import _native
from framefeed.errors import ArgumentError


def encode_latents(
    data: Mapping[str, Mapping[tuple[int, Any], Any]],
    time_st: int,
    time_fn: int,
    cams: Iterable[Any],
    label: Literal["rgb", "depth"],
    vae: Any,
    b: int,
    stride: int = 1,
    device: object = "auto",
    *,
    unit: float | None = None,
    **settings: Any,
) -> dict[tuple[int, Any], Any]:
    """Returns the latents of `data[label]` in [`time_st`, `time_fn`), keyed by (time, camera).

    Each camera that has frames gives a clip of at least `b + 1` frames. The batch goes to
    `encode_single_video_rgb` or `encode_single_video_depth` of `vae`, or else to `vae` itself.
    `settings` are those of a `Clipper`, and the rest is as in its `cameras`, but depth too is
    bfloat16 unless a `dtype` is given. This needs torch.
    """
    import torch

    if vae is None:
        return {}
    if label not in data:
        raise ArgumentError(f"data has no key {label!r}, only {list(data)}")
    if settings.get("dtype") is None:
        settings["dtype"] = "bfloat16"
    batch = _native.Clipper(device=device, **settings).cameras(
        data[label],
        cameras=cams,
        start=time_st,
        end=time_fn,
        stride=stride,
        length=b + 1,
        kind=label,
        unit=unit,
        return_tensors="pt",
    )
    if not (cameras := batch["cameras"]):
        return {}
    with torch.no_grad():
        latents = getattr(vae, f"encode_single_video_{label}", vae)(batch["clips"])
    keys = _native.latent_keys(time_st, len(cameras), len(latents))
    return {(time, cameras[index]): row for (time, index), row in zip(keys, latents, strict=True)}


def rgb_to_byte_array(rgb: Any, format: str = "jpeg", quality: int = 95) -> bytes:
    """Encodes `rgb`, in any form that `load_image` accepts, as a JPEG or PNG file."""
    return _native.to_file(rgb, format, quality)


def mask_to_byte_array(mask: Any) -> bytes:
    """Encodes booleans, floats from 0 to 1 or integers from 0 to 255 as a grayscale PNG file."""
    if hasattr(mask, "getbands"):
        # Pillow's conversion would clip 16-bit, 32-bit and float samples.
        mask = np.asarray(mask if mask.getbands() in (("I",), ("F",)) else mask.convert("L"))
    elif hasattr(mask, "detach"):
        mask = mask.detach()
    elif isinstance(mask, list | tuple):
        mask = np.asarray(mask)
    return _native.mask_to_png(mask)


def check_invalid_resolution(res: Any, target: Sequence[int] | None) -> bool:
    """Returns whether `target` is set and differs from the last two dimensions of `res`."""
    return target is not None and tuple(res.shape[-2:]) != tuple(target)


def check_invalid_matrix(value: Any) -> bool:
    """Returns whether `value` is numeric and has a NaN, an infinity or only zeros."""
    try:
        numbers = np.asarray(value.tolist() if hasattr(value, "tolist") else value)
    except ValueError:
        return False
    return numbers.dtype.kind in "iuf" and _native.is_invalid_matrix(numbers.ravel().tolist())
