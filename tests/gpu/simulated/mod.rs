//! Tests that need the simulated driver to inject failures or count calls. Each test reruns itself
//! in a child process, with its own driver settings.

pub mod host_model;
pub mod nvdec;

use framefeed::cudarc::driver::{CudaContext, result};
use framefeed::{
    Channels, Device, DeviceMemory, Error, Frame, Options, Plane, Processor, Size, Stream, Tensor,
};
use serde_json::Value;
use test_support::{CLIP, PHOTO, generate_random_pixels, process};

use crate::budgets::create_budgeted_processor;
use crate::{assert_bytes_equal, assert_equals_cpu, configure_processor};

const CHILD_VARIABLE: &str = "FRAMEFEED_TEST_CHILD";

/// In a child process, returns the `argument` that the parent passed to [`run_in_subprocess`].
fn get_child_argument() -> Option<String> {
    std::env::var(CHILD_VARIABLE).ok()
}

fn run_in_subprocess(test: &str, argument: &str, settings: &[(&str, &str)]) {
    // Without the second variable, the engine that probes for a GPU would count in the statistics.
    let variables = [(CHILD_VARIABLE, argument), ("FRAMEFEED_REQUIRE_GPU", "1")];
    process::run_test_in_subprocess(
        &format!("simulated::{test}"),
        &[&variables, settings].concat(),
    );
}

/// Runs `test` as a child, and returns the simulator's statistics: each launch, and then the totals.
fn collect_statistics(test: &str, argument: &str, settings: &[(&str, &str)]) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    run_in_subprocess(
        test,
        argument,
        &[settings, &[("CUDASIM_STATS", file.path().to_str().unwrap())]].concat(),
    );
    let lines = std::fs::read_to_string(file).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn get_totals<const N: usize>(statistics: &[Value], names: [&str; N]) -> [u64; N] {
    names.map(|name| statistics.last().unwrap()[name].as_u64().unwrap())
}

/// Sends request `index` of a mix of arrays, image files and videos. Some need an oversize staging
/// buffer.
fn send_request(processor: &Processor, index: usize) -> framefeed::Result<Tensor> {
    let options = Options::default().min_pixels(1).max_pixels(2048 + 1024 * index as u64);
    Ok(match index % 4 {
        0 => {
            processor
                .images([generate_random_pixels(200 + index, 300).view()], &options)?
                .pixel_values
        }
        1 => {
            processor
                .images([generate_random_pixels(40, 30 + index).view()], &options)?
                .pixel_values
        }
        2 => processor.images([PHOTO], &options)?.pixel_values,
        _ => processor.videos([CLIP], &options.num_frames(2))?.pixel_values_videos,
    })
}

fn run_on_16_threads<T: Send>(run: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let run = &run;
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..16).map(|index| scope.spawn(move || run(index))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn compute_expected_tensors() -> Vec<Tensor> {
    let cpu = configure_processor("qwen3-vl", Device::Cpu).build().unwrap();
    (0..16).map(|index| send_request(&cpu, index).unwrap()).collect()
}

pub fn two_devices_serve_16_threads() {
    if get_child_argument().is_none() {
        return run_in_subprocess("two_devices_serve_16_threads", "", &[("CUDASIM_DEVICES", "2")]);
    }
    let devices = [Device::Cuda(0), Device::Cuda(1)];
    let processors = devices.map(|device| configure_processor("qwen3-vl", device).build().unwrap());
    let (expected, caller_context) = (compute_expected_tensors(), CudaContext::new(1).unwrap());
    run_on_16_threads(|index| {
        caller_context.bind_to_thread().unwrap();
        for (processor, device) in processors.iter().zip(devices) {
            let actual = send_request(processor, index).unwrap();
            assert_eq!(actual.device(), device);
            assert_bytes_equal(actual.into_host().unwrap().as_bytes().unwrap(), &expected[index]);
            assert_eq!(result::ctx::get_current().unwrap(), Some(caller_context.cu_ctx()));
        }
    });
}

pub fn out_of_memory_at_any_allocation_is_recoverable() {
    const MEMORY_BYTES: usize = 4 << 20;
    if get_child_argument().is_none() {
        let settings = [("CUDASIM_MEMORY", &*MEMORY_BYTES.to_string())];
        return run_in_subprocess("out_of_memory_at_any_allocation_is_recoverable", "", &settings);
    }
    let (expected, context) = (compute_expected_tensors(), CudaContext::new(0).unwrap());
    let (mut free_bytes, mut failed_engine_count, mut failed_call_count) = (1, 0, 0);
    // Each round frees only as many more bytes as the smallest failed allocation of the previous
    // round.
    loop {
        context.bind_to_thread().unwrap();
        // SAFETY: the memory is never used.
        #[allow(unsafe_code)]
        let model_allocation = unsafe { result::malloc_sync(MEMORY_BYTES - free_bytes) }.unwrap();
        let get_failed_bytes = |error| match error {
            Error::OutOfMemory { kind: "device", bytes } => bytes,
            other => panic!("{other}"),
        };
        let (cuda, mut failed) = (
            create_budgeted_processor(MEMORY_BYTES, 1 << 20).map_err(get_failed_bytes),
            Vec::new(),
        );
        if let Ok(cuda) = &cuda {
            for (index, actual) in
                run_on_16_threads(|index| send_request(cuda, index)).into_iter().enumerate()
            {
                match actual {
                    Ok(actual) => assert_equals_cpu(actual, &expected[index]),
                    Err(error) => failed.push((get_failed_bytes(error), index)),
                }
            }
        }
        // SAFETY: it was allocated above.
        #[allow(unsafe_code)]
        unsafe { result::free_sync(model_allocation) }.unwrap();
        match (cuda, failed.iter().min()) {
            (Err(bytes), _) => {
                (free_bytes, failed_engine_count) = (free_bytes + bytes, failed_engine_count + 1)
            }
            (Ok(cuda), Some(&(bytes, index))) => {
                assert_equals_cpu(send_request(&cuda, index).unwrap(), &expected[index]);
                (free_bytes, failed_call_count) = (free_bytes + bytes, failed_call_count + 1);
            }
            (Ok(_), None) => break,
        }
    }
    assert!(
        failed_engine_count >= 6 && failed_call_count >= 4,
        "{failed_engine_count}, {failed_call_count}"
    );
}

pub fn lost_context_is_reported_as_device_lost() {
    if get_child_argument().is_none() {
        return run_in_subprocess(
            "lost_context_is_reported_as_device_lost",
            "",
            &[("CUDASIM_ABORT", "0")],
        );
    }
    let cuda = configure_processor("qwen3-vl", Device::Cuda(0)).build().unwrap();
    // SAFETY: the address is invalid on purpose; the simulated driver reports the access as a
    // fault.
    #[allow(unsafe_code)]
    let invalid_memory = unsafe { DeviceMemory::from_raw(4096, 4096, Stream::legacy(0)) };
    let frame =
        Frame::packed(Plane::device(&invalid_memory, 0, 64), Size::new(64, 64), Channels::Grey);
    let first = cuda
        .images([frame.unwrap()], &Options::default())
        .and_then(|images| images.pixel_values.wait());
    for error in [first.unwrap_err(), send_request(&cuda, 1).unwrap_err()] {
        assert!(matches!(error, Error::DeviceLost(_)), "{error}");
    }
}

pub fn repeated_call_synchronizes_once_and_uploads_only_pixels() {
    let Some(argument) = get_child_argument() else {
        let count_driver_calls = |argument: &str| {
            let test = "repeated_call_synchronizes_once_and_uploads_only_pixels";
            let names = [
                "blocking_synchronizations",
                "h2d_pinned_bytes",
                "device_allocations",
                "pinned_allocations",
            ];
            get_totals(&collect_statistics(test, argument, &[]), names)
        };
        let count_for_20_calls = |location| {
            let [few, many] =
                [1, 21].map(|call_count| count_driver_calls(&format!("{location} {call_count}")));
            [0, 1, 2, 3].map(|index| many[index] - few[index])
        };
        let [synchronization_count, uploaded_bytes, device, pinned] = count_for_20_calls("host");
        assert_eq!([synchronization_count, device, pinned], [20, 0, 0]);
        assert!(uploaded_bytes / 20 < 90 * 450 * 5 / 4, "{uploaded_bytes}");
        assert_eq!(count_for_20_calls("device"), [20, 0, 0, 0]);
        return;
    };
    let (location, call_count) = argument.split_once(' ').unwrap();
    let bytes = generate_random_pixels(90, 150).into_raw_vec_and_offset().0;
    let surface = CudaContext::new(0).unwrap().new_stream().unwrap().clone_htod(&bytes).unwrap();
    let (memory, cuda) = (
        DeviceMemory::new(&surface),
        configure_processor("qwen3-vl", Device::Cuda(0)).build().unwrap(),
    );
    let plane =
        if location == "host" { Plane::host(&bytes, 450) } else { Plane::device(&memory, 0, 450) };
    let frame = Frame::packed(plane, Size::new(150, 90), Channels::Rgb).unwrap();
    for _ in 0..call_count.parse().unwrap() {
        let images = cuda.images([frame.clone()], &Options::default().min_pixels(1)).unwrap();
        images.pixel_values.wait().unwrap();
    }
}
