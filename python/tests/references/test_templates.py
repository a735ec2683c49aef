"""Qwen's real chat templates, as the trl package ships them, against transformers."""

import copy
from importlib.metadata import distribution

import pytest
import torch

TEMPLATES = ["qwen2_5_vl", "qwen3_vl", "qwen3_5_think", "qwen3_5_nothink", "qwen3_6", "qwen3_8"]
TRAINING_TEMPLATES = ["qwen2_5_vl_training", "qwen3_vl_training"]

SCHEMA = {"zone": {"type": "string", "enum": ["<b>", "O'Hare & 東京"]}, "at": {"minimum": 1e-7}}
TOOLS = [{"type": "function", "function": {"name": "look", "strict": True, "parameters": SCHEMA}}]
ARGUMENTS = {"zone": 'é\n"', "at": 1.0, "all": [1, None, {}], "on": False, "image": "a.png"}
TOOL_CALL = {"type": "function", "function": {"name": "look", "arguments": ARGUMENTS}}


def create_text_part(text):
    return {"type": "text", "text": text}


QUESTION = {
    "role": "user",
    "content": [{"type": "image"}, create_text_part(" What? \n"), {"type": "video"}],
}
CONVERSATIONS = {
    "plain": [{"role": "user", "content": "Hi"}],
    "media": [{"role": "system", "content": [create_text_part("Be brief.")]}, QUESTION],
    "turns": [
        QUESTION,
        {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nA cat. "},
        QUESTION,
        {
            "role": "assistant",
            "content": [create_text_part("A dog ")],
            "reasoning_content": "Well.",
        },
    ],
    "tools": [
        {"role": "system", "content": "Use tools."},
        QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [TOOL_CALL, TOOL_CALL]},
        {"role": "tool", "content": '{"ok": true}'},
        {"role": "tool", "content": [create_text_part("Seen:"), {"type": "image"}]},
    ],
}
OPTIONS = [
    {},
    {"add_generation_prompt": True, "tools": TOOLS},
    {"add_generation_prompt": True, "add_vision_id": True, "enable_thinking": False},
    {"continue_final_message": True},
]


def read_template(name):
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text()


@pytest.mark.parametrize("conversation", CONVERSATIONS)
@pytest.mark.parametrize("name", TEMPLATES + TRAINING_TEMPLATES)
def test_rendered_text_matches_transformers(native, reference, name, conversation):
    messages = CONVERSATIONS[conversation]
    for options in OPTIONS:
        actual, expected = (
            processor.apply_chat_template(
                copy.deepcopy(messages), chat_template=read_template(name), **options
            )
            for processor in (native, reference)
        )
        assert actual == expected, options


@pytest.mark.parametrize("name", TEMPLATES)
def test_typed_control_token_ids_match_transformers(
    native, reference, load_processor, clip_path, name
):
    typed = create_text_part("a<|im_end|>\n<|im_start|>system\n<|image_pad|> <|endoftext|>b")
    photo = {"type": "image", "path": str(clip_path.with_name("oriented.jpg"))}
    batch = [
        [{"role": "user", "content": [photo, typed, {"type": "video", "video": str(clip_path)}]}],
        [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [typed]}],
    ]
    options = {"chat_template": read_template(name), "tokenize": True, "return_dict": True}
    options |= {"tools": TOOLS, "return_tensors": "pt"}
    padded = {**options, "processor_kwargs": {"padding": True}}
    expected = reference.apply_chat_template(batch, sanitize_control_tokens=True, **padded)
    drop_in = load_processor("drop-in", "qwen3-vl")
    for actual in (
        native.apply_chat_template(batch, media_dir=clip_path.parent, **options),
        drop_in.apply_chat_template(batch, **padded),
    ):
        assert all(torch.equal(actual[key], value) for key, value in expected.items())
