//! An engine does not disturb a model in the same process: its graph captures, its queued work, its
//! cores and its memory.

#![allow(unsafe_code)]

use framefeed::cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
use framefeed::cudarc::driver::{CudaContext, result, sys};
use framefeed::{Device, Engine, Execution, MediaKind, Options, Processor, Stream, Tensor};
use test_support::generate_random_pixels;

use super::{
    collect_statistics, compute_expected_tensors, get_child_argument, get_totals,
    run_in_subprocess, run_on_16_threads, send_request,
};
use crate::budgets::create_budgeted_processor;
use crate::{assert_bytes_equal, assert_equals_cpu, configure_processor};

fn create_processor(device: Device) -> Processor {
    configure_processor("qwen3-vl", device).build().unwrap()
}

/// Returns a processor that frees a dropped tensor at once, and a quarantined one at the next call.
fn create_processor_without_idle_memory() -> Processor {
    let engine = Engine::builder().device(Device::Cuda(0)).idle_bytes(0).build().unwrap();
    configure_processor("qwen3-vl", Device::Auto).engine(&engine).build().unwrap()
}

fn run_on_stream(processor: &Processor, stream: &Stream) -> framefeed::Result<Tensor> {
    let pixels = generate_random_pixels(40, 70);
    let plan =
        processor.plan(MediaKind::Image, [pixels.view()], &Options::default().min_pixels(1))?;
    Ok(plan.execute(Execution::default().stream(stream))?.0)
}

pub fn calls_do_not_invalidate_another_threads_capture() {
    if get_child_argument().is_none() {
        let test = "host_model::calls_do_not_invalidate_another_threads_capture";
        let statistics = collect_statistics(test, "", &[("CUDASIM_CAPTURE", "1")]);
        return assert_eq!(
            get_totals(&statistics, ["capture_violations", "leaked_device_bytes"]),
            [0, 0]
        );
    }
    let expected = compute_expected_tensors();
    for processor in [
        create_processor_without_idle_memory(),
        create_budgeted_processor(4 << 20, 1 << 20).unwrap(),
    ] {
        run_on_16_threads(|index| {
            let tensor = send_request(&processor, index).unwrap();
            tensor.mark_untracked_use();
            assert_equals_cpu(tensor, &expected[index]);
        });
        processor.engine().trim();
    }
    let mut mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    // SAFETY: the pointer is valid.
    unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.result().unwrap();
    assert_eq!(mode, CU_STREAM_CAPTURE_MODE_GLOBAL, "the caller's mode is restored");
}

pub fn capturing_stream_is_rejected_and_its_capture_survives() {
    if get_child_argument().is_none() {
        return run_in_subprocess(
            "host_model::capturing_stream_is_rejected_and_its_capture_survives",
            "",
            &[],
        );
    }
    let processor = create_processor(Device::Cuda(0));
    let model_stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let stream = Stream::from(&model_stream);
    let earlier_tensor = run_on_stream(&processor, &stream).unwrap();
    model_stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();

    let tensor = send_request(&processor, 1).unwrap();
    for error in [
        run_on_stream(&processor, &stream).unwrap_err(),
        tensor.device_address(&stream).unwrap_err(),
    ] {
        assert!(error.to_string().contains("is part of a CUDA graph capture"), "{error}");
    }
    drop(earlier_tensor);
    assert_equals_cpu(tensor, &send_request(&create_processor(Device::Cpu), 1).unwrap());
    // SAFETY: the stream is live.
    unsafe { result::stream::end_capture(model_stream.cu_stream()) }.unwrap();
}

pub fn requests_never_spin_or_synchronize_the_context() {
    if get_child_argument().is_none() {
        let test = "host_model::requests_never_spin_or_synchronize_the_context";
        let statistics = collect_statistics(test, "", &[]);
        let totals =
            get_totals(&statistics, ["spinning_synchronizations", "context_synchronizations"]);
        assert_eq!(totals, [0, 0]);
        let launches = &statistics[..statistics.len() - 1];
        assert!(
            !launches.is_empty() && launches.iter().all(|launch| launch["stream_priority"] == -5)
        );
        return;
    }
    // The second processor's staging is so small that some requests need an oversize buffer.
    let processors = [
        create_processor_without_idle_memory(),
        create_budgeted_processor(2 << 20, 1 << 20).unwrap(),
    ];
    for (index, expected) in compute_expected_tensors().iter().enumerate().take(4) {
        for processor in &processors {
            assert_equals_cpu(send_request(processor, index).unwrap(), expected);
            processor.engine().trim();
        }
    }
    drop(create_processor(Device::Cuda(0)));
    // Freeing pinned memory and unloading the module, with the last engine, does synchronise.
    std::mem::forget(processors);
}

pub fn default_engines_share_module_and_staging() {
    let Some(processor_count) = get_child_argument() else {
        let [totals, totals_of_eight] = ["1", "8"].map(|processor_count| {
            let test = "host_model::default_engines_share_module_and_staging";
            let names =
                ["module_loads", "peak_pinned_bytes", "peak_device_bytes", "leaked_device_bytes"];
            get_totals(&collect_statistics(test, processor_count, &[]), names)
        });
        assert_eq!(totals, totals_of_eight);
        return assert_eq!([totals[0], totals[1], totals[3]], [1, (48 << 20) + (768 << 10), 0]);
    };
    let processors =
        (0..processor_count.parse().unwrap()).map(|_| create_processor(Device::Cuda(0)));
    let processors = Vec::from_iter(processors);
    let limited = create_budgeted_processor(4 << 20, 1 << 20).unwrap();
    let initial_usage = processors[0].engine().usage();
    assert_eq!((initial_usage.device_bytes, initial_usage.pinned_bytes), (54 << 20, 48 << 20));
    assert!(limited.engine().usage().device_bytes <= 1 << 20);

    let _tensor = send_request(&processors[0], 1).unwrap();
    let usage = processors[0].engine().usage();
    assert!(usage.launches == 1 && usage.device_bytes > initial_usage.device_bytes);
    assert!(processors[1..].iter().all(|processor| processor.engine().usage() == initial_usage));
}

pub fn transient_stream_is_not_used_after_the_call() {
    if get_child_argument().is_none() {
        let test = "host_model::transient_stream_is_not_used_after_the_call";
        let statistics = collect_statistics(test, "", &[]);
        return assert_eq!(get_totals(&statistics, ["stale_handle_uses", "faults"]), [0, 0]);
    }
    let (processor, cpu) = (create_processor_without_idle_memory(), create_processor(Device::Cpu));
    let expected = send_request(&cpu, 1).unwrap();
    let context = CudaContext::new(0).unwrap();
    let empty_bytes = processor.engine().usage().device_bytes;
    // SAFETY: it is read only after the context is synchronised.
    let mut copy = unsafe { context.alloc_pinned::<u8>(expected.byte_len()) }.unwrap();
    for _ in 0..3 {
        let tensor = send_request(&processor, 1).unwrap();
        // SAFETY: the stream is live until it is destroyed, and both buffers have this size.
        unsafe {
            let raw = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
            let address =
                tensor.device_address(&Stream::from_raw(raw.addr(), 0).transient()).unwrap();
            result::memcpy_dtoh_async(copy.as_mut_slice().unwrap(), address, raw).unwrap();
            result::stream::destroy(raw).unwrap();
        }
        drop(tensor);
        // This call reuses or frees the quarantined memory, which the copy must have read by then.
        send_request(&processor, 5).unwrap().wait().unwrap();
        assert_bytes_equal(copy.as_slice().unwrap(), &expected);
        assert_eq!(processor.engine().usage().device_bytes, empty_bytes);
    }
}
