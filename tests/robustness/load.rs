//! Many requests of every kind to one service, a tenth of them invalid.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use blake3::Hash;
use fastrand::Rng;
use framefeed::{Device, Engine};
use test_support::process;

use crate::corpus;
use crate::mutation::mutate_bytes;
use crate::service::{AUDIO_CALLS, Call, IMAGE_CALLS, Service, VIDEO_CALLS};
use crate::subprocess::{self, Test};

const THREAD_COUNT: usize = 16;

pub fn list_tests() -> Vec<Test> {
    let requires_cuda =
        std::env::var_os("FRAMEFEED_REQUIRE_GPU").is_some() || subprocess::is_child();
    let lacks_cuda = !requires_cuda && Engine::new(Device::Cuda(0)).is_err();
    let name = "load::many_threads_equal_one_thread";
    vec![
        Test::new(format!("{name}::cpu"), || assert_threads_match_reference(Device::Cpu, 100)),
        Test::new(format!("{name}::cuda"), || assert_threads_match_reference(Device::Cuda(0), 30))
            .ignored_if(lacks_cuda),
        Test::new("load::ten_thousand_requests_leak_nothing", assert_no_leaks)
            // The allocator would count the free blocks in each thread's cache as in use.
            .with_variable("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0"),
    ]
}

struct Request {
    call: Call,
    input: Vec<u8>,
    /// The file that holds `input`, if the request reads from a path.
    path: Option<std::path::PathBuf>,
}

impl Request {
    fn send(&self, service: &Service) -> Result<Hash, String> {
        let source = self.path.as_ref().map_or((&self.input).into(), Into::into);
        (self.call)(service, source).map_err(|error| error.to_string())
    }
}

/// Returns `count` image, video and audio requests. `reference` rejects every tenth, and every
/// third reads a file.
fn generate_requests(count: usize, reference: &Service) -> Vec<Request> {
    let images =
        ["jpg", "png", "webp", "tif", "gif", "bmp", "avif", "heic"].map(corpus::read_images);
    let images = Vec::from_iter(images.into_iter().flatten());
    let videos =
        ["h264.mp4", "hevc.ts", "vp9.webm", "av1.mkv", "lossy.webp"].map(corpus::encode_video);
    let audio_files = ["pcm.wav", "raw.flac", "aac.m4a"].map(corpus::encode_audio);
    let image_calls = [IMAGE_CALLS, &[Service::request_chat]].concat();
    let mut rng = Rng::with_seed(count as u64);
    let request = |index: usize| {
        let (files, calls) = match index % 7 {
            0 => (&videos[..], VIDEO_CALLS),
            1 => (&audio_files[..], AUDIO_CALLS),
            _ => (&images[..], &image_calls[..]),
        };
        let (valid_input, call) = (&rng.choice(files).unwrap().bytes, *rng.choice(calls).unwrap());
        let mut input = valid_input.clone();
        while index % 10 == 9 && call(reference, (&input).into()).is_ok() {
            input = mutate_bytes(valid_input, valid_input, &mut rng);
        }
        let path = index
            .is_multiple_of(3)
            .then(|| subprocess::get_test_directory().join(index.to_string()));
        path.iter().for_each(|path| std::fs::write(path, &input).unwrap());
        Request { call, input, path }
    };
    (0..count).map(request).collect()
}

/// Returns `count` requests, each with its result on one CPU thread.
fn compute_expected_results(count: usize) -> Vec<(Request, Result<Hash, String>)> {
    let reference = Service::new(Device::Cpu, 1);
    let attach_result = |request: Request| {
        let result = request.send(&reference);
        (request, result)
    };
    let cases = Vec::from_iter(generate_requests(count, &reference).into_iter().map(attach_result));
    assert_eq!(cases.iter().filter(|(_, result)| result.is_err()).count(), count / 10);
    cases
}

/// Each thread sends all `count` requests, in a different order.
fn assert_threads_match_reference(device: Device, count: usize) {
    let (cases, service) = (compute_expected_results(count), Service::new(device, 4));
    let barrier = Barrier::new(THREAD_COUNT);
    let send_all = |seed: usize| {
        let mut order = Vec::from_iter(cases.iter().enumerate());
        Rng::with_seed(seed as u64).shuffle(&mut order);
        barrier.wait();
        for (index, (request, expected)) in order {
            assert_eq!(&request.send(&service), expected, "request {index}");
        }
    };
    std::thread::scope(|scope| {
        for thread in 0..THREAD_COUNT {
            scope.spawn(move || send_all(thread));
        }
    });
}

fn assert_no_leaks() {
    /// Under two bytes for each request.
    const HEAP_TOLERANCE_BYTES: usize = 16 << 10;
    /// Allows for heap fragmentation and the cached stacks of exited threads.
    const RESIDENT_TOLERANCE_BYTES: usize = 16 << 20;
    let (cases, service) = (compute_expected_results(1000), Service::new(Device::Cpu, 2));
    // Both engines count the calling thread. Audio is decoded on the shared engine.
    let thread_count = service.processor.engine().threads() + Engine::shared().threads() - 1;
    let send_thousand = || {
        for (index, (request, expected)) in cases.iter().enumerate() {
            subprocess::set_cpu_timeout(10);
            assert_eq!(&request.send(&service), expected, "request {index}");
        }
        // A joined codec thread is still listed until it is scheduled to exit.
        let deadline = Instant::now() + Duration::from_secs(60);
        while process::count_threads() > thread_count {
            assert!(
                Instant::now() < deadline,
                "{} threads, not {thread_count}",
                process::count_threads()
            );
            std::thread::sleep(Duration::from_millis(1));
        }
        process::reset_peak_resident_bytes();
        [
            process::count_file_descriptors(),
            process::get_heap_bytes(),
            process::get_resident_bytes(),
        ]
    };
    let before = send_thousand();
    let after = [(); 9].map(|()| send_thousand())[8];
    let is_within_tolerance = (0..3)
        .all(|i| after[i] <= before[i] + [0, HEAP_TOLERANCE_BYTES, RESIDENT_TOLERANCE_BYTES][i]);
    assert!(
        is_within_tolerance,
        "descriptors, heap and resident bytes went from {before:?} to {after:?}"
    );
}
