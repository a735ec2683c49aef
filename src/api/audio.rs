//! The audio of a file as samples for a speech model, whole or in chunks.

use std::fmt;
use std::ops::Range;

use tracing::debug_span;

use crate::decode::HeaderlessFormat;
use crate::decode::audio::AudioReader;
use crate::error::{Error, Printable, Result};
use crate::limits::Limits;
use crate::pipeline::{Content, Engine, Source};
use crate::plan::OutputPlan;
use crate::runtime::deadline::run_stage;
use crate::tensor::Tensor;
use crate::types::{DType, TensorSpec, TimeRange};

/// The highest rate of any recording equipment.
const MAX_SAMPLE_RATE_HZ: u32 = 768_000;

/// How audio is decoded.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct AudioOptions {
    /// The sample rate of the result in Hz. The default is 16,000.
    pub sampling_rate: u32,
    /// Whether the result has a left and a right channel. By default all are mixed to one.
    pub split_stereo: bool,
    /// The index of the track to decode, counted from 0 among the file's audio tracks. By default
    /// it is the track that is flagged as the default, or else the first, among those that have a
    /// decoder.
    pub track: Option<usize>,
    /// The format of a file without a header. By default the format is detected.
    pub headerless: Option<HeaderlessFormat>,
    /// The second at which the result begins. With this or `end`, time in a video counts from its
    /// first frame, as in [`Video::times`](crate::Video::times). Otherwise it counts from the first
    /// sample.
    pub start: Option<f64>,
    /// The second at which the result ends, unless the audio ends sooner.
    pub end: Option<f64>,
    /// The limits on the file, and on the result or on each chunk.
    pub limits: Limits,
}

impl Default for AudioOptions {
    fn default() -> Self {
        let (track, headerless, start, end, limits) = Default::default();
        Self { sampling_rate: 16_000, split_stereo: false, track, headerless, start, end, limits }
    }
}

impl AudioOptions {
    /// Resamples to `sampling_rate`.
    pub fn sampling_rate(self, sampling_rate: u32) -> Self {
        Self { sampling_rate, ..self }
    }

    /// Gives a left and a right channel, or else one.
    pub fn split_stereo(self, split_stereo: bool) -> Self {
        Self { split_stereo, ..self }
    }

    /// Decodes the audio track with this index, counted from 0.
    pub fn track(self, track: usize) -> Self {
        Self { track: Some(track), ..self }
    }

    /// Decodes a file without a header as `format`.
    pub fn headerless(self, format: HeaderlessFormat) -> Self {
        Self { headerless: Some(format), ..self }
    }

    /// Takes only these `seconds`. The end may be infinite.
    pub fn between(self, seconds: Range<f64>) -> Self {
        Self { start: Some(seconds.start), end: Some(seconds.end), ..self }
    }

    fn channel_count(&self) -> usize {
        1 + usize::from(self.split_stereo)
    }
}

/// Decoded audio.
#[derive(Debug)]
#[non_exhaustive]
pub struct Audio {
    /// Float32 on the host, of the shape (samples), or (2, samples) for split stereo. The values
    /// are 16-bit steps from -1 to just under 1.
    pub samples: Tensor,
    /// The second of the first sample.
    pub start: f64,
    /// The corrupt ranges in seconds. They hold silence, or the decoder's concealment.
    pub skipped: Vec<Range<f64>>,
    /// Whether the samples end early because the file is truncated. The last span of `skipped` is
    /// then the missing end, as far as the file declares its duration.
    pub is_truncated: bool,
    name: String,
}

impl Audio {
    /// The samples of the only channel, or those of the left and then those of the right.
    pub fn as_slice(&self) -> &[f32] {
        bytemuck::cast_slice(self.samples.as_bytes().expect("the samples are on the host"))
    }

    /// One line that names the input and its corrupt ranges, if it has any.
    pub fn warning(&self) -> Option<String> {
        const MAX_LISTED_RANGES: usize = 5;
        let describe = |span: &Range<f64>| format!("{:.3} to {:.3} s", span.start, span.end);
        let mut ranges: Vec<_> =
            self.skipped.iter().take(MAX_LISTED_RANGES).map(describe).collect();
        if self.skipped.len() > MAX_LISTED_RANGES {
            ranges.push(format!("and {} more ranges", self.skipped.len() - MAX_LISTED_RANGES));
        }
        let name = Printable(&self.name);
        let suffix = if self.is_truncated { "; the file is truncated" } else { "" };
        (!ranges.is_empty())
            .then(|| format!("{name}: skipped damage at {}{suffix}", ranges.join(", ")))
    }
}

/// Decodes one [track](AudioOptions::track) of an audio file or a video.
///
/// ```no_run
/// use framefeed::{AudioOptions, decode_audio};
///
/// let audio = decode_audio("talk.mp4", &AudioOptions::default().between(60.0..90.0))?;
/// println!("{} samples, corrupt at {:?}", audio.as_slice().len(), audio.skipped);
/// # Ok::<(), framefeed::Error>(())
/// ```
pub fn decode_audio<'a>(source: impl Into<Source<'a>>, options: &AudioOptions) -> Result<Audio> {
    AudioChunks::open(source.into(), usize::MAX, options)?.read_chunk()
}

/// Like [`decode_audio`], in chunks of so many `seconds`, of which only the last can be shorter.
/// Joined, they are the same samples. A chunk is empty only if it has corruption to report.
pub fn audio_chunks<'a>(
    source: impl Into<Source<'a>>,
    seconds: f64,
    options: &AudioOptions,
) -> Result<AudioChunks<'a>> {
    if seconds.is_nan() || seconds <= 0.0 {
        return Err(Error::argument(format!("a chunk must last over 0 seconds, not {seconds}")));
    }
    let samples = (seconds * f64::from(options.sampling_rate)).round() as usize;
    AudioChunks::open(source.into(), samples.max(1), options)
}

/// The iterator of [`audio_chunks`]. It decodes a chunk when asked for it, and ends after an error.
pub struct AudioChunks<'a> {
    reader: AudioReader<'a>,
    name: String,
    channel_count: usize,
    max_chunk_samples: usize,
    limits: Limits,
    has_failed: bool,
}

impl<'a> AudioChunks<'a> {
    fn open(source: Source<'a>, max_chunk_samples: usize, options: &AudioOptions) -> Result<Self> {
        let AudioOptions { sampling_rate: rate, track, headerless, start, end, ref limits, .. } =
            *options;
        let (name, channel_count) = (source.resolve_name("audio", None), options.channel_count());
        let range = TimeRange { start, end };
        range.validate()?;
        if !(1..=MAX_SAMPLE_RATE_HZ).contains(&rate) {
            let reason =
                format!("the sampling rate must be 1 to {MAX_SAMPLE_RATE_HZ} Hz, not {rate}");
            return Err(Error::argument(reason));
        }
        let reader = run_stage(debug_span!("open", input = name), || {
            let reader = match source.content {
                Content::Encoded(encoded) => encoded.check_size_and_spool(limits)?.open()?,
                Content::Opened(video) => {
                    video.check_limits(limits).and_then(|()| video.reader().reopen())?
                }
                _ => {
                    let reason = "audio is read from a file or encoded bytes, not pixels";
                    return Err(Error::argument(reason));
                }
            };
            AudioReader::open(reader, headerless, rate, channel_count, track, range, limits)
        });
        let reader = reader.map_err(|error| error.about(&name))?;
        Ok(Self {
            reader,
            name,
            channel_count,
            max_chunk_samples,
            limits: *limits,
            has_failed: false,
        })
    }

    fn read_chunk(&mut self) -> Result<Audio> {
        let (start, engine) = (self.reader.position_seconds(), Engine::shared());
        let span = debug_span!("decode", input = self.name, start);
        let decoded = run_stage(span, || {
            self.reader.read_samples(self.max_chunk_samples, engine.thread_pool())
        });
        let decoded = decoded.map_err(|error| error.about(&self.name))?;
        let sample_count = decoded.len();
        let shape = if self.channel_count == 1 {
            vec![sample_count]
        } else {
            vec![self.channel_count, sample_count]
        };
        let spec = TensorSpec { name: "samples", shape, dtype: DType::Float32 };
        let plan =
            OutputPlan::from_fill(spec, &self.limits).map_err(|error| error.about(&self.name))?;
        let samples = engine.fill_new_tensor(&plan, None, &|_, runs| {
            decoded.write_planar(bytemuck::cast_slice_mut(runs[0]))
        })?;
        let (skipped, is_truncated) = self.reader.take_corrupt_ranges();
        Ok(Audio { samples, start, skipped, is_truncated, name: self.name.clone() })
    }
}

impl Iterator for AudioChunks<'_> {
    type Item = Result<Audio>;

    fn next(&mut self) -> Option<Result<Audio>> {
        let chunk = (!self.has_failed).then(|| self.read_chunk())?;
        self.has_failed = chunk.is_err();
        let is_empty = |audio: &Audio| audio.as_slice().is_empty() && audio.skipped.is_empty();
        Some(chunk).filter(|chunk| !chunk.as_ref().is_ok_and(is_empty))
    }
}

impl fmt::Debug for AudioChunks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AudioChunks({:?}, at {} s)", self.name, self.reader.position_seconds())
    }
}
