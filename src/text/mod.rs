//! The text of a request: chat templates, placeholders and tokens.

mod chat;
mod chat_size;
mod prompt;
mod render;
mod sanitizer;
mod template;
mod tokenize;
mod tokenizer;

pub use chat::Chat;
pub(crate) use chat::Part;
pub(crate) use chat_size::ChatSize;
pub use prompt::{Padding, Piece, Prompt, Side, Tokens};
pub use sanitizer::Sanitizer;
pub(crate) use tokenize::tokenize;
pub use tokenizer::Tokenizer;
