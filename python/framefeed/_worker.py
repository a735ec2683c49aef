"""The row processing of a `framefeed.ray` worker."""

import contextlib
import functools
import hashlib
import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from framefeed._adapter import open_video, sample_window
from framefeed._native import Clipper, Sampler
from framefeed.errors import ArgumentError, DeviceError, Error, MediaError
from framefeed.rows import cells

_INT_LIST = pa.list_(pa.int64())


class Task(ABC):
    """A picklable factory for a processor, with the options for calling it on one source."""

    def __init__(
        self, create_processor: functools.partial[Any], keywords: Mapping[str, Any]
    ) -> None:
        for name in {"out", "stream", "return_tensors"} & keywords.keys():
            raise ArgumentError(f"a stage stores its tensors in rows, and takes no {name}")
        setting_names = inspect.signature(create_processor).parameters
        self.create_processor = create_processor
        self.settings = {name: value for name, value in keywords.items() if name in setting_names}
        self.options = {
            name: value for name, value in keywords.items() if name not in setting_names
        }
        self.columns = {
            "tensor": pa.large_binary(),
            "shape": _INT_LIST,
            "dtype": pa.string(),
            "error": pa.string(),
        }

    @abstractmethod
    def call_processor(self, processor: Any, sources: list[Any]) -> Any:
        """Returns the result of `processor` for `sources`."""

    @abstractmethod
    def create_row(self, processor: Any, source: str | bytes) -> dict[str, Any]:
        """Returns the values of the added columns for `source`."""

    def validate_keywords(self) -> None:
        """Rejects an invalid keyword, which would otherwise fail every row."""
        processor = self.create_processor(**self.settings | {"device": "cpu"})
        # A call validates its keywords before it detects that the file is empty.
        with contextlib.suppress(MediaError):
            self.call_processor(processor, [b""])


class ImageTask(Task):
    def __init__(
        self, create_processor: functools.partial[Any], keywords: Mapping[str, Any]
    ) -> None:
        super().__init__(create_processor, keywords)
        self.columns["grid_thw"] = _INT_LIST

    def call_processor(self, processor: Any, sources: list[Any]) -> Any:
        return processor.images(sources, **self.options)

    def create_row(self, processor: Any, source: str | bytes) -> dict[str, Any]:
        result = self.call_processor(processor, [source])
        return cells(result["pixel_values"]) | {"grid_thw": result["image_grid_thw"][0]}


class VideoTask(Task):
    def __init__(
        self, create_processor: functools.partial[Any], keywords: Mapping[str, Any]
    ) -> None:
        super().__init__(create_processor, keywords)
        self.columns |= {
            "grid_thw": _INT_LIST,
            "frame_indices": _INT_LIST,
            "timestamps": pa.list_(pa.float64()),
            "stand_ins": pa.list_(_INT_LIST),
        }

    def call_processor(self, processor: Any, sources: list[Any]) -> Any:
        return processor.videos(sources, **self.options)

    def create_row(self, processor: Any, source: str | bytes) -> dict[str, Any]:
        result = self.call_processor(processor, [source])
        return cells(result["pixel_values_videos"]) | {
            "grid_thw": result["video_grid_thw"][0],
            "frame_indices": result["frame_indices"][0],
            "timestamps": result["timestamps"][0],
            "stand_ins": list(result.get("stand_ins", [{}])[0].items()),
        }


class ClipTask(Task):
    def __init__(self, keywords: Mapping[str, Any], sampler: Sampler | None, seed: int) -> None:
        super().__init__(functools.partial(Clipper), keywords)
        self.sampler, self.seed = sampler, seed
        if sampler is not None:
            if not isinstance(sampler, Sampler):
                raise ArgumentError(f"sampler must be a Sampler, got {sampler!r}")
            for name in self.options:
                raise ArgumentError(f"a stage with a sampler takes no {name}")
            self.columns |= {"frame_indices": _INT_LIST, "fps": pa.float64()}

    def call_processor(self, processor: Any, sources: list[Any], **options: Any) -> Any:
        return processor(sources, **self.options, **options)

    def create_clip_cells(self, processor: Any, source: Any, **options: Any) -> dict[str, Any]:
        batch = self.call_processor(processor, [source], **options)
        return cells(batch) | {"shape": batch.shape[1:]}

    def create_row(self, processor: Any, source: str | bytes) -> dict[str, Any]:
        if self.sampler is None:
            return self.create_clip_cells(processor, source)
        video = open_video(source, self.settings)
        digest = hashlib.blake2b(f"{self.seed}:".encode(), digest_size=8)
        digest.update(os.fsencode(source))
        window = sample_window(self.sampler, video, int.from_bytes(digest.digest()))
        clip = self.create_clip_cells(processor, video, indices=window)
        return clip | {"frame_indices": list(window), "fps": window.fps}


class Worker:
    """Converts tables of sources to tables of results with one processor."""

    def __init__(self, task: Task, placement: dict[str, Any], column: str | None) -> None:
        self.task, self.column = task, column
        self.processor = task.create_processor(**placement | task.settings)

    def __call__(self, table: pa.Table) -> pa.Table:
        names = table.column_names
        source_columns = [self.column] if self.column else ["bytes", "path"]
        if not (present_columns := [name for name in source_columns if name in names]):
            raise ArgumentError(f"there is no column {' or '.join(source_columns)} among {names}")
        for name in present_columns:
            if not (_is_binary(arrow_type := table[name].type) or arrow_type in _PATH_TYPES):
                raise ArgumentError(f"the column {name} holds {arrow_type}, not paths or bytes")
        passthrough = table.drop_columns(
            [name for name in present_columns if _is_binary(table[name].type)]
        )
        for name in self.task.columns.keys() & passthrough.column_names:
            raise ArgumentError(f"the dataset has a column {name} already; rename or drop it")

        rows = [self.process_row(sources) for sources in table.select(present_columns).to_pylist()]
        columns = dict(zip(passthrough.column_names, passthrough.columns, strict=True))
        for name, arrow_type in self.task.columns.items():
            columns[name] = pa.array([row.get(name) for row in rows], arrow_type)
        return pa.table(columns)

    def process_row(self, sources: Mapping[str, str | bytes | None]) -> dict[str, Any]:
        try:
            source = next((cell for cell in sources.values() if cell is not None), None)
            if source is None:
                raise ArgumentError(f"the row has no {' or '.join(sources)}")
            return self.task.create_row(self.processor, source)
        except DeviceError:
            raise  # It is not specific to this row, so every later row would fail too.
        except Error as error:
            return {"error": f"{type(error).__name__}: {error}"}


# A column of a block has the null type if all its cells are missing.
_PATH_TYPES = (pa.string(), pa.large_string(), pa.null())


def _is_binary(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.binary(), pa.large_binary())
