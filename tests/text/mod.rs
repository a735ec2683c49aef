//! Checkpoints, prompts and messages. `python/tests/references` compares them with transformers.

mod bounds;
mod configs;
mod control_tokens;
#[cfg(all(feature = "cli", feature = "hub"))]
mod hub;
mod inline_media;
mod messages;
mod part_options;
mod prompts;
mod templates;

use std::path::PathBuf;

use framefeed::ndarray::Array3;
use framefeed::{
    Access, Chat, Checkpoint, Device, HubOptions, ItemPlan, Options, Processor, ProcessorBuilder,
    Result, Tokens,
};
use serde_json::{Value, json};
use test_support::{CLIP, MediaFixtures};

const IMAGE_PAD_ID: i64 = 261;

/// A modifiable copy of the test checkpoint.
struct TestCheckpoint(MediaFixtures);

impl TestCheckpoint {
    fn new() -> Self {
        Self(MediaFixtures::from_checkpoint())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    fn with_bytes(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.0.write(name, bytes);
        self
    }

    fn with_json(self, name: &str, json: Value) -> Self {
        self.with_bytes(name, json.to_string())
    }

    fn load(&self) -> Result<Processor> {
        let checkpoint = Checkpoint::open(self.0.root(), &HubOptions::default())?;
        ProcessorBuilder::from_checkpoint(&checkpoint)?.device(Device::Cpu).build()
    }
}

fn load_processor() -> Processor {
    TestCheckpoint::new().load().unwrap()
}

fn create_user_chat(content: Value) -> Chat {
    Chat::new(json!([{"role": "user", "content": content}]))
}

/// Plans a message of one `part` under the `options` of the call, and returns the plan of its media.
/// Attachment 0 is an image of 1024×1024, 1 is [`CLIP`], and 2 is an image of 64×64.
fn plan_part(processor: &Processor, part: Value, options: Options) -> Result<ItemPlan> {
    let [large, small] = [1024, 64].map(|side| Array3::<u8>::zeros((side, side, 3)));
    let mut access = Access::default();
    access.attachments = vec![large.view().into(), CLIP.into(), small.view().into()];
    let mut request = processor.apply_chat_template(&create_user_chat(json!([part])), &access)?;
    request.options = options;
    let plan = processor.plan_request(request)?;
    Ok(plan.images.items().iter().chain(plan.videos.items()).next().unwrap().clone())
}

/// Decodes each row of `tokens` to text.
fn decode_token_rows(processor: &Processor, tokens: &Tokens) -> Vec<String> {
    let rows = tokens.input_ids.outer_iter();
    let rows = rows.map(|row| row.iter().map(|&id| id as u32).collect::<Vec<_>>());
    rows.map(|ids| processor.tokenizer().unwrap().decode(&ids, false).unwrap()).collect()
}

#[track_caller]
fn assert_rejected<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not contain {cause:?}");
}
