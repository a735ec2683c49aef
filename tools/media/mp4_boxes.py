"""Reads and rewrites the boxes of an MP4 file."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from pathlib import Path


def iterate_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the (type, body) of each MP4 box in `data`."""
    offset = 0
    while offset < len(data):
        size, kind = struct.unpack_from(">I4s", data, offset)
        yield kind, data[offset + 8 : offset + size]
        offset += size


def pack_box(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(body), kind) + body


def edit_box(path: Path, box_path: str, transform: Callable[[bytes], bytes]) -> None:
    """Rewrite the body of a nested box. The index must follow the media, so no offset moves."""

    def rewrite_boxes(data: bytes, remaining_path: list[bytes]) -> bytes:
        if not remaining_path:
            return transform(data)
        return b"".join(
            pack_box(
                kind, rewrite_boxes(body, remaining_path[1:]) if kind == remaining_path[0] else body
            )
            for kind, body in iterate_boxes(data)
        )

    path.write_bytes(rewrite_boxes(path.read_bytes(), box_path.encode().split(b"/")))
