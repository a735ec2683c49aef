//! The tests that need CUDA. Without it they are counted as ignored, unless
//! `FRAMEFEED_REQUIRE_GPU` is set, in which case they run and fail.

mod budgets;
mod clips;
mod exact;
mod launch_cache;
mod service;
mod simulated;
mod videos;

use framefeed::{Device, Engine, Model, Processor, ProcessorBuilder, Tensor};
use libtest_mimic::{Arguments, Trial};

macro_rules! tests {
    ($($test:path),+ $(,)?) => { [$((stringify!($test), $test as fn())),+] };
}

fn main() {
    let tests = tests![
        exact::generated_frames_equal_the_oracle,
        exact::full_size_frames_equal_the_cpu,
        exact::extreme_downscale_equals_the_cpu,
        exact::encoded_media_equals_the_cpu,
        exact::concurrent_calls_equal_the_cpu,
        clips::clips_depth_and_two_outputs_equal_the_cpu,
        videos::edge_case_videos_equal_the_cpu,
        videos::nvdec_or_its_fallback_equals_the_cpu,
        launch_cache::cached_launches_with_changed_addresses_or_formats_equal_the_cpu,
        budgets::image_larger_than_the_budget_is_uploaded_in_strips,
        budgets::salvage_skips_an_item_that_exceeds_device_memory,
        budgets::budget_counts_live_tensors_and_evicts_idle_memory,
        simulated::two_devices_serve_16_threads,
        simulated::out_of_memory_at_any_allocation_is_recoverable,
        simulated::lost_context_is_reported_as_device_lost,
        simulated::repeated_call_synchronizes_once_and_uploads_only_pixels,
        simulated::host_model::calls_do_not_invalidate_another_threads_capture,
        simulated::host_model::capturing_stream_is_rejected_and_its_capture_survives,
        simulated::host_model::requests_never_spin_or_synchronize_the_context,
        simulated::host_model::default_engines_share_module_and_staging,
        simulated::host_model::transient_stream_is_not_used_after_the_call,
        simulated::nvdec::supported_streams_equal_cpu,
        simulated::nvdec::unsupported_streams_never_reach_driver,
        simulated::nvdec::failed_decoder_creation_is_not_retried,
        simulated::nvdec::decoder_over_device_memory_is_not_created,
        simulated::nvdec::av1_with_reference_scaling_equals_cpu,
        simulated::nvdec::corrupt_video_shows_no_pixels_of_earlier_request,
        simulated::nvdec::open_video_decodes_and_maps_only_required_frames,
        simulated::nvdec::request_does_not_wait_for_callers_stream,
        service::caller_can_provide_context_stream_frames_and_buffer,
        service::dropped_tensor_is_not_overwritten_before_its_reader_runs,
        service::tensor_outlives_its_engine,
        service::repeated_call_does_not_allocate,
        service::calls_of_alternating_sizes_do_not_allocate,
        service::small_images_of_mixed_sizes_share_launches,
        service::current_context_is_preserved,
        service::memory_on_another_device_or_too_small_is_rejected,
    ];
    let is_optional = std::env::var_os("FRAMEFEED_REQUIRE_GPU").is_none();
    let cuda_error = is_optional.then(|| Engine::new(Device::Cuda(0))).and_then(Result::err);
    let should_skip = cuda_error.is_some();
    if let Some(reason) = cuda_error {
        eprintln!("skipping {} GPU tests: {reason}", tests.len());
    }
    let trials = tests.map(|(name, test)| {
        let run = move || {
            test();
            Ok(())
        };
        Trial::test(name, run)
            .with_ignored_flag(should_skip || name.starts_with("simulated::") && !is_simulated())
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit();
}

/// The simulated driver runs kernels on the CPU, thousands of times slower, so tests run fewer
/// cases.
fn is_simulated() -> bool {
    std::env::var_os("CUDASIM").is_some()
}

fn configure_processor(preset: &str, device: Device) -> ProcessorBuilder {
    Processor::builder(Model::preset(preset).unwrap()).device(device)
}

#[track_caller]
fn assert_bytes_equal(actual: &[u8], expected: &Tensor) {
    let expected = expected.as_bytes().unwrap();
    assert_eq!(actual.len(), expected.len());
    assert_eq!(actual.iter().zip(expected).position(|(a, b)| a != b), None, "first differing byte");
}

#[track_caller]
fn assert_equals_cpu(actual: Tensor, expected: &Tensor) {
    assert_eq!((actual.device(), actual.shape()), (Device::Cuda(0), expected.shape()));
    assert_bytes_equal(actual.into_host().unwrap().as_bytes().unwrap(), expected);
}
