//! The format of audio without a header, which the caller must name.

use std::str::FromStr;

use crate::error::{Error, Result};

/// The names of FFmpeg's demuxers for PCM and G.711, which take any rate and channel count.
const PCM_FORMATS: &str = "alaw mulaw u8 s8 s16le s16be u16le u16be s24le s24be s32le s32be f32le \
    f32be f64le f64be";

/// The demuxers of mono telephony codecs, and their sample rates in Hz.
const TELEPHONY_FORMATS: [(&str, u32); 8] = [
    ("amrnb", 8000),
    ("amrwb", 16_000),
    ("gsm", 8000),
    ("g722", 16_000),
    ("g723_1", 8000),
    ("g726", 8000),
    ("g726le", 8000),
    ("g729", 8000),
];

/// The encoding, sample rate and channel count of audio without a header.
///
/// It can also be parsed from `FORMAT:HZ[:CHANNELS]`, such as `mulaw:8000` or `s16le:48000:2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeaderlessFormat {
    pub(super) name: &'static str,
    pub(super) rate: u32,
    pub(super) channel_count: u32,
}

impl HeaderlessFormat {
    /// `name` is that of FFmpeg's `-f`: `alaw`, `mulaw`, a PCM format such as `s16le` or `f32le`,
    /// `amrnb`, `amrwb`, `gsm`, `g722`, `g723_1`, `g726`, `g726le` or `g729`.
    pub fn new(name: &str, sampling_rate: u32, channel_count: u32) -> Result<Self> {
        let pcm = PCM_FORMATS.split(' ').map(|name| (name, (1000..=1_536_000, 1..=64)));
        let telephony = TELEPHONY_FORMATS.map(|(name, rate)| (name, (rate..=rate, 1..=1)));
        let formats = pcm.chain(telephony);
        let Some((name, (rates, counts))) = formats.clone().find(|(known, _)| *known == name)
        else {
            let names = Vec::from_iter(formats.map(|(name, _)| name)).join(", ");
            return Err(Error::argument(format!(
                "the headerless format must be one of {names}, got {name:?}"
            )));
        };
        for (noun, value, range) in
            [("sample rate", sampling_rate, rates), ("channel count", channel_count, counts)]
        {
            let bounds = match range.clone().into_inner() {
                _ if range.contains(&value) => continue,
                (min, max) if min == max => min.to_string(),
                (min, max) => format!("between {min} and {max}"),
            };
            return Err(Error::argument(format!(
                "the {noun} of headerless {name} must be {bounds}, got {value}"
            )));
        }
        Ok(Self { name, rate: sampling_rate, channel_count })
    }
}

impl FromStr for HeaderlessFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let fields = text.split_once(':').and_then(|(name, rest)| {
            let (rate, channel_count) = rest.split_once(':').unwrap_or((rest, "1"));
            Some(Self::new(name, rate.parse().ok()?, channel_count.parse().ok()?))
        });
        fields.ok_or_else(|| {
            Error::argument(format!("headerless must be FORMAT:HZ[:CHANNELS], got {text:?}"))
        })?
    }
}
