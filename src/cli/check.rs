//! `framefeed check`, which compares CUDA and NVDEC with the CPU.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::{BinaryBytes, ProgressBar, ProgressFinish, ProgressIterator};

use crate::{Device, Engine, Error, Execution, GpuInfo, Loader, OnDamage, Printable};

/// The maximum number of frames in memory at once.
const BATCH_FRAME_COUNT: usize = 48;

#[derive(Args)]
pub struct Check {
    /// auto checks the first GPU if there is one; cuda or cuda:N fails without that GPU
    #[arg(long, default_value_t)]
    device: Device,
    /// The number of test cases to generate
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    cases: u64,
    /// Videos whose frames from NVDEC are compared with those from the CPU; fails if NVDEC decodes none
    #[arg(value_name = "VIDEO")]
    videos: Vec<PathBuf>,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let (mut stdout, cpu, case_count) = (io::stdout(), Engine::shared(), self.cases);
        writeln!(stdout, "framefeed  {}", env!("CARGO_PKG_VERSION"))?;
        writeln!(stdout, "FFmpeg     {}", crate::ffmpeg_version())?;
        writeln!(stdout, "CPU        {}, {} threads", cpu.cpu_level(), cpu.threads())?;
        self.verify_engine(cpu)?;
        writeln!(stdout, "           equals the scalar oracle on {case_count} generated cases")?;

        let cuda = match self.device {
            Device::Cpu if !self.videos.is_empty() => {
                return Err(Error::argument("videos are compared on CUDA, not on the CPU").into());
            }
            Device::Auto if !self.videos.is_empty() => Engine::new(Device::Cuda(0))?,
            Device::Cpu => return Ok(()),
            Device::Auto => match Engine::new(Device::Cuda(0)) {
                Ok(cuda) => cuda,
                Err(reason) => return Ok(writeln!(stdout, "CUDA       not in use: {reason}")?),
            },
            device => Engine::new(device)?,
        };
        let GpuInfo { name, capability, memory, driver, .. } = cuda.gpu().expect("it is on CUDA");
        let (device, memory) = (cuda.device(), BinaryBytes(*memory as u64));
        writeln!(stdout, "Driver     for CUDA {}.{}", driver.0, driver.1)?;
        let (major, minor) = capability;
        writeln!(stdout, "GPU        {device}, {name}, sm_{major}{minor}, {memory}")?;
        self.verify_engine(&cuda)?;
        writeln!(stdout, "           is bit-identical to the CPU on the same {case_count} cases")?;
        compare_videos(&self.videos, device)
    }

    fn verify_engine(&self, engine: &Engine) -> crate::Result<()> {
        let bar = ProgressBar::new(self.cases).with_finish(ProgressFinish::AndClear);
        (0..self.cases).progress_with(bar).try_for_each(|seed| engine.verify(seed..seed + 1))
    }
}

/// Prints a line for each video. Fails if any differs, or if NVDEC decoded no frame of any.
fn compare_videos(paths: &[PathBuf], device: Device) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let nvdec_engine = Engine::builder().device(device).nvdec(true).build()?;
    let (mut unequal_count, mut total_nvdec_count) = (0, 0);
    for path in paths {
        let verdict = match compare_video(path, &nvdec_engine) {
            Ok(ComparisonCounts { frame_count, nvdec_count, differing_count: 0 }) => {
                total_nvdec_count += nvdec_count;
                format!("equal; NVDEC decoded {nvdec_count} of {frame_count} frames")
            }
            Ok(ComparisonCounts { frame_count, differing_count, .. }) => {
                unequal_count += 1;
                format!("DIFFERENT in {differing_count} of {frame_count} frames")
            }
            Err(error @ Error::Media { .. }) => {
                writeln!(io::stdout(), "Unreadable {error}")?;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        writeln!(io::stdout(), "Video      {}: {verdict}", Printable(&path.to_string_lossy()))?;
    }
    let video_count = paths.len();
    ensure!(
        unequal_count == 0,
        "NVDEC differs from the CPU on {unequal_count} of {video_count} videos"
    );
    ensure!(total_nvdec_count > 0, "NVDEC decoded no frame; --verbose logs the reason");
    Ok(())
}

#[derive(Default)]
struct ComparisonCounts {
    frame_count: usize,
    nvdec_count: usize,
    differing_count: usize,
}

/// Reads every frame, and then a sparse selection, for which the decoder skips pictures.
fn compare_video(path: &Path, nvdec_engine: &Engine) -> crate::Result<ComparisonCounts> {
    let [video, reference] = [nvdec_engine, Engine::shared()].map(|engine| {
        let mut loader = Loader::default();
        (loader.engine, loader.on_damage) = (engine.clone(), OnDamage::Nearest);
        loader.video(path)
    });
    let (video, reference, mut counts) = (video?, reference?, ComparisonCounts::default());
    let all_indices = Vec::from_iter(0..video.len());
    let sparse_step = video.len().div_ceil(BATCH_FRAME_COUNT).max(7);
    let sparse_indices = Vec::from_iter((0..video.len()).step_by(sparse_step));
    for indices in all_indices.chunks(BATCH_FRAME_COUNT).chain([&sparse_indices[..]]) {
        let (expected, _) = reference.read(indices, Execution::default())?;
        let (actual, decoding) = video.read(indices, Execution::default())?;
        let (actual, frame_bytes) = (actual.into_host()?, expected.byte_len() / indices.len());
        let actual_frames = actual.as_bytes()?.chunks(frame_bytes);
        let pairs = actual_frames.zip(expected.as_bytes()?.chunks(frame_bytes));
        counts.frame_count += indices.len();
        counts.nvdec_count += decoding.nvdec_frames.len();
        counts.differing_count += pairs.filter(|(actual, expected)| actual != expected).count();
    }
    Ok(counts)
}
