//! The peak memory of a video request at two durations. `docs/performance.md` has the command.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use framefeed::{Device, Engine, Model, Options, Processor};

/// Each configuration's thread count and `decoder_memory` in MB, if that is not the default.
const CONFIGURATIONS: [&[&str]; 4] = [&["2"], &["16"], &["16", "200"], &["16", "80"]];
/// Makes the program print its peak memory for the file and the configuration in its arguments.
const CHILD_VARIABLE: &str = "FRAMEFEED_MEASURE_MEMORY";

fn main() -> Result<()> {
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        let arguments = Vec::from_iter(std::env::args());
        let decoder_megabytes = arguments.get(3).map(|value| value.parse()).transpose()?;
        return measure_peak_memory(
            arguments[1].as_ref(),
            arguments[2].parse()?,
            decoder_megabytes,
        );
    }
    let media = std::env::var_os("FRAMEFEED_MEDIA");
    let media = PathBuf::from(media.context("set FRAMEFEED_MEDIA=$(scripts/fetch-media)")?);
    let (short, directory) = (media.join("1080p-60s.mp4"), tempfile::tempdir()?);
    let long = directory.path().join("long.mp4");
    let mut repeat = Command::new("ffmpeg");
    repeat.args(["-v", "error", "-stream_loop", "9", "-i"]).arg(&short).args(["-c", "copy"]);
    ensure!(repeat.arg(&long).status()?.success(), "ffmpeg failed");
    println!(
        "| 1080p H.264, 2 fps | Threads | `decoder_memory` in MB | Frames | Output | Peak memory beyond it |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, path) in [("1 min", short), ("10 min", long)] {
        for arguments in CONFIGURATIONS {
            let mut child = Command::new(std::env::current_exe()?);
            let output = child.env(CHILD_VARIABLE, "1").arg(&path).args(arguments).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            let (thread_count, budget) = (arguments[0], arguments.get(1).unwrap_or(&"default"));
            let cells = String::from_utf8(output.stdout)?;
            println!("| {name} | {thread_count} | {budget} | {} |", cells.trim());
        }
    }
    Ok(())
}

/// The peak is that of the whole process, with its code and libraries.
fn measure_peak_memory(
    path: &Path,
    thread_count: usize,
    decoder_megabytes: Option<usize>,
) -> Result<()> {
    let mut builder = Engine::builder().device(Device::Cpu).threads(thread_count);
    if let Some(megabytes) = decoder_megabytes {
        builder = builder.decoder_memory(megabytes * 1_000_000);
    }
    let engine = builder.build()?;
    let processor = Processor::builder(Model::preset("qwen3-vl")?).engine(&engine).build()?;
    let videos = processor.videos([path], &Options::default())?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let peak = peak.context("no VmHWM")?.trim().parse::<f64>()? * 1024.0;
    let (frame_count, output) =
        (videos.frame_indices[0].len(), videos.pixel_values_videos.byte_len() as f64);
    println!("{frame_count} | {:.0} MB | {:.0} MB", output / 1e6, (peak - output) / 1e6);
    Ok(())
}
