//! The `framefeed` command, run as a subprocess.

mod audio;
mod clips;
mod encode;
mod errors;
mod global_flags;
mod manual;
mod messages;
mod reports;

use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Output};

use framefeed::{Device, Model, Processor, ProcessorBuilder};
use safetensors::SafeTensors;
use serde_json::Value;
use test_support::{CLIP, LOGO, MediaFixtures, PHOTO};

/// The command's working directory, with `photo.jpg`, `logo.png` and `clip.mp4`.
struct TestDirectory(MediaFixtures);

impl Deref for TestDirectory {
    type Target = MediaFixtures;

    fn deref(&self) -> &MediaFixtures {
        &self.0
    }
}

impl TestDirectory {
    fn new() -> Self {
        let fixtures = MediaFixtures::new();
        fixtures.write("photo.jpg", PHOTO);
        fixtures.write("logo.png", LOGO);
        fixtures.write("clip.mp4", CLIP);
        Self(fixtures)
    }

    /// Returns the path and the content of each file, sorted by path.
    fn read_all_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let paths = self.root().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> =
            paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect();
        files.sort();
        files
    }

    /// Returns the command with the arguments in `line`, which are split at spaces.
    fn create_command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_framefeed"));
        command.args(line.split(' ')).current_dir(self.root());
        command
    }

    fn run_command(&self, line: &str) -> Output {
        self.create_command(line).output().unwrap()
    }

    /// Asserts that the command succeeds, and returns its standard output.
    #[track_caller]
    fn run_successfully(&self, line: &str) -> String {
        let output = self.run_command(line);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

/// Returns the JSON in the `framefeed` key of the safetensors `file`'s metadata.
fn read_metadata(file: &[u8]) -> Value {
    let (_, header) = SafeTensors::read_metadata(file).unwrap();
    header.metadata().as_ref().unwrap()["framefeed"].parse().unwrap()
}

fn configure_processor(preset: &str) -> ProcessorBuilder {
    Processor::builder(Model::preset(preset).unwrap()).device(Device::Cpu)
}
