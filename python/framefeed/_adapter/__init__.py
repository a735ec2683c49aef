"""What the transformers, vLLM, Ray and WebDataset integrations share.

They import this package and never each other. Only `processors` needs torch and transformers.
"""

from collections.abc import Mapping
from typing import Any

from framefeed._native import Sampler, Video, Window


def open_video(source: Any, settings: Mapping[str, Any]) -> Video:
    """Opens `source` with the `corrections` and `limits` in the `settings` of a processor."""
    names = settings.keys() & {"corrections", "limits"}
    return Video(source, **{name: settings[name] for name in names})


def sample_window(sampler: Sampler, video: Video, seed: int) -> Window:
    return sampler.window(len(video), video.fps, seed=seed)
