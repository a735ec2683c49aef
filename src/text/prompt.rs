//! Prompts, their padding options and their token ids.

use std::fmt;

use ndarray::Array2;

use crate::error::Result;
use crate::runtime::check_allocation;

/// Text with a placeholder for each image and video. A string converts into one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompt(pub Vec<Piece>);

/// A part of a [`Prompt`], which is tokenized separately.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Text in which control tokens and placeholders are recognized.
    Markup(String),
    /// Text in which control tokens are encoded as ordinary text.
    Literal(String),
}

impl Piece {
    fn text(&self) -> &str {
        let (Self::Markup(text) | Self::Literal(text)) = self;
        text
    }
}

impl Prompt {
    /// Returns the length of its text in bytes.
    pub fn count_bytes(&self) -> usize {
        self.0.iter().map(|piece| piece.text().len()).sum()
    }
}

impl<T: Into<String>> From<T> for Prompt {
    fn from(text: T) -> Self {
        Self(vec![Piece::Markup(text.into())])
    }
}

impl fmt::Display for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| f.write_str(piece.text()))
    }
}

/// The side on which a prompt is padded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[derive(strum::Display, strum::VariantNames, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Side {
    Left,
    #[default]
    Right,
}

impl_parse_name!(Side, "padding side");

/// How the prompts of a batch are padded to the same length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Padding {
    /// The default is the tokenizer's.
    pub side: Option<Side>,
    /// The length, which no prompt may exceed. The default is that of the longest.
    pub length: Option<usize>,
}

/// The tokens of a batch, with one row per prompt and the names of transformers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tokens {
    /// The ids, with one placeholder for each vision token.
    pub input_ids: Array2<i64>,
    /// 0 for padding, otherwise 1.
    pub attention_mask: Array2<i64>,
    /// 1 for image tokens, 2 for video tokens, otherwise 0.
    pub mm_token_type_ids: Array2<i64>,
}

impl Tokens {
    /// Like `clone`, but returns an error if the memory is not available.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        check_allocation(self.input_ids.len() * 3 * size_of::<i64>()).map(|()| self.clone())
    }
}
