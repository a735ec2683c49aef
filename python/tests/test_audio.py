"""The audio binding: sources, arrays, warnings and errors."""

import gzip
import io
import subprocess
import sys
import wave

import numpy as np
import pytest

import framefeed

PCM_SAMPLES = np.random.default_rng(0).integers(-(2**15), 2**15, (40_000, 2), dtype=np.int16)
LEFT, RIGHT = (PCM_SAMPLES / np.float32(32768)).T


@pytest.fixture(scope="module")
def wav_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "noise.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 2, 16_000, 0, "NONE", ""))
        file.writeframes(PCM_SAMPLES.tobytes())
    return path


def test_decode_audio_returns_writable_array_or_stereo_pair(wav_path):
    left, right = framefeed.decode_audio(str(wav_path), 16_000, True)
    np.testing.assert_array_equal([left, right], [LEFT, RIGHT], strict=True)
    mono = framefeed.decode_audio(input_file=wav_path)
    assert type(mono) is np.ndarray
    assert mono.flags.writeable
    np.testing.assert_allclose(mono, (LEFT + RIGHT) / 2, atol=2**-15)
    np.testing.assert_array_equal(
        framefeed.decode_audio(wav_path, start=1, end=2), mono[16_000:32_000]
    )


def test_headerless_audio_needs_its_format():
    data, options = PCM_SAMPLES.tobytes(), {"split_stereo": True, "headerless": "s16le:16000:2"}
    np.testing.assert_array_equal(framefeed.decode_audio(data, **options), [LEFT, RIGHT])
    chunks = list(framefeed.audio_chunks(data, 1, **options))
    np.testing.assert_array_equal(np.concatenate(chunks, axis=1), [LEFT, RIGHT])
    with pytest.raises(framefeed.MediaError, match="set the option headerless"):
        framefeed.decode_audio(data)
    with pytest.raises(framefeed.ArgumentError, match="headerless must be FORMAT:HZ"):
        framefeed.decode_audio(data, headerless="s16le")


def test_all_source_types_give_same_samples(wav_path):
    data, expected = wav_path.read_bytes(), framefeed.decode_audio(wav_path)
    with (
        wav_path.open("rb") as file,
        gzip.open(io.BytesIO(gzip.compress(data))) as archive,
        subprocess.Popen(["cat", wav_path], stdout=subprocess.PIPE) as cat,
    ):
        archive.read(10)
        for source in (data, io.BytesIO(data), file, archive, cat.stdout):
            np.testing.assert_array_equal(framefeed.decode_audio(source), expected)
        assert archive.tell() == 10


def test_concatenated_chunks_equal_full_decode(wav_path):
    chunks = list(framefeed.audio_chunks(wav_path, 1, split_stereo=True))
    assert [len(left) for left, _ in chunks] == [16_000, 16_000, 8000]
    np.testing.assert_array_equal(np.concatenate(chunks, axis=1), [LEFT, RIGHT])


def test_pipe_length_does_not_change_peak_memory(wav_path):
    program = """if True:
        import sys, framefeed
        count = sum(map(len, framefeed.audio_chunks(sys.stdin.buffer)))
        print(count, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    # The data size is unknown, as in a pipe.
    header = wav_path.read_bytes()[:40] + b"\xff" * 4

    def measure_peak_kilobytes(minutes):
        audio = header + bytes(minutes * 60 * 16_000 * 4)
        output = subprocess.check_output([sys.executable, "-c", program], input=audio)
        count, peak = map(int, output.split())
        assert count == minutes * 60 * 16_000
        return peak

    assert measure_peak_kilobytes(20) < measure_peak_kilobytes(2) + 10_000


def test_corruption_warning_has_time_range(wav_path):
    data = bytearray(
        subprocess.check_output(["ffmpeg", "-v", "0", "-i", wav_path, "-f", "flac", "-"])
    )
    data[len(data) * 6 // 10] ^= 0xFF
    for decode in (
        framefeed.decode_audio,
        lambda data: np.hstack([*framefeed.audio_chunks(data, 1)]),
    ):
        with pytest.warns(framefeed.DamageWarning, match="skipped damage at 1.") as caught:
            samples = decode(data)
        assert caught[0].filename == __file__
        [(start, end)] = caught[0].message.spans
        assert len(samples) == len(PCM_SAMPLES)
        assert not samples[round(start * 16_000) : round(end * 16_000)].any()


def test_truncation_warns_in_every_read_that_reaches_it(wav_path):
    data = wav_path.read_bytes()[: 44 + 4 * 16_000]
    with pytest.warns(framefeed.DamageWarning, match="the file is truncated") as caught:
        assert len(framefeed.decode_audio(data)) == 16_000
    assert caught[0].message.spans[0][0] == pytest.approx(1)
    for start, lengths in (0, [8000, 8000]), (2, []):
        with pytest.warns(framefeed.DamageWarning, match="the file is truncated") as caught:
            assert list(map(len, framefeed.audio_chunks(data, 0.5, start=start))) == lengths
        assert [warning.filename for warning in caught] == [__file__]


def test_track_selects_the_audio_track(wav_path):
    tracks = "-map 0 -map 0 -filter:a:0 atrim=end=1 -disposition:a:0 0 -disposition:a:1 default"
    arguments = f"{tracks} -c:a flac -f matroska -".split()
    data = subprocess.check_output(["ffmpeg", "-v", "0", "-i", wav_path, *arguments])
    for track, length in (None, 40_000), (0, 16_000), (1, 40_000):
        assert len(framefeed.decode_audio(data, track=track)) == length
        assert sum(map(len, framefeed.audio_chunks(data, track=track))) == length


def test_errors_name_their_cause(wav_path, clip_path):
    class FailingFile(io.RawIOBase):
        def read(self, size=-1):
            raise OSError("connection lost")

    for source, options, error_class, message in [
        (clip_path, {}, framefeed.MediaError, "clip.mp4: no audio stream"),
        (wav_path.with_name("absent"), {}, FileNotFoundError, "absent"),
        (FailingFile(), {}, framefeed.ReadError, "connection lost"),
        (io.StringIO(), {}, framefeed.ArgumentError, "open as text"),
        (LEFT, {}, framefeed.ArgumentError, "not this ndarray"),
        (wav_path, {"sampling_rate": -1}, framefeed.ArgumentError, "sampling_rate"),
        (wav_path, {"track": -1}, framefeed.ArgumentError, "track must be"),
        (wav_path, {"track": 1}, framefeed.ArgumentError, "number of audio tracks, 1, got 1"),
        (wav_path, {"start": "1"}, framefeed.ArgumentError, "start must be a number"),
    ]:
        for decode in (framefeed.decode_audio, framefeed.audio_chunks):
            with pytest.raises(error_class, match=message):
                decode(source, **options)
    with pytest.raises(framefeed.LimitError):
        framefeed.decode_audio(wav_path, limits={"output_bytes": 1000})


def test_log_mel_accepts_one_recording_or_a_batch():
    features = framefeed.log_mel(LEFT)
    assert (features.shape, features.dtype, features.device) == ((80, 3000), "float32", "cpu")
    for equivalent in (LEFT.astype(np.float64), LEFT.tolist()):
        np.testing.assert_array_equal(framefeed.log_mel(equivalent), features)
    for batch in (np.stack([RIGHT, LEFT]), [RIGHT[:99], LEFT]):
        np.testing.assert_array_equal(framefeed.log_mel(batch, return_tensors="np")[1], features)
    assert framefeed.log_mel([LEFT[:99], LEFT], 128, whole=True).shape == (2, 128, 250)
    assert framefeed.log_mel([]).shape == (0, 80, 3000)

    out = np.empty((80, 3000), np.float16)
    assert framefeed.log_mel(LEFT, dtype=np.float16, out=out) is out
    np.testing.assert_array_equal(out, features.numpy().astype(np.float16))


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (PCM_SAMPLES[:, 0], {}, "not int16"),
        (np.zeros((99, 2)), {}, "channels last"),
        (np.zeros((1, 1, 9)), {}, "one axis"),
        ([LEFT, [np.nan]], {}, "recording 1: a sample is"),
        (LEFT, {"n_mels": 40}, "80 or 128"),
        (LEFT, {"out": np.empty(9, np.float32)}, "output buffer"),
    ],
)
def test_log_mel_rejects_invalid_arguments(samples, options, message):
    with pytest.raises(framefeed.ArgumentError, match=message):
        framefeed.log_mel(samples, **options)


def test_pad_or_trim_resizes_one_axis():
    array = np.arange(1, 7, dtype=np.int8).reshape(2, 3)
    assert framefeed.pad_or_trim(array, 4).tolist() == [[1, 2, 3, 0], [4, 5, 6, 0]]
    np.testing.assert_array_equal(framefeed.pad_or_trim(array, 1, axis=0), array[:1], strict=True)
    assert framefeed.pad_or_trim(array, 3) is array
    assert framefeed.pad_or_trim(framefeed.log_mel(LEFT, whole=True)).shape == (80, 3000)
    for length, axis in [(-1, 0), (1.5, 0), (3, 2)]:
        with pytest.raises(framefeed.ArgumentError):
            framefeed.pad_or_trim(array, length, axis=axis)
