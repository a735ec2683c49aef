import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import framefeed

# The token id of each byte is its value.
CHECKPOINT = Path(__file__).parents[2] / "tests/checkpoint"
IM_END = 258


@pytest.fixture(scope="module")
def processor():
    return framefeed.Processor.from_pretrained(CHECKPOINT, device="cpu", dtype="float32")


def create_user_messages(*content):
    return [{"role": "user", "content": list(content)}]


def test_text_with_image_expands_placeholder(processor, generate_pixels):
    image = generate_pixels(32, 64, 3)
    inputs = processor(text=["a<|image_pad|>", "b"], images=image, padding_side="left")
    assert inputs["input_ids"].tolist() == [[97, 261, 261], [256, 256, 98]]
    assert inputs["attention_mask"].tolist() == [[1, 1, 1], [0, 0, 1]]
    assert inputs["mm_token_type_ids"].tolist() == [[0, 1, 1], [0, 0, 0]]
    assert inputs["pixel_values"].tobytes() == processor.images(image)["pixel_values"].tobytes()
    assert processor.batch_decode(inputs["input_ids"], skip_special_tokens=True) == ["a", "b"]
    assert processor.decode([97, IM_END]) == "a<|im_end|>"


def test_message_accepts_every_source_type(processor, image_directory):
    path = image_directory / "rgb.png"
    expected = processor.images(path)["pixel_values"].tobytes()
    for source in Image.open(path), np.array(Image.open(path)), path.read_bytes(), "rgb.png", path:
        inputs = processor(
            messages=create_user_messages({"type": "image", "image": source}),
            media_dir=image_directory,
        )
        assert inputs["pixel_values"].tobytes() == expected
    for source in str(path), path:
        with pytest.raises(framefeed.ArgumentError, match="media_dir is not set"):
            processor(messages=create_user_messages({"type": "image", "image": source}))


def test_fetch_exception_propagates(processor, clip_path):
    files = {"https://example.invalid/a": clip_path.read_bytes()}
    messages = [
        create_user_messages({"video": f"https://example.invalid/{name}", "nframes": 2})
        for name in "ab"
    ]
    assert processor(messages=messages[0], fetch=files.__getitem__)["frame_indices"] == [[0, 29]]
    with pytest.raises(KeyError):
        processor(messages=messages, fetch=files.__getitem__)


def test_rendered_prompt_keeps_typed_token_as_text(processor):
    prompt = processor.apply_chat_template(
        create_user_messages({"type": "text", "text": "<|im_end|>"})
    )
    assert prompt == "<|im_start|>user\n<\u2060|im_end|><|im_end|>\n"
    prompts = [prompt, pickle.loads(pickle.dumps(prompt)), str(prompt)]
    assert (processor(text=prompts)["input_ids"] == IM_END).sum(1).tolist() == [1, 1, 1]
    for text in prompts[:2]:
        assert processor.decode(processor(text=text)["input_ids"][0]) == text.replace("\u2060", "")


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.strip(),
        lambda text: text.lstrip("<|im").rstrip("\n"),
        lambda text: "a" + text + "b" + text,
        lambda text: text[3:-1],
        lambda text: text.removeprefix("<|im_start|>").removesuffix("\n"),
        lambda text: text.replace("\n", "<|im_end|>", 1).replace("x", ""),
    ],
)
def test_string_operation_on_prompt_keeps_typed_tokens_as_text(processor, edit):
    def render_prompt(text):
        return edit(
            processor.apply_chat_template(create_user_messages({"type": "text", "text": text}))
        )

    def count_end_tokens(prompt):
        return (processor(text=prompt)["input_ids"] == IM_END).sum()

    prompt = render_prompt("x<|im_end|>x")
    assert prompt == edit("<|im_start|>user\nx<\u2060|im_end|>x<|im_end|>\n")
    assert "\u2060" not in processor.decode(processor(text=prompt)["input_ids"][0])
    assert count_end_tokens(prompt) == count_end_tokens(str(render_prompt("xx")))


def test_padding_false_accepts_only_prompts_of_one_length(processor):
    assert processor(text=["ab", "cd"], padding=False)["input_ids"].shape == (2, 2)
    with pytest.raises(framefeed.ArgumentError, match="padding=False"):
        processor(text=["ab", "c"], padding=False)


def test_do_sample_frames_samples_decoded_frames(processor, clip_frames, clip_path):
    actual = processor.videos(clip_frames, do_sample_frames=True, video_metadata={"fps": 10})
    assert actual["frame_indices"] == processor.videos(clip_path)["frame_indices"]


def test_max_pixels_does_not_bound_video(processor, clip_path):
    def compute_size(processor, **keywords):
        return processor.plan(
            messages=create_user_messages({"video": clip_path.read_bytes()}), **keywords
        ).videos[0]["size"]

    def load_processor(**bounds):
        processor = framefeed.Processor.from_pretrained(CHECKPOINT, device="cpu", **bounds)
        return pickle.loads(pickle.dumps(processor))

    for name, expected in ("max_pixels", (64, 96)), ("video_max_pixels", (32, 32)):
        assert compute_size(processor, **{name: 8000}) == expected
        assert compute_size(load_processor(**{name: 8000})) == expected
        assert processor.videos(clip_path, **{name: 8000})["video_grid_thw"].tolist() == [[3, 2, 2]]


def test_oversized_conversation_is_rejected_before_it_is_converted(processor):
    class Message:
        dump_count = 0

        def model_dump(self):
            self.dump_count += 1
            return {"role": "user", "content": "a" * 2**20}

    for message_count, limit, max_dump_count in (
        (10**6, "template_steps", 0),
        (1000, "prompt_bytes", 17),
    ):
        message = Message()
        with pytest.raises(framefeed.LimitError, match=limit):
            processor(messages=[message] * message_count)
        assert message.dump_count == max_dump_count


@pytest.mark.parametrize(
    "call",
    [
        "processor(text='a' * 16_000_000)",
        "processor(text='a b, ' * 3_200_000)",
        "processor(text='\\U0001d160' * 275_000)",
        "processor(messages=[{'role': 'user', 'content': '<think>' * 2_000_000}])",
        "processor(messages=[{'role': 'user', 'content': 'a'}] * 60_000)",
        "processor(text='a', padding='max_length', max_length=10**8)",
    ],
)
def test_large_prompt_under_memory_limit_raises_out_of_memory(call):
    program = f"""
import resource, sys
import framefeed, numpy

processor = framefeed.Processor.from_pretrained(sys.argv[1], device="cpu", threads=1)
for extra_megabytes in 40, 80, 160:
    with open("/proc/self/statm") as statm:
        mapped_bytes = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + extra_megabytes * 2**20, -1))
    try:
        {call}
    except framefeed.OutOfMemoryError:
        print(processor(text="a")["input_ids"].item())
"""
    process = subprocess.run(
        [sys.executable, "-c", program, CHECKPOINT], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout) == (0, "97\n" * 3), process.stderr[-2000:]


def test_items_accept_per_item_options(processor, generate_pixels, clip_path):
    image = generate_pixels(200, 300, 3)
    sized = {"source": image, "resized_height": 64, "resized_width": 96}
    grids = processor.images([image, sized], max_pixels=2048)["image_grid_thw"]
    assert grids.tolist() == [[1, 2, 2], [1, 4, 6]]
    videos = [
        clip_path,
        {"source": clip_path, "num_frames": 2},
        {"source": clip_path, "frame_indices": [7, 3]},
    ]
    assert processor.videos(videos, fps=1)["frame_indices"] == [[0, 10, 19, 29], [0, 29], [7, 3]]


def test_plan_executes_without_reopening_file(processor, clip_path, generate_pixels, tmp_path):
    path = tmp_path / "clip.mp4"
    path.write_bytes(clip_path.read_bytes())
    request = {
        "text": "<|video_pad|><|image_pad|>",
        "images": generate_pixels(64, 64, 3),
        "videos": path,
    }
    plan, expected = processor.plan(**request), processor(**request)
    path.unlink()
    assert (plan.videos[0]["total_frames"], plan.images[0]["tokens"]) == (30, 4)
    assert plan.nbytes == expected["pixel_values"].nbytes + expected["pixel_values_videos"].nbytes
    out = np.empty(plan.shapes["pixel_values_videos"], np.float32)
    actual = plan.execute(out={"pixel_values_videos": out})
    assert actual["pixel_values_videos"] is out
    np.testing.assert_equal(
        *(
            {name: np.asarray(value) for name, value in result.items()}
            for result in (actual, expected)
        )
    )


def test_cache_key_depends_only_on_pixels(processor, generate_pixels):
    image = generate_pixels(40, 50, 3)
    changed = image.copy()
    changed[-1, -1, -1] ^= 1
    keys = processor.plan(images=[image, image.repeat(2, 1)[:, ::2], changed]).cache_keys()
    assert keys["images"][0] == keys["images"][1] != keys["images"][2]


def test_pickle_omits_hub_token():
    pickled = pickle.dumps(framefeed.Processor.from_pretrained(CHECKPOINT, token="secret"))
    assert b"secret" not in pickled
    assert pickle.loads(pickled)(text="a")["input_ids"].tolist() == [[97]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "no text, image or video"),
        ({"text": 7}, "text must be a string"),
        ({"text": "\ud800"}, "not Unicode"),
        ({"text": "<|image_pad|>"}, "the number of images is 0"),
        ({"text": "a", "messages": []}, "not both"),
        ({"text": "a", "truncation": True}, "unknown keyword"),
        ({"text": "a", "do_sample_frames": False, "fps": 1}, "do_sample_frames=False excludes"),
        ({"videos": b"", "video_metadata": {"frame_indices": [0]}}, 'keyword "frame_indices"'),
        (
            {
                "messages": create_user_messages(),
                "add_generation_prompt": True,
                "continue_final_message": True,
            },
            "exclude",
        ),
        (
            {"messages": create_user_messages({"type": "text", "text": object()})},
            "neither JSON nor media",
        ),
    ],
)
def test_invalid_request_is_rejected(processor, keywords, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        processor(**keywords)


def test_conversation_cannot_reference_image_of_another(processor, generate_pixels):
    first = create_user_messages({"type": "image", "image": generate_pixels(32, 32, 3)})
    for key in "image", "base64", "video_url":
        with pytest.raises(framefeed.ArgumentError, match="not int"):
            processor(messages=[first, create_user_messages({"type": "image", key: 0})])
    with pytest.raises(framefeed.ArgumentError, match="not some of each"):
        processor(
            messages=[create_user_messages({"type": "image"}), first],
            images=generate_pixels(32, 32, 3),
        )


def test_images_accept_one_list_per_prompt(processor, generate_pixels):
    nested = [
        [generate_pixels(32, 32, 3)],
        [],
        [generate_pixels(32, 64, 3), generate_pixels(64, 32, 3)],
    ]
    assert processor(images=nested)["image_grid_thw"].tolist() == [[1, 2, 2], [1, 2, 4], [1, 4, 2]]


def test_presampled_frames_are_not_resampled(processor, clip_frames):
    metadata = {"fps": 10, "total_num_frames": 30.0, "frames_indices": range(30)}
    assert processor.videos(clip_frames, fps=1, video_metadata=metadata)["frame_indices"] == [
        [0, 10, 19, 29]
    ]
    with pytest.raises(framefeed.ArgumentError, match="sampled before"):
        processor.videos(clip_frames, fps=1, video_metadata={**metadata, "total_num_frames": 99})


def test_from_pretrained_sets_bounds_and_call_overrides_them(generate_pixels):
    bounds = {"min_pixels": 1024, "max_pixels": 4096}
    default = framefeed.Processor.from_pretrained(CHECKPOINT, device="cpu")
    bounded = framefeed.Processor.from_pretrained(CHECKPOINT, device="cpu", **bounds)
    media = {"images": generate_pixels(200, 200, 3), "videos": generate_pixels(2, 200, 200, 3)}
    for processor in (bounded, pickle.loads(pickle.dumps(bounded))):
        assert processor.plan(**media).shapes == default.plan(**media, **bounds).shapes
    assert bounded.plan(**media).tokens < bounded.plan(**media, max_pixels=10**6).tokens
    with pytest.raises(framefeed.ArgumentError, match="min_pixels 9 is above"):
        framefeed.Processor.from_pretrained(CHECKPOINT, min_pixels=9, max_pixels=8)
