//! `framefeed audio`, whose files `docs/audio.md` describes.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::inputs::open_source;
use super::output::OutputFile;
use super::report::print_diagnostic;
use super::tensor_file::{TensorEntry, write_safetensors};
use crate::{AudioOptions, DType, HeaderlessFormat, Limits, LogMel, decode_audio};

/// The version of the tensors' names and of the metadata.
const FORMAT_VERSION: u32 = 1;

#[derive(Args)]
pub struct Audio {
    /// An audio file or a video; - is standard input
    input: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "OUT.safetensors")]
    output: PathBuf,
    /// The number of samples per second
    #[arg(long, default_value_t = 16_000, value_name = "HZ", allow_negative_numbers = true)]
    sampling_rate: u32,
    /// Keep a left and a right channel
    #[arg(long)]
    split_stereo: bool,
    /// The audio track to decode, counted from 0 [default: the file's default track]
    #[arg(long, value_name = "INDEX", allow_negative_numbers = true)]
    track: Option<usize>,
    /// The format of a file without a header, such as mulaw:8000 or s16le:48000:2
    #[arg(long, value_name = "FORMAT:HZ[:CHANNELS]")]
    headerless: Option<HeaderlessFormat>,
    /// Decode from this time, measured from a video's first frame
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    start: Option<f64>,
    /// Decode up to this time
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    end: Option<f64>,
    /// Write Whisper's log-mel features with 80 or 128 bands instead of the samples
    #[arg(long, value_name = "N", conflicts_with = "sampling_rate", allow_negative_numbers = true)]
    n_mels: Option<usize>,
    /// Compute features for the entire audio instead of one 30-second window
    #[arg(long, requires = "n_mels")]
    whole: bool,
    /// The type of the features: float32, float16 or bfloat16
    #[arg(long, default_value_t = DType::Float32, requires = "n_mels")]
    dtype: DType,
}

impl Audio {
    pub fn execute(self, limits: &Limits) -> Result<()> {
        let output =
            OutputFile::new(&self.output, "safetensors", std::slice::from_ref(&self.input))?;
        let mut options = AudioOptions::default();
        (options.sampling_rate, options.split_stereo) = (self.sampling_rate, self.split_stereo);
        (options.start, options.end, options.limits) = (self.start, self.end, *limits);
        (options.track, options.headerless) = (self.track, self.headerless);
        let mel = self.n_mels.map(|n_mels| {
            let mut mel = LogMel::new(n_mels);
            (mel.whole, mel.dtype, mel.limits) = (self.whole, self.dtype, *limits);
            mel
        });
        if let Some(mel) = &mel {
            // An empty batch validates the settings before the audio is decoded.
            mel.batch(&[], Default::default())?;
        }
        let audio = decode_audio(open_source(&self.input)?, &options)?;
        audio.warning().into_iter().for_each(print_diagnostic);

        let sample_count = audio.as_slice().len() / (1 + usize::from(self.split_stereo));
        let channels = audio.as_slice().split_at(sample_count);
        let channels = &[channels.0, channels.1][..1 + usize::from(self.split_stereo)];
        let features = mel.map(|mel| mel.batch(channels, Default::default())).transpose()?;
        let (name, tensor) = features
            .as_ref()
            .map_or(("samples", &audio.samples), |tensor| ("input_features", tensor));
        let skipped: Vec<_> = audio.skipped.iter().map(|span| [span.start, span.end]).collect();
        let metadata = json!({
            "format": FORMAT_VERSION,
            "audio": self.input.display().to_string(),
            "sampling_rate": self.sampling_rate,
            "start": audio.start,
            "skipped": skipped,
        });
        let entries = vec![TensorEntry::from_tensor(name, tensor)?];
        output.write(|file| write_safetensors(file, entries, metadata.to_string()))?;

        let (path, seconds) =
            (self.output.display(), sample_count as f64 / f64::from(self.sampling_rate));
        let is_truncated = features.is_some() && !self.whole && seconds > 30.0;
        let prefix = if is_truncated { "the first 30 of " } else { "" };
        let shape = tensor.shape();
        print_diagnostic(format_args!(
            "wrote {path}: {name} {shape:?} from {prefix}{seconds:.2} s of audio"
        ));
        Ok(())
    }
}
