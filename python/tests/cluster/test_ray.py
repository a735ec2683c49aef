import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from ray._private import ray_constants

import framefeed
import framefeed.ray as stages
from framefeed._worker import ClipTask, ImageTask, VideoTask, Worker

SAMPLER = framefeed.Sampler.controlled_rate(length=4, draw_fps=(2, 10))


@pytest.fixture(scope="module")
def cluster_address(home_directory):
    """Starts a local cluster. On the CUDA simulator it declares a GPU, which Ray cannot detect."""
    gpus = 1 if os.environ.get("FRAMEFEED_REQUIRE_GPU") else 0
    stages.connect(num_cpus=3, num_gpus=gpus, object_store_memory=200 << 20)
    # Otherwise the first worker to start might do all the work.
    ray.data.DataContext.get_current().wait_for_min_actors_s = 600
    yield ray.get_runtime_context().gcs_address
    ray.shutdown()


def run_worker(task, column=None, **columns):
    """Returns the rows that a `Worker` computes, without Ray."""
    return Worker(task, {"device": "cpu"}, column)(pa.table(columns)).to_pylist()


def create_qwen_task(task_class, **keywords):
    return task_class(stages._create_factory("qwen3-vl", None), keywords)


@pytest.mark.parametrize(("address", "is_loopback"), [(None, True), ("auto", False)])
def test_only_a_local_ray_is_started_on_loopback(monkeypatch, address, is_loopback):
    variable, calls = ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, []

    def record_cluster_flag(*_arguments, **_options):
        calls.append((os.environ.get(variable), ray_constants.ENABLE_RAY_CLUSTER))

    monkeypatch.delenv(variable)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", record_cluster_flag)
    monkeypatch.setattr(stages, "_get_cluster_address", lambda: "mock")
    stages.connect(address)
    record_cluster_flag()
    assert calls == [("0", False) if is_loopback else (None, True), (None, True)]


def test_two_workers_match_single_process(cluster_address, image_directory, tmp_path):
    valid_paths = [
        image_directory / name for name in ("420.jpg", "rgba.png", "oriented.webp", "grey.avif")
    ]
    sources = [
        *valid_paths,
        valid_paths[1].read_bytes(),
        valid_paths[0].read_bytes()[:700],
        tmp_path / "missing.jpg",
    ]
    workers = stages.Workers(count=2, gpus=ray.cluster_resources().get("GPU", 0) / 2)
    rows = stages.images(sources * 3, "qwen3-vl", workers=workers, min_pixels=4096).take_all()

    rows.sort(key=lambda row: row["index"])
    assert [row["index"] for row in rows] == list(range(21))
    processor = framefeed.Processor("qwen3-vl", device="cpu")
    for row, source in zip(rows, sources * 3, strict=True):
        assert row["path"] == (None if isinstance(source, bytes) else str(source))
        try:
            expected = processor.images([source], min_pixels=4096)
        except framefeed.Error as error:
            assert (row["error"], row["tensor"]) == (f"{type(error).__name__}: {error}", None)  # noqa: PT017
            continue
        patches = expected["pixel_values"]
        assert (row["error"], row["dtype"], row["shape"]) == (None, "bfloat16", list(patches.shape))
        assert row["tensor"] == patches.tobytes()
        assert row["grid_thw"] == expected["image_grid_thw"][0].tolist()
    assert sum(row["error"] is not None for row in rows) == 6


def test_clip_rows_round_trip_through_parquet(cluster_address, clip_path, tmp_path):
    files = {"a": clip_path.read_bytes(), "b": b"no video", "c": None}
    data = ray.data.from_items([{"name": name, "mp4": file} for name, file in files.items()])
    settings = {"size": (24, 40), "dtype": "float16"}
    rows = stages.clips(
        data, column="mp4", sampler=SAMPLER, seed=5, address=cluster_address, **settings
    )
    rows.write_parquet(tmp_path)

    valid_row, invalid_row, empty_row = pq.read_table(tmp_path).sort_by("name").to_pylist()
    assert [valid_row] == run_worker(ClipTask(settings, SAMPLER, 5), name=["a"], bytes=[files["a"]])
    expected = framefeed.clips([clip_path], indices=valid_row["frame_indices"], **settings)
    np.testing.assert_array_equal(stages.to_numpy(valid_row), expected.numpy()[0], strict=True)
    assert invalid_row["error"].startswith("MediaError: ")
    assert empty_row["error"] == "ArgumentError: the row has no mp4"


def test_second_process_connects_by_address(cluster_address):
    program = "import framefeed.ray as r; " + f"r.connect({cluster_address!r}); " * 2
    program += "print(r.ray.get_runtime_context().gcs_address)"
    assert (
        cluster_address
        in subprocess.check_output([sys.executable, "-c", program], text=True).split()
    )
    with pytest.raises(framefeed.ArgumentError, match=f"Ray is running at {cluster_address}"):
        stages.connect("127.0.0.1:1")


def test_video_rows_list_frames_and_substitutions(processor, clip_path, corrupt_clip):
    options = {"do_sample_frames": False, "on_damage": "nearest", "max_pixels": 30 * 64 * 64}
    task = create_qwen_task(VideoTask, dtype="float32", **options)
    rows = run_worker(task, path=[str(clip_path), "a name"], bytes=[None, corrupt_clip])
    assert [bool(row["stand_ins"]) for row in rows] == [False, True]
    for row, source in zip(rows, [clip_path, corrupt_clip], strict=True):
        expected = processor.videos([source], **options)
        np.testing.assert_array_equal(stages.to_numpy(row), expected["pixel_values_videos"])
        assert [row["grid_thw"]] == expected["video_grid_thw"].tolist()
        assert [row["frame_indices"]] == expected["frame_indices"]
        assert [row["timestamps"]] == expected["timestamps"]
        assert [dict(row["stand_ins"])] == expected["stand_ins"]


def test_window_depends_on_seed_and_source(clip_path, tmp_path):
    paths = [tmp_path / f"{index}.mp4" for index in range(12)]
    for path in paths:
        path.symlink_to(clip_path)

    def sample_windows(seed):
        rows = run_worker(ClipTask({}, SAMPLER, seed), path=[str(path) for path in paths])
        return [tuple(row["frame_indices"]) for row in rows]

    assert sample_windows(1) == sample_windows(1) != sample_windows(2)
    assert len(set(sample_windows(1))) > 1


def test_sampler_error_becomes_error_row(clip_path):
    task = ClipTask({}, framefeed.Sampler.whole_clip(length=31), 0)
    (row,) = run_worker(task, path=[str(clip_path)])
    with pytest.raises(framefeed.ArgumentError, match=r"no tensor: .* 31 frames, got 30"):
        stages.to_numpy(row)


def test_clips_use_fixed_indices(clip_path, clip_frames):
    (row,) = run_worker(
        ClipTask({"indices": [9, 2], "dtype": "uint8"}, None, 0), path=[str(clip_path)]
    )
    np.testing.assert_array_equal(stages.to_numpy(row), clip_frames[[9, 2]].transpose(3, 0, 1, 2))


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: stages.videos([], "qwen3-vl", fsp=2), 'unknown keyword "fsp"'),
        (lambda: stages.images([], "qwen3-vl", return_tensors="np"), "takes no return_tensors"),
        (lambda: stages.videos([], "qwen3-vl", fps=0), "fps must be"),
        (lambda: stages.clips([], sise=(8, 8)), 'unknown keyword "sise"'),
        (lambda: stages.images([]), "either a model or a checkpoint"),
        (lambda: stages.images([3], "qwen3-vl"), "source 0 is int"),
        (lambda: stages.images([], "qwen3-vl", workers=2), "workers must be a Workers"),
        (lambda: stages.clips([], dtype="int3"), "int3"),
        (lambda: stages.clips([], sampler=SAMPLER, indices=[0]), "sampler takes no indices"),
        (lambda: stages.Workers(count=0), "count must be an integer above 0"),
        (lambda: stages.Workers(gpus=2), "gpus must be a number from 0 to 1"),
        (lambda: stages.to_numpy({"tensor": b"", "shape": [0], "dtype": "bfloat16"}), "to_torch"),
        (lambda: run_worker(create_qwen_task(ImageTask), name=["a"]), "no column bytes or path"),
        (lambda: run_worker(create_qwen_task(ImageTask), "n", n=[1]), "n holds int64"),
        (
            lambda: run_worker(create_qwen_task(ImageTask), path=["a"], shape=[1]),
            "column shape already",
        ),
    ],
)
def test_invalid_call_is_rejected(invalid_call, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        invalid_call()


def test_manual_example_runs(
    cluster_address, read_examples, clip_path, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mp4").write_bytes(clip_path.read_bytes())
    # This environment has no torch.
    monkeypatch.setattr(stages, "to_torch", lambda row: row)
    [example], variables = read_examples("docs/ray.md"), {}
    exec(example, variables)
    assert len(variables["patches"]["frame_indices"]) == 6
    assert "b.mp4" in capsys.readouterr().out
