//! Keeps control tokens that are typed in a message as plain text, through any chat template.
//!
//! Each such token is enclosed in two sentinel characters, so that the template still sees it.
//! A third sentinel follows text that ends with a prefix of a control token, which the next string
//! could complete. The sentinels in the output then identify the tokens that the template did not
//! write.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::{Range, RangeInclusive};

use super::{Piece, Prompt};
use crate::error::{Error, Result};
use crate::runtime::check_allocation;

/// They only delimit coordinates and labels, so they stay control tokens in every role.
const GROUNDING_TOKENS: [&str; 6] = [
    "<|box_start|>",
    "<|box_end|>",
    "<|quad_start|>",
    "<|quad_end|>",
    "<|object_ref_start|>",
    "<|object_ref_end|>",
];

/// The model generates them, so they stay control tokens in assistant turns.
const ASSISTANT_TOKENS: [&str; 4] = ["<tool_call>", "</tool_call>", "<think>", "</think>"];

/// They are not special tokens, and some templates do not mention them.
const TOOL_RESPONSE_TOKENS: [&str; 2] = ["<tool_response>", "</tool_response>"];

/// CJK Extension B: rare, without case, and not escaped when a template prints a list or a map.
const SENTINEL_RANGE: RangeInclusive<char> = '\u{20000}'..='\u{2a6d6}';

/// The length of a sentinel as a JSON surrogate pair, such as `\ud840\udc00`.
const ESCAPED_SENTINEL_BYTES: usize = 12;

/// The working memory of [`Sanitizer::resolve`] for each possible start of a control token.
const BYTES_PER_TOKEN: usize = 384;

#[derive(Clone, Copy, PartialEq)]
enum Sentinel {
    Open,
    Close,
    Boundary,
    /// A boundary in an assistant turn, which does not split [`ASSISTANT_TOKENS`].
    AssistantBoundary,
}

impl Sentinel {
    const ALL: [Self; 4] = [Self::Open, Self::Close, Self::Boundary, Self::AssistantBoundary];
}

/// Marks the strings of one conversation, and converts the rendered text to a [`Prompt`].
///
/// It is public for the Python package, whose transformers drop-in renders with Jinja.
#[doc(hidden)]
pub struct Sanitizer {
    /// Longest first.
    control_tokens: Vec<String>,
    first_characters: Vec<char>,
    /// In the order of [`Sentinel::ALL`].
    sentinels: [char; 4],
}

impl Sanitizer {
    /// `added_tokens` have a flag for special tokens. `declared_tokens` is the tokenizer's
    /// `chat_control_tokens`. No sentinel occurs in `template` or in `strings`.
    pub fn new<'a>(
        added_tokens: impl IntoIterator<Item = (&'a str, bool)>,
        declared_tokens: Option<&[String]>,
        template: &'a str,
        strings: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self> {
        let is_structural = |token: &str| match declared_tokens {
            Some(declared) => declared.iter().any(|declared| declared == token),
            None => {
                ASSISTANT_TOKENS.contains(&token)
                    || TOOL_RESPONSE_TOKENS.contains(&token)
                    || !token.trim().is_empty() && template.contains(token)
            }
        };
        let mut control_tokens: Vec<_> = added_tokens
            .into_iter()
            .filter(|&(token, is_special)| is_special || is_structural(token))
            .filter(|(token, _)| !token.is_empty() && !GROUNDING_TOKENS.contains(token))
            .map(|(token, _)| token.to_owned())
            .collect();
        control_tokens.sort_by_key(|token| std::cmp::Reverse(token.len()));
        let mut first_characters: Vec<_> =
            control_tokens.iter().filter_map(|token| token.chars().next()).collect();
        first_characters.sort_unstable();
        first_characters.dedup();
        let sentinels = choose_sentinels(strings.into_iter().chain([template]))?;
        Ok(Self { control_tokens, first_characters, sentinels })
    }

    /// Returns `text` with its sentinels. `is_assistant` says that it is in an assistant turn.
    pub fn mark_text<'t>(&self, text: &'t str, is_assistant: bool) -> Cow<'t, str> {
        let (mut marked, mut copied_bytes) = (String::new(), 0);
        let mut insert = |offset: usize, sentinel: Sentinel| {
            marked += &text[std::mem::replace(&mut copied_bytes, offset)..offset];
            marked.push(self.sentinels[sentinel as usize]);
        };
        let boundary = if is_assistant { Sentinel::AssistantBoundary } else { Sentinel::Boundary };
        let mut gap_start = 0;
        for token in self.find_tokens(text).map(Some).chain([None]) {
            let gap = gap_start..token.as_ref().map_or(text.len(), |token| token.start);
            gap_start = token.as_ref().map_or(text.len(), |token| token.end);
            match token {
                Some(token) if !(is_assistant && is_assistant_token(&text[token.clone()])) => {
                    insert(token.start, Sentinel::Open);
                    insert(token.end, Sentinel::Close);
                }
                // A template may trim the text, or remove the unmarked token that follows it.
                _ => {
                    let trimmed = text[gap.clone()].trim_end();
                    if self.ends_with_token_prefix(trimmed) {
                        insert(gap.start + trimmed.len(), boundary);
                    }
                }
            }
        }
        if marked.is_empty() { text.into() } else { (marked + &text[copied_bytes..]).into() }
    }

    /// Returns `marked` without its sentinels.
    pub fn remove_sentinels(&self, marked: &str) -> String {
        self.extract_sentinels(marked).0
    }

    /// Returns the prompt for a template's `marked` output.
    ///
    /// A sentinel keeps a template from trimming the whitespace beyond it. So the text is that of
    /// `unmarked`, the output for the original strings, if the two differ only in whitespace.
    pub fn resolve(&self, marked: &str, unmarked: Option<&str>) -> Result<Prompt> {
        let max_token_count = marked.matches(&self.first_characters[..]).count();
        check_allocation(3 * marked.len() + max_token_count * BYTES_PER_TOKEN)?;
        let (stripped, sentinels) = self.extract_sentinels(marked);
        let is_typed = |Range { start, end }| {
            let adjacent = &sentinels[sentinels.partition_point(|&(offset, _)| offset < start)
                ..sentinels.partition_point(|&(offset, _)| offset <= end)];
            let is_joined = adjacent.iter().any(|&(offset, sentinel)| {
                let is_allowed = sentinel == Sentinel::AssistantBoundary
                    && is_assistant_token(&stripped[start..end]);
                start < offset && offset < end && !is_allowed
            });
            is_joined
                || adjacent.contains(&(start, Sentinel::Open))
                    && adjacent.contains(&(end, Sentinel::Close))
        };
        let text = unmarked.filter(|text| self.is_equivalent(text, &stripped)).unwrap_or(&stripped);

        let (mut pieces, mut markup_start) = (Vec::new(), 0);
        for (token, marked_token) in self.find_tokens(text).zip(self.find_tokens(&stripped)) {
            if is_typed(marked_token) {
                pieces.push(Piece::Markup(text[markup_start..token.start].to_owned()));
                markup_start = token.end;
                pieces.push(Piece::Literal(text[token].to_owned()));
            }
        }
        pieces.push(Piece::Markup(text[markup_start..].to_owned()));
        Ok(Prompt(pieces))
    }

    /// Returns `marked` without its sentinels, and each sentinel with its offset in that text.
    fn extract_sentinels(&self, marked: &str) -> (String, Vec<(usize, Sentinel)>) {
        let (mut text, mut sentinels) = (String::with_capacity(marked.len()), Vec::new());
        let mut rest = marked;
        while let Some(first) = rest.chars().next() {
            // `tojson(ensure_ascii=true)` escapes a sentinel.
            let (candidate, length) = parse_surrogate_pair(rest)
                .map_or((first, first.len_utf8()), |escaped| (escaped, ESCAPED_SENTINEL_BYTES));
            match self.sentinels.iter().position(|&sentinel| sentinel == candidate) {
                Some(index) => sentinels.push((text.len(), Sentinel::ALL[index])),
                None => text += &rest[..length],
            }
            rest = &rest[length..];
        }
        (text, sentinels)
    }

    /// Whether the texts have the same control tokens, and between them differ only in whitespace.
    fn is_equivalent(&self, first: &str, second: &str) -> bool {
        first == second
            || self.list_significant_characters(first).eq(self.list_significant_characters(second))
    }

    /// Each character that is not whitespace, and whether a control token starts there.
    fn list_significant_characters(
        &self,
        text: &str,
    ) -> impl Iterator<Item = (char, Option<usize>)> {
        let mut tokens = self.find_tokens(text).peekable();
        let tagged = text.char_indices().map(move |(offset, character)| {
            (character, tokens.next_if(|token| token.start == offset).map(|token| token.len()))
        });
        tagged.filter(|(character, length)| length.is_some() || !character.is_whitespace())
    }

    fn ends_with_token_prefix(&self, text: &str) -> bool {
        let max_length = self.control_tokens.first().map_or(0, String::len);
        let tail = &text[text.floor_char_boundary(text.len().saturating_sub(max_length))..];
        tail.match_indices(&self.first_characters[..]).any(|(offset, _)| {
            self.control_tokens.iter().any(|token| token.starts_with(&tail[offset..]))
        })
    }

    fn find_tokens(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let mut previous_end = 0;
        text.match_indices(&self.first_characters[..]).filter_map(move |(start, _)| {
            let rest = (start >= previous_end).then(|| &text[start..])?;
            let token = self.control_tokens.iter().find(|token| rest.starts_with(*token))?;
            previous_end = start + token.len();
            Some(start..previous_end)
        })
    }
}

fn is_assistant_token(token: &str) -> bool {
    ASSISTANT_TOKENS.contains(&token)
}

/// Returns characters that occur in none of `strings`, neither literally nor escaped.
fn choose_sentinels<'a>(strings: impl Iterator<Item = &'a str>) -> Result<[char; 4]> {
    let mut used = HashSet::new();
    for text in strings {
        let escaped = text.match_indices('\\').map(|(offset, _)| &text[offset..]);
        let characters = text.chars().chain(escaped.filter_map(parse_surrogate_pair));
        used.extend(characters.filter(|character| SENTINEL_RANGE.contains(character)));
    }
    let unused = SENTINEL_RANGE.filter(|character| !used.contains(character));
    Vec::from_iter(unused.take(Sentinel::ALL.len())).try_into().map_err(|_| {
        Error::argument("cannot sanitize messages that contain all of CJK Extension B")
    })
}

/// Returns the character of the JSON surrogate pair with which `text` starts.
fn parse_surrogate_pair(text: &str) -> Option<char> {
    let (high, low) = text.strip_prefix("\\u")?.get(..10)?.split_once("\\u")?;
    let [high, low] = [high, low].map(|digits| u16::from_str_radix(digits, 16).ok());
    char::decode_utf16([high?, low?]).next()?.ok().filter(|character| character.len_utf16() == 2)
}
