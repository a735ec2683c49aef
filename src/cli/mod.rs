//! The `framefeed` command. It parses arguments, calls the public API and writes the result.

mod args;
mod audio;
mod check;
mod clips;
mod encode;
mod inputs;
mod output;
mod preview;
mod probe;
mod prompt_args;
mod report;
mod tensor_file;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use self::report::print_diagnostic;
use crate::{Deadline, Limits};

/// Images and video to the tensors that vision-language models take
#[derive(Parser)]
#[command(name = "framefeed", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Change a limit, such as pixels, frames, seconds or output_bytes; it may be repeated
    #[arg(long, global = true, value_name = "NAME=N", value_parser = parse_limit)]
    limit: Vec<(String, u64)>,
    /// Stop reading and decoding after this time
    #[arg(long, global = true, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Log each stage and its duration to standard error
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Write the patches of images and videos to a safetensors file
    Encode(encode::Encode),
    /// Write clips of the shape (batch, channel, time, height, width) to a safetensors file
    Clips(clips::Clips),
    /// Print the format of each file, and its frame count, size and token count for the model
    Probe(probe::Probe),
    /// Write the model's input as a PNG, rebuilt from the tensor
    Preview(preview::Preview),
    /// Write the audio of a file, or Whisper's features of it, to a safetensors file
    Audio(audio::Audio),
    /// Report the driver, GPU, CPU and FFmpeg, and verify that CUDA matches the CPU
    Check(check::Check),
}

/// Runs the `framefeed` command with `arguments`, of which the first is the program's name.
///
/// Returns the exit code: 0 on success, 1 on an error, and 2 for invalid arguments. The process
/// should then exit, since the command may have installed signal handlers and a log subscriber.
pub fn run_command(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let exit_code = match Cli::try_parse_from(arguments.into_iter().map(Into::<OsString>::into)) {
        Ok(cli) => cli.execute().unwrap_or_else(|error| report_error(&error)),
        Err(error) => report_usage_error(&error),
    };
    // Only a Rust `main` flushes on exit.
    _ = io::stdout().flush();
    exit_code
}

impl Cli {
    fn execute(self) -> Result<u8> {
        let mut limits = Limits::default();
        self.limit.iter().try_for_each(|(name, value)| limits.set(name, *value))?;
        let max_level = if self.verbose { LevelFilter::DEBUG } else { LevelFilter::WARN };
        let format = tracing_subscriber::fmt::layer().with_span_events(FmtSpan::CLOSE);
        let dispatch = tracing::Dispatch::new(
            tracing_subscriber::registry()
                .with(format.with_ansi(false).with_target(false).with_writer(io::stderr))
                .with(Targets::new().with_target("framefeed", max_level)),
        );
        // If the host process has a global subscriber, only this thread's events are redirected.
        _ = tracing::dispatcher::set_global_default(dispatch.clone());
        let _guard = tracing::dispatcher::set_default(&dispatch);
        let limits = &limits;
        self.timeout.map_or_else(Deadline::never, Deadline::after).run(|| match self.command {
            Command::Encode(encode) => encode.execute(limits).map(|()| 0),
            Command::Clips(clips) => clips.execute(limits).map(|()| 0),
            Command::Probe(probe) => probe.execute(limits),
            Command::Preview(preview) => preview.execute(limits).map(|()| 0),
            Command::Audio(audio) => audio.execute(limits).map(|()| 0),
            Command::Check(check) => check.execute().map(|()| 0),
        })
    }
}

/// Prints `error`, and returns the exit code.
fn report_error(error: &anyhow::Error) -> u8 {
    // A reader such as `head` closes the pipe on purpose.
    let cause = error.downcast_ref::<io::Error>();
    if cause.is_none_or(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
        print_diagnostic(format_args!("{error:#}"));
    }
    1
}

/// Prints the help, or an error on one line without clap's usage text. Returns the exit code.
fn report_usage_error(error: &clap::Error) -> u8 {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        _ = error.print();
    } else {
        let text = error.to_string();
        let is_cause = |part: &&str| !part.starts_with("Usage:") && !part.starts_with("For more");
        let parts = text.trim_start_matches("error: ").split("\n\n").filter(is_cause);
        let parts = parts.map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "));
        print_diagnostic(parts.collect::<Vec<_>>().join("; "));
    }
    error.exit_code() as u8
}

fn parse_limit(text: &str) -> Result<(String, u64)> {
    let (name, value) = text.split_once('=').context("expected NAME=INTEGER")?;
    Ok((name.into(), value.parse()?))
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
