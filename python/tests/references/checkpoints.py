"""Tiny random checkpoints of the three families, as transformers saves them.

The tokenizer is that of openai-community/gpt2, with Qwen's control tokens added.
"""

import functools
import json
from pathlib import Path

import torch
import transformers as hf

SPECIAL_TOKEN_NAMES = ["im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad"]
SPECIAL_TOKEN_NAMES += [
    f"{name}_{end}" for name in ("object_ref", "box", "quad") for end in ("start", "end")
]
# Qwen adds these too, but not as special tokens.
ADDED_TOKENS = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
ADDED_TOKENS += ["<tool_response>", "</tool_response>"]

TEMPLATE = (Path(__file__).parents[3] / "tests/checkpoint/chat_template.jinja").read_text()

TEXT_CONFIG = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]},
}
VISION_CONFIG = {"depth": 2, "num_heads": 2}
VISION_WIDTHS = {"hidden_size": 64, "intermediate_size": 64, "out_hidden_size": 64}


def create_size_config(min_pixels, max_pixels):
    return {"size": {"shortest_edge": min_pixels, "longest_edge": max_pixels}}


QWEN2 = {
    "image": create_size_config(3136, 12_845_056),
    "video": create_size_config(3136, 12_845_056),
}
QWEN3_PREPROCESSING = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
FAMILIES = {
    "qwen2-vl": {"class": "Qwen2VL", "vision": {"embed_dim": 64, "hidden_size": 64}, **QWEN2},
    "qwen2.5-vl": {
        "class": "Qwen2_5_VL",
        "vision": {**VISION_WIDTHS, "fullatt_block_indexes": [1]},
        **QWEN2,
    },
    "qwen3-vl": {
        "class": "Qwen3VL",
        "text": {"head_dim": 32},
        "vision": {**VISION_WIDTHS, "deepstack_visual_indexes": [0]},
        "image": {**QWEN3_PREPROCESSING, **create_size_config(65_536, 16_777_216)},
        "video": {**QWEN3_PREPROCESSING, **create_size_config(4096, 25_165_824)},
    },
}


@functools.cache
def create_tokenizer(merge_count):
    """Returns GPT-2's tokenizer with its first `merge_count` merges, or all of them for `None`."""
    options = {"pad_token": "<|endoftext|>", "model_max_length": 32_768}
    if merge_count is None:
        tokenizer = hf.AutoTokenizer.from_pretrained("openai-community/gpt2", **options)
    else:
        model = json.loads(create_tokenizer(None).backend_tokenizer.to_str())["model"]
        # The ids are those of the 256 bytes, and then one for each merge.
        tokens = sorted(model["vocab"], key=model["vocab"].get)[: 256 + merge_count]
        vocabulary = {token: index for index, token in enumerate([*tokens, "<|endoftext|>"])}
        merges = list(map(tuple, model["merges"][:merge_count]))
        tokenizer = hf.GPT2Tokenizer(vocabulary, merges, **options)
    tokenizer.add_special_tokens(
        {"extra_special_tokens": [f"<|{name}|>" for name in SPECIAL_TOKEN_NAMES]}
    )
    tokenizer.add_tokens(ADDED_TOKENS)
    return tokenizer


def save_checkpoint(directory, family, merge_count=None):
    """Writes the processor and the weights to `directory`, and returns it."""
    spec, tokenizer = FAMILIES[family], create_tokenizer(merge_count)
    video_processor_class = (
        hf.Qwen3VLVideoProcessor if family == "qwen3-vl" else hf.Qwen2VLVideoProcessor
    )
    getattr(hf, spec["class"] + "Processor")(
        image_processor=hf.Qwen2VLImageProcessor(**spec["image"]),
        video_processor=video_processor_class(**spec["video"]),
        tokenizer=tokenizer,
        chat_template=TEMPLATE,
    ).save_pretrained(directory)

    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in SPECIAL_TOKEN_NAMES}
    boundary_ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": ids["im_end"]}
    config = getattr(hf, spec["class"] + "Config")(
        text_config={
            **TEXT_CONFIG,
            **boundary_ids,
            **spec.get("text", {}),
            "vocab_size": len(tokenizer),
        },
        vision_config={**VISION_CONFIG, **spec["vision"]},
        image_token_id=ids["image_pad"],
        video_token_id=ids["video_pad"],
        vision_start_token_id=ids["vision_start"],
        vision_end_token_id=ids["vision_end"],
    )
    torch.manual_seed(0)
    hf.AutoModelForImageTextToText.from_config(config).save_pretrained(directory)
    return directory
