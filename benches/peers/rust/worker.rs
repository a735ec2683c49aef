//! The worker's side of the protocol that `workers.py` describes.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;

/// The fields of `Job` in `workloads.py`. Each implementation reads those that it supports.
#[derive(Deserialize)]
#[allow(dead_code)]
pub struct Job {
    pub kind: String,
    pub path: PathBuf,
    pub height: usize,
    pub width: usize,
    pub min_pixels: u64,
    pub max_pixels: u64,
    pub fps: Option<f64>,
    pub num_frames: Option<usize>,
    pub frame_range: (usize, usize),
    pub model: String,
    pub dtype: String,
    pub reference: String,
    pub batch_size: usize,
    pub caller_count: usize,
    pub avx2: bool,
    pub checkpoint: PathBuf,
    pub media_directory: PathBuf,
}

pub fn parse_job() -> Result<Job> {
    Ok(serde_json::from_str(
        &std::env::args().nth(1).context("missing the JOB argument, which run.py passes")?,
    )?)
}

/// Runs `call` on `caller_count` threads. Returns one of the results, or the first error.
pub fn call_concurrently<T: Send>(
    caller_count: usize,
    call: impl Fn() -> Result<T> + Sync,
) -> Result<T> {
    if caller_count == 1 {
        return call();
    }
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((1..caller_count).map(|_| scope.spawn(&call)));
        threads.into_iter().fold(call(), |result, thread| result.and(thread.join().unwrap()))
    })
}

/// Times `call` for each request on standard input. `to_bytes` serializes its output.
pub fn serve_requests<T>(
    call: impl Fn() -> Result<T>,
    to_bytes: impl Fn(T) -> Result<Vec<u8>>,
) -> Result<()> {
    println!("{{}}");
    for line in std::io::stdin().lines() {
        let (line, mut seconds) = (line?, Vec::new());
        let call_count = line.parse::<usize>().ok();
        for _ in 0..call_count.unwrap_or(1) {
            let start = Instant::now();
            let output = call_count.is_none().then_some(std::hint::black_box(call()?));
            seconds.push(start.elapsed().as_secs_f64());
            output
                .map_or(Ok(()), |output| anyhow::Ok(std::fs::write(&line, to_bytes(output)?)?))?;
        }
        println!("{}", json!({ "seconds": seconds }));
    }
    Ok(())
}
