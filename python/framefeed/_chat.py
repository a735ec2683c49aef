"""Messages and prompts in the transformers drop-in, under the rules of `framefeed.Processor`.

transformers still renders and tokenizes. The native `Sanitizer` decides which control tokens are
plain text.
"""

import bisect
import copy
import dataclasses
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import jinja2
from transformers.utils.chat_template_utils import get_json_schema, render_jinja_template

from framefeed._native import Sanitizer, check_allocation, list_metadata_keys
from framefeed._prompt import ESCAPE, Prompt, get_segments
from framefeed.errors import ArgumentError, LimitError

# For each type of part, the keys that transformers reads.
_SOURCE_KEYS = {
    "image": {"image", "url", "path", "base64"},
    "image_url": {"image_url"},
    "video": {"video", "url", "path"},
}
_MEDIA_KEYS = frozenset({"video_url"}.union(*_SOURCE_KEYS.values()))
_METADATA_KEYS = frozenset(list_metadata_keys())
# The working memory of the tokenizers package, which aborts when an allocation fails.
_TOKENIZER_BYTES_PER_BYTE = 512
# The defaults of the native `Limits`, and its costs and bounds for a conversation.
_DEFAULT_LIMITS = {"template_steps": 1 << 22, "prompt_bytes": 16 << 20}
_LIMIT_UNITS = {"template_steps": "steps of the chat template", "prompt_bytes": "bytes of a prompt"}
_STEPS_PER_VALUE = 16
_MAX_DEPTH = 128

_Spans = list[tuple[int, int]]


@dataclasses.dataclass
class RenderedBatch:
    prompts: list[Prompt]
    assistant_spans: list[_Spans]
    """For each prompt, the character ranges of the template's `generation` blocks."""
    is_batch: bool
    overrides: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Arguments for transformers' own call, which loads the media and renders once more."""


def check_size(call: dict[str, Any], limits: Mapping[str, int] | None) -> None:
    """Rejects a conversation that exceeds `limits`, before it is copied or rendered."""
    conversation = call["conversation"]
    first = conversation[0] if isinstance(conversation, list | tuple) and conversation else None
    is_batch = isinstance(first, list | tuple) or hasattr(first, "messages")
    overrides = {name: value for name, value in (limits or {}).items() if value is not None}
    variables_size = _ConversationSize(_DEFAULT_LIMITS | overrides)
    for value in call["tools"], call["documents"], *call["kwargs"].values():
        variables_size.add_value(value)
    for messages in conversation if is_batch else [conversation]:
        copy.copy(variables_size).add_value(getattr(messages, "messages", messages))


@dataclasses.dataclass
class _ConversationSize:
    """The running size of one conversation."""

    limits: Mapping[str, int]
    value_count: int = 0
    text_bytes: int = 0

    def add_value(self, value: Any, is_rendered: bool = True, depth: int = 0) -> None:
        if depth > _MAX_DEPTH:
            raise ArgumentError(f"the conversation is nested more than {_MAX_DEPTH} deep")
        value = _convert_container(value)
        if isinstance(value, str) and is_rendered:
            self.check_limit("prompt_bytes", self.text_bytes + len(value))
            self.text_bytes += len(value.encode(errors="replace"))
            self.check_limit("prompt_bytes", self.text_bytes)
        elif isinstance(value, list | tuple | Mapping):
            self.value_count += len(value)
            self.check_limit("template_steps", self.value_count * _STEPS_PER_VALUE)
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                # A media source can be a long data URL, which is not part of the prompt.
                self.add_value(item, is_rendered and key not in _MEDIA_KEYS, depth + 1)

    def check_limit(self, name: str, value: int) -> None:
        if value > (limit := self.limits[name]):
            unit = _LIMIT_UNITS[name]
            raise LimitError(f"{value} {unit} exceed the limit of {limit} (limits.{name})")


def validate_parts(processor: Any, call: dict[str, Any]) -> None:
    """Rejects each key of a part that neither transformers nor the chat template would read."""
    template = processor._resolve_chat_template(call["chat_template"])
    for part in _find_parts(call["conversation"]):
        accepted = _METADATA_KEYS | _SOURCE_KEYS.get(part.get("type"), {"text"}) | {"type"}
        fields = [item for item in part.items() if item[0] not in accepted]
        if isinstance(nested := part.get("image_url"), Mapping):
            fields += [item for item in nested.items() if item[0] not in {"url", *_METADATA_KEYS}]
        for key, value in fields:
            if _is_empty(value) or (key == "detail" and value in ("auto", "high", "original")):
                continue
            if key == "text" or not re.search(rf"""[.'"]{re.escape(str(key))}\b""", template):
                raise ArgumentError(
                    f"transformers ignores {key!r} in a part of the type {part.get('type')!r}; "
                    "pass options in processor_kwargs, or use framefeed.Processor"
                )


def _is_empty(value: Any) -> bool:
    """Returns whether `value` is what a columnar dataset stores for a missing field."""
    if isinstance(value, Mapping):
        return all(map(_is_empty, value.values()))
    return value is None or (isinstance(value, str | list) and not value)


def _convert_collection(value: Any) -> Any:
    """Returns a list for a collection that can hold text, such as the object arrays of pandas."""
    if getattr(getattr(value, "dtype", None), "kind", None) in ("O", "T", "U"):
        return value.tolist()
    is_builtin = isinstance(value, tuple | str | bytes | bytearray | memoryview)
    return list(value) if isinstance(value, Sequence | Set) and not is_builtin else value


def _convert_container(value: Any) -> Any:
    """Like `_convert_collection`, and returns a dict for a pydantic model or a dataclass."""
    if callable(getattr(value, "model_dump", None)):
        value = value.model_dump()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return _convert_collection(value)


def _find_parts(conversation: Any) -> Iterator[Any]:
    """Yields the parts of each message in a conversation or a batch of them."""
    for item in map(_convert_collection, getattr(conversation, "messages", conversation)):
        if isinstance(item, list | tuple) or hasattr(item, "messages"):
            yield from _find_parts(item)
        elif isinstance(item, Mapping):
            content = _convert_collection(item.get("content"))
            if isinstance(content, list | tuple):
                yield from (part for part in content if isinstance(part, Mapping))


def render_batch(processor: Any, call: dict[str, Any]) -> RenderedBatch | None:
    """Renders the arguments of `apply_chat_template`, or returns `None` if no token was typed."""
    template = processor._resolve_chat_template(call["chat_template"])
    conversations, is_batch = processor._normalize_conversations(call["conversation"])
    tools = call["tools"] and [
        get_json_schema(tool) if inspect.isroutine(tool) else tool for tool in call["tools"]
    ]
    variables = {"tools": tools, "documents": call["documents"], **call["kwargs"]}
    sanitizer = _create_sanitizer(processor, template, [conversations, variables])
    marked_count = 0

    def mark_strings(value: Any, is_assistant: bool = False) -> Any:
        def mark_text(text: str) -> str:
            nonlocal marked_count
            marked = sanitizer.mark_text(text, is_assistant)
            marked_count += marked is not None
            return marked or text

        return _map_strings(value, mark_text)

    marked_variables = mark_strings(variables)
    marked_conversations = [
        [mark_strings(message, message.get("role") == "assistant") for message in conversation]
        for conversation in conversations
    ]
    if not marked_count:
        return None
    flags = ("add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask")
    shared = processor.tokenizer.special_tokens_map | {name: call[name] for name in flags}

    def render_text(messages: Any, variables: dict[str, Any]) -> tuple[str, _Spans]:
        texts, spans = render_jinja_template(
            [messages], chat_template=template, **shared | variables
        )
        return texts[0], spans[0] if spans else []

    batch = RenderedBatch([], [], is_batch)
    for messages, marked_messages in zip(conversations, marked_conversations, strict=True):
        marked, marked_spans = render_text(marked_messages, marked_variables)
        try:
            unmarked, spans = render_text(messages, variables)
        except jinja2.TemplateError:
            # The template rejects a typed control token that the sentinels hide from it.
            unmarked, spans = None, []
            disabled = "{% if false %}" + template + "{% endif %}"
            batch.overrides = {"chat_template": disabled, "continue_final_message": False}
        prompt = sanitizer.resolve(marked, unmarked)
        if "".join(text for text, _ in prompt.pieces) != unmarked:
            spans = [
                (
                    len(sanitizer.remove_sentinels(marked[:start])),
                    len(sanitizer.remove_sentinels(marked[:end])),
                )
                for start, end in marked_spans
            ]
        if not call["tokenize"]:
            _check_escapes(prompt, processor.tokenizer)
        batch.prompts.append(prompt)
        batch.assistant_spans.append(_shift_spans(spans, prompt))
    return batch


def _check_escapes(prompt: Prompt, tokenizer: Any) -> None:
    """Rejects a typed token that has one character or contains another, as no escape breaks it."""
    literals = {text for text, is_literal in get_segments(prompt) if is_literal}
    for literal, token in itertools.product(literals, tokenizer.added_tokens_decoder.values()):
        if token.special and token.content in literal:
            raise ArgumentError(
                f"a message contains the control token {token.content!r}, which cannot be escaped "
                "in a string; pass tokenize=True"
            )


def _shift_spans(spans: _Spans, prompt: Prompt) -> _Spans:
    """Converts `spans` from offsets in the unescaped text to offsets in `prompt`."""
    escape_offsets, offset = [], 0
    for text, is_literal in prompt.pieces:
        if is_literal:
            escape_offsets.append(offset + 1)
        offset += len(text)
    return [
        (start + bisect.bisect(escape_offsets, start), end + bisect.bisect(escape_offsets, end))
        for start, end in spans
    ]


def _create_sanitizer(processor: Any, template: str, inputs: Any) -> Sanitizer:
    tokenizer, strings = processor.tokenizer, list[str]()
    _map_strings(inputs, strings.append)
    special = {*tokenizer.all_special_tokens, *processor.all_special_multimodal_tokens}
    added = [
        (token.content, token.special or token.content in special)
        for token in tokenizer.added_tokens_decoder.values()
    ]
    return Sanitizer(added, tokenizer.chat_control_tokens, template, strings)


def _map_strings(value: Any, function: Callable[[str], Any]) -> Any:
    """Returns `value` with `function` applied to its strings and keys."""
    value = _convert_container(value)
    if isinstance(value, str):
        return function(value)
    if isinstance(value, list | tuple):
        items = [_map_strings(item, function) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping):
        return dict(_map_strings(item, function) for item in value.items())
    return value


def prepare_text(processor: Any, text: Any) -> tuple[Any, Any]:
    """Returns the processor and the `text` for transformers' `__call__`.

    Each literal of a `Prompt` is replaced by filler of the same length, so it is not expanded as a
    placeholder and offsets do not change. The tokenizer of the returned processor restores it.
    """
    texts = [text] if isinstance(text, str) else text
    if not isinstance(texts, list | tuple) or not all(isinstance(item, str) for item in texts):
        return processor, text
    byte_count = sum(len(item) * (1 if item.isascii() else 3) for item in texts)
    check_allocation(byte_count * _TOKENIZER_BYTES_PER_BYTE)
    rows = list(map(get_segments, texts))
    literals = [[segment for segment, is_literal in row if is_literal] for row in rows]
    if not any(literals):
        return processor, text
    used = set().union(*texts)
    filler = next(chr(code) for code in itertools.count(0xF0000) if chr(code) not in used)
    processor = copy.copy(processor)
    processor.tokenizer = _LiteralTokenizer(processor.tokenizer, filler, literals)
    return processor, [
        "".join(filler * len(segment) if is_literal else segment for segment, is_literal in row)
        for row in rows
    ]


@dataclasses.dataclass
class _LiteralTokenizer:
    """Wraps a tokenizer for one batch. It encodes `literals` as text in place of `filler`."""

    tokenizer: Any
    filler: str
    literals: list[list[str]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tokenizer, name)

    def __call__(self, texts: list[str], **keywords: Any) -> Any:
        # The tokenizer encodes each word separately, so no added token can span two words.
        rows = [list(self.split_words(*pair)) for pair in zip(texts, self.literals, strict=True)]
        tensor_type = keywords.pop("return_tensors", None)
        keywords |= {"is_split_into_words": True, "sanitize_control_tokens": False}
        encoded = self.tokenizer([[word for word, _ in row] for row in rows], **keywords)
        row_indices = encoded.get("overflow_to_sample_mapping", range(len(rows)))
        for index, offsets in enumerate(encoded.get("offset_mapping", [])):
            # The tokenizer's offsets are relative to the word.
            for token_index, word_index in enumerate(encoded.word_ids(index)):
                if word_index is not None:
                    _, boundaries = rows[row_indices[index]][word_index]
                    start, end = offsets[token_index]
                    offsets[token_index] = boundaries[start], boundaries[end]
        return encoded.convert_to_tensors(tensor_type)

    def split_words(self, text: str, literals: list[str]) -> Iterator[tuple[str, Sequence[int]]]:
        """Yields the text between the literals, and each unescaped literal as its pre-tokens.

        Each word comes with the offsets in `text` of its characters and of its end.
        """
        pre_tokenizer, end = self.tokenizer.backend_tokenizer.pre_tokenizer, 0
        for escaped in literals:
            start = text.index(self.filler, end)
            yield text[end:start], range(end, start + 1)
            literal, end = escaped.replace(ESCAPE, "", 1), start + len(escaped)
            boundaries = list(range(start, end + 1))
            if literal != escaped:
                del boundaries[escaped.index(ESCAPE)]
            spans = [span for _, span in pre_tokenizer.pre_tokenize_str(literal)]
            if len(spans) < 2:
                spans = list(itertools.pairwise(range(len(literal) + 1)))
            yield from (
                (literal[left:right], boundaries[left : right + 1]) for left, right in spans
            )
        yield text[end:], range(end, len(text) + 1)
