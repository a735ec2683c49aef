"""A rendered chat template in which the control tokens that a user typed are escaped."""

from collections.abc import Iterable
from typing import Any, Self, SupportsIndex

ESCAPE = "\u2060"
"""WORD JOINER, which is invisible and which no Unicode normalization form removes."""

Segments = tuple[tuple[str, bool], ...]
"""Consecutive substrings, each with a flag that is set if it is a literal and not markup."""


class Prompt(str):
    """A rendered chat template in which control tokens typed in a message stay ordinary text.

    The string has U+2060 after the first character of each such token. No tokenizer matches the
    token then, even after formatting, `join`, `str` or serialization.

    Given as `text=`, a `Prompt` is encoded without those characters. Concatenation, slicing,
    `strip`, `removeprefix`, `removesuffix` and `replace` return a `Prompt`. Other operations return
    a plain `str`, in which U+2060 is encoded like any other character.
    """

    _segments: Segments

    def __new__(cls, pieces: Iterable[tuple[str, bool]]) -> Self:
        return cls._from_segments(
            (text[0] + ESCAPE + text[1:] if is_literal and text else text, is_literal)
            for text, is_literal in pieces
        )

    @classmethod
    def _from_segments(cls, segments: Iterable[tuple[str, bool]]) -> Self:
        # Each segment is tokenized separately, so adjacent markup must be merged.
        merged: list[tuple[str, bool]] = []
        markup: list[str] = []
        for text, is_literal in segments:
            if not is_literal:
                markup.append(text)
            elif text:
                merged += [("".join(markup), False), (text, True)]
                markup.clear()
        merged.append(("".join(markup), False))
        prompt = super().__new__(cls, "".join(text for text, _ in merged))
        prompt._segments = tuple(merged)
        return prompt

    @property
    def pieces(self) -> Segments:
        """The unescaped substrings, each with a flag that is set if it is encoded as plain text."""
        return tuple(
            (text.replace(ESCAPE, "", 1) if is_literal else text, is_literal)
            for text, is_literal in self._segments
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_segments, (self._segments,)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, str):
            return NotImplemented
        return self._from_segments([*self._segments, *get_segments(other)])

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, str):
            return NotImplemented
        return self._from_segments([*get_segments(other), *self._segments])

    def __getitem__(self, key: SupportsIndex | slice) -> str:
        if not isinstance(key, slice) or key.step not in (None, 1):
            return super().__getitem__(key)
        return self._from_segments(self._slice_segments([key.indices(len(self))[:2]])[0])

    def lstrip(self, chars: str | None = None, /) -> str:
        return self[len(self) - len(super().lstrip(chars)) :]

    def rstrip(self, chars: str | None = None, /) -> str:
        return self[: len(super().rstrip(chars))]

    def strip(self, chars: str | None = None, /) -> str:
        return self.lstrip(chars).rstrip(chars)

    def removeprefix(self, prefix: str, /) -> str:
        return self[len(prefix) :] if self.startswith(prefix) else self

    def removesuffix(self, suffix: str, /) -> str:
        return self[: len(self) - len(suffix)] if self.endswith(suffix) else self

    def replace(self, old: str, new: str, /, count: SupportsIndex = -1) -> str:
        if not old:
            return super().replace(old, new, count)
        spans, start = [], 0
        for unchanged in self.split(old, count):
            spans.append((start, start + len(unchanged)))
            start += len(unchanged) + len(old)
        segments, *later_slices = self._slice_segments(spans)
        for later_slice in later_slices:
            segments += [*get_segments(new), *later_slice]
        return self._from_segments(segments)

    def _slice_segments(self, spans: list[tuple[int, int]]) -> list[list[tuple[str, bool]]]:
        """Returns the segments within each of `spans`, which are sorted and do not overlap."""
        slices: list[list[tuple[str, bool]]] = []
        index = offset = 0
        for start, stop in spans:
            slices.append([])
            while index < len(self._segments) and offset < stop:
                text, is_literal = self._segments[index]
                slices[-1].append((text[max(start - offset, 0) : stop - offset], is_literal))
                if offset + len(text) > stop:
                    break
                index, offset = index + 1, offset + len(text)
        return slices


def get_segments(text: str) -> Segments:
    """Returns the segments whose concatenation is `text`, with their escape characters."""
    return text._segments if isinstance(text, Prompt) else ((text, False),)
