//! Benchmarks the CUDA and CPU backends. `scripts/benchmark` fetches the media and runs this, and
//! `docs/performance.md` explains the table.

mod gpu;
mod workloads;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use criterion::{Criterion, SamplingMode};
use framefeed::{Device, DeviceMemory, Engine, Execution, MediaKind, Processor, Tensor};

use crate::gpu::Gpu;
use crate::workloads::Workload;

/// Median seconds per call.
#[derive(Default)]
struct Row {
    cpu: Option<f64>,
    cuda: Option<f64>,
    /// With device-resident pixels, or with NVDEC.
    resident: Option<f64>,
    kernel: Option<f64>,
}

fn main() -> Result<()> {
    let media = std::env::var_os("FRAMEFEED_MEDIA")
        .context("FRAMEFEED_MEDIA is not set; run scripts/benchmark")?;
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .nresamples(2000)
        .configure_from_args();
    let (cpu, gpu) = (Engine::new(Device::Cpu)?, Gpu::new());

    let mut lines = Vec::new();
    for workload in workloads::create_workloads(&PathBuf::from(media))? {
        let row = measure_workload(&mut criterion, &workload, &cpu, gpu.as_ref().ok())?;
        if row.cpu.or(row.cuda).or(row.resident).or(row.kernel).is_some() {
            let upload = row.cuda.zip(workload.pixels());
            let throughput = upload.map(|(time, pixels)| format_throughput(pixels.len(), time));
            let [cpu, cuda, resident, kernel] =
                [row.cpu, row.cuda, row.resident, row.kernel].map(|time| time.map(format_duration));
            let cells = [cpu, cuda, throughput, resident, kernel].map(Option::unwrap_or_default);
            lines.push(format!("| {} | {} |", workload.name, cells.join(" | ")));
        }
    }

    println!("\nCPU: {}, {}, {} threads", read_cpu_name()?, cpu.cpu_level(), cpu.threads());
    match &gpu {
        Ok(gpu) => println!("GPU: {}", gpu.describe()?),
        Err(reason) => println!("GPU: none, so only the CPU was timed ({reason})"),
    }
    println!("FFmpeg: {}\n", framefeed::ffmpeg_version());
    println!(
        "| Workload | CPU | CUDA, from the host | Upload | CUDA, on the device | Kernel only |"
    );
    println!("|---|--:|--:|--:|--:|--:|\n{}", lines.join("\n"));
    Ok(())
}

fn measure_workload(
    criterion: &mut Criterion,
    workload: &Workload,
    cpu: &Engine,
    gpu: Option<&Gpu>,
) -> Result<Row> {
    let call = |processor: &Processor, pixels: Option<&DeviceMemory<'_>>| -> Result<Tensor> {
        let plan =
            processor.plan(workload.kind, workload.create_sources(pixels)?, &workload.options)?;
        let mut execution = Execution::default();
        execution.stream = pixels.and(gpu.map(|gpu| &gpu.borrowed_stream));
        let (tensor, _) = plan.execute(execution)?;
        Ok(tensor.wait().map(|()| tensor)?)
    };
    let cpu_processor = workload.create_processor(cpu)?;
    let mut measure_call = |variant,
                            engine: &Engine,
                            pixels: Option<&DeviceMemory<'_>>|
     -> Result<_> {
        let (processor, mut is_verified) =
            (workload.create_processor(engine)?, engine.gpu().is_none());
        Ok(measure_median(criterion, workload, variant, || {
            if !std::mem::replace(&mut is_verified, true) {
                let (actual, expected) =
                    (call(&processor, pixels)?.into_host()?, call(&cpu_processor, None)?);
                ensure!(actual.as_bytes()? == expected.as_bytes()?, "CUDA differs from the CPU");
            }
            let start = Instant::now();
            call(&processor, pixels).map(drop).map(|()| start.elapsed())
        }))
    };
    let mut row = Row { cpu: measure_call("cpu", cpu, None)?, ..Row::default() };
    let Some(gpu) = gpu else { return Ok(row) };

    row.cuda = measure_call("cuda", &gpu.engine, None)?;
    if let Some(pixels) = workload.pixels() {
        let pixels = gpu.stream.clone_htod(pixels)?;
        let pixels = DeviceMemory::new(&pixels);
        row.resident = measure_call("resident", &gpu.engine, Some(&pixels))?;
        let time_kernels = gpu.create_kernel_timer(workload, &pixels)?;
        row.kernel = measure_median(criterion, workload, "kernel", time_kernels);
    } else if workload.kind == MediaKind::Video {
        row.resident = measure_call("nvdec", &gpu.engine_with_nvdec, None)?;
    }
    Ok(row)
}

/// Returns the median of `time_call` in seconds, or `None` if criterion's filter excludes it.
fn measure_median(
    criterion: &mut Criterion,
    workload: &Workload,
    variant: &str,
    mut time_call: impl FnMut() -> Result<Duration>,
) -> Option<f64> {
    let (mut group, mut times) = (criterion.benchmark_group(workload.name), Vec::new());
    group.sampling_mode(SamplingMode::Flat).bench_function(variant, |bencher| {
        bencher.iter_custom(|call_count| {
            let samples = (0..call_count).map(|_| time_call().expect(workload.name));
            // Criterion rejects a time of zero, which a simulated driver may report.
            samples.inspect(|time| times.push(*time)).sum::<Duration>().max(Duration::from_nanos(1))
        });
    });
    times.sort_unstable();
    times.get(times.len() / 2).map(Duration::as_secs_f64)
}

fn format_duration(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.1} µs", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

fn format_throughput(byte_count: usize, seconds: f64) -> String {
    format!("{:.1} GB/s", byte_count as f64 / seconds / 1e9)
}

fn read_cpu_name() -> Result<String> {
    let info = std::fs::read_to_string("/proc/cpuinfo")?;
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    Ok(name.map_or(std::env::consts::ARCH, |(_, name)| name).to_owned())
}
