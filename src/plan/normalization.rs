//! The mapping from a sample to a normalised value.

use super::Reference;
use crate::error::{Error, Result};

/// How a byte becomes a value: it is rescaled, and then standardised.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normalization {
    /// The factor by which the byte is multiplied, if any.
    pub scale: Option<f64>,
    /// Whether `mean` is then subtracted, and the result divided by `std`.
    pub standardize: bool,
    /// The mean of each channel.
    pub mean: [f32; 3],
    /// The standard deviation of each channel.
    pub std: [f32; 3],
}

impl Normalization {
    /// To the range -1 to 1.
    pub const HALF: Self =
        Self { scale: Some(1.0 / 255.0), standardize: true, mean: [0.5; 3], std: [0.5; 3] };

    /// By the statistics of CLIP's training set.
    #[allow(clippy::excessive_precision, reason = "the digits of the checkpoints' own files")]
    pub const CLIP: Self = Self {
        mean: [0.481_454_66, 0.457_827_5, 0.408_210_73],
        std: [0.268_629_54, 0.261_302_58, 0.275_777_11],
        ..Self::HALF
    };

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { scale, standardize, mean, std } = *self;
        let reason = match scale {
            Some(scale) if !scale.is_normal() => {
                format!("the scale must be finite and nonzero, not {scale}")
            }
            _ if standardize && !mean.iter().all(|mean| mean.is_finite()) => {
                format!("mean must be finite, not {mean:?}")
            }
            _ if standardize && !std.iter().all(|std| std.is_normal()) => {
                format!("std must be finite and nonzero, not {std:?}")
            }
            _ => return Ok(()),
        };
        Err(Error::argument(format!("cannot normalise: {reason}")))
    }

    /// Returns the arithmetic of `reference`. Each rounds at different steps.
    pub(crate) fn to_normalizer(self, reference: Reference) -> Normalizer {
        let (mut scale, mut statistics) = (self.scale.unwrap_or(1.0), [self.mean, self.std]);
        match reference {
            // transformers folds the scale into the mean and the standard deviation.
            Reference::Transformers if self.standardize => {
                let inverse = (1.0 / scale) as f32;
                (scale, statistics) = (1.0, statistics.map(|rgb| rgb.map(|value| value * inverse)));
            }
            Reference::TransformersPil => {}
            _ => scale = (scale as f32).into(),
        }
        let statistics = self.standardize.then_some(statistics);
        Normalizer { rescale: Rescale::Multiply(scale), statistics }
    }
}

/// The first step of a [`Normalizer`]. It is computed in `f64` and rounded to `f32`, which for
/// operands that fit in `f32` gives the same bits as the operation in `f32`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rescale {
    Multiply(f64),
    Divide(f64),
}

/// The exact floating-point operations that normalise a sample.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalizer {
    pub rescale: Rescale,
    /// The means and the standard deviations of the channels, if the value is standardised.
    pub statistics: Option<[[f32; 3]; 2]>,
}

impl Normalizer {
    #[inline]
    pub fn normalize(&self, channel: usize, sample: f64) -> f32 {
        let value = match self.rescale {
            Rescale::Multiply(scale) => (sample * scale) as f32,
            Rescale::Divide(unit) => (sample / unit) as f32,
        };
        match &self.statistics {
            Some([mean, std]) => (value - mean[channel]) / std[channel],
            None => value,
        }
    }
}
