//! What a service relies on when it shares its GPU with framefeed.

use framefeed::cudarc::driver::{CudaContext, DevicePtrMut, result};
use framefeed::{
    Buffer, Channels, Colour, Device, DeviceMemory, Engine, Error, Execution, Frame, MediaKind,
    Options, Plane, Processor, Size, Stream, Tensor,
};
use test_support::generate_random_pixels;

use crate::{assert_bytes_equal, assert_equals_cpu, configure_processor};

const FRAME_SIZE: Size = Size::new(150, 90);

fn compute_patches(processor: &Processor, pixels: &framefeed::ndarray::Array3<u8>) -> Tensor {
    processor.images([pixels.view()], &Options::default().min_pixels(1)).unwrap().pixel_values
}

fn create_cuda_and_cpu() -> [Processor; 2] {
    [Device::Cuda(0), Device::Cpu]
        .map(|device| configure_processor("qwen3-vl", device).build().unwrap())
}

/// Returns an NV12 frame and an RGB frame over the same bytes.
fn create_frames<'a>(plane: impl Fn(usize, usize) -> Plane<'a>) -> Vec<Frame<'a>> {
    let nv12 = Frame::nv12(
        plane(0, 256),
        plane(256 * FRAME_SIZE.height, 256),
        FRAME_SIZE,
        Colour::default(),
    );
    vec![
        nv12.unwrap(),
        Frame::packed(plane(0, 3 * FRAME_SIZE.width), FRAME_SIZE, Channels::Rgb).unwrap(),
    ]
}

pub fn caller_can_provide_context_stream_frames_and_buffer() {
    let bytes =
        generate_random_pixels(FRAME_SIZE.height, FRAME_SIZE.width).into_raw_vec_and_offset().0;
    let host_frames = create_frames(|offset, pitch| Plane::host(&bytes[offset..], pitch));
    let expected = create_cuda_and_cpu()[1]
        .videos([host_frames], &Options::default())
        .unwrap()
        .pixel_values_videos;

    let context = CudaContext::new(0).unwrap();
    let engine = Engine::builder().cuda_context(&context).build().unwrap();
    let processor = configure_processor("qwen3-vl", Device::Auto).engine(&engine).build().unwrap();
    let [decoder_stream, worker_stream, model_stream] =
        [(); 3].map(|()| context.new_stream().unwrap());
    let streams = [worker_stream, context.default_stream(), context.per_thread_stream()];
    for stream in streams.iter().map(|stream| Some(Stream::from(stream))).chain([None]) {
        let mut output = model_stream.alloc_zeros::<u8>(expected.byte_len()).unwrap();
        let mut surface = decoder_stream.clone_htod(&bytes).unwrap();
        {
            let memory = DeviceMemory::new(&surface);
            let device_frames =
                create_frames(|offset, pitch| Plane::device(&memory, offset, pitch));
            let plan =
                processor.plan(MediaKind::Video, [device_frames], &Options::default()).unwrap();
            let execution = stream
                .as_ref()
                .map_or(Execution::default(), |stream| Execution::default().stream(stream));
            plan.execute_into(Buffer::device(&mut output, &model_stream).unwrap(), execution)
                .unwrap();
        }
        // The decoder reuses and frees its surface at once, with no wait on the host.
        decoder_stream.memset_zeros(&mut surface).unwrap();
        drop(surface);
        assert_bytes_equal(&model_stream.clone_dtoh(&output).unwrap(), &expected);
    }
}

#[allow(unsafe_code)]
pub fn dropped_tensor_is_not_overwritten_before_its_reader_runs() {
    let [cuda, cpu] = create_cuda_and_cpu();
    let (first, second) = (generate_random_pixels(90, 150), generate_random_pixels(91, 151));
    let model_stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let tensor = compute_patches(&cuda, &first);
    let mut copy = model_stream.alloc_zeros::<u8>(tensor.byte_len()).unwrap();
    let source_address = tensor.device_address(&Stream::from(&model_stream)).unwrap();
    let destination_address = copy.device_ptr_mut(&model_stream).0;
    // SAFETY: both allocations have this size.
    unsafe {
        result::memcpy_dtod_async(
            destination_address,
            source_address,
            tensor.byte_len(),
            model_stream.cu_stream(),
        )
    }
    .unwrap();
    drop(tensor);

    let next = compute_patches(&cuda, &second);
    assert_eq!(
        next.device_address(&Stream::from(&model_stream)).unwrap(),
        source_address,
        "the memory is reused"
    );
    assert_equals_cpu(next, &compute_patches(&cpu, &second));
    assert_bytes_equal(&model_stream.clone_dtoh(&copy).unwrap(), &compute_patches(&cpu, &first));
}

pub fn tensor_outlives_its_engine() {
    let [cuda, cpu] = create_cuda_and_cpu();
    let pixels = generate_random_pixels(90, 150);
    let (tensor, _other) =
        (compute_patches(&cuda, &pixels), compute_patches(&cuda, &generate_random_pixels(91, 151)));
    drop(cuda);
    std::thread::spawn(move || assert_equals_cpu(tensor, &compute_patches(&cpu, &pixels)))
        .join()
        .unwrap();
}

pub fn repeated_call_does_not_allocate() {
    let ([cuda, _], pixels) = (create_cuda_and_cpu(), generate_random_pixels(90, 150));
    compute_patches(&cuda, &pixels);
    let warm = cuda.engine().usage();
    assert!(warm.device_bytes < 256 << 20);
    for _ in 0..20 {
        compute_patches(&cuda, &pixels);
    }
    let after = cuda.engine().usage();
    assert_eq!(
        (after.device_allocations, after.device_bytes),
        (warm.device_allocations, warm.device_bytes)
    );
    assert_eq!(after.launches, warm.launches + 20);
}

pub fn calls_of_alternating_sizes_do_not_allocate() {
    let ([cuda, _], pixels) = (create_cuda_and_cpu(), generate_random_pixels(64, 64));
    // A pool that evicted idle blocks on each allocation would evict the other size's block every
    // time.
    let call = |min_pixels| {
        cuda.images([pixels.view()], &Options::default().min_pixels(min_pixels)).map(drop)
    };
    let run_round = || [9_000_000, 600_000].into_iter().try_for_each(call).unwrap();
    run_round();
    let warm = cuda.engine().usage().device_allocations;
    run_round();
    assert_eq!(cuda.engine().usage().device_allocations, warm);
}

pub fn small_images_of_mixed_sizes_share_launches() {
    let [cuda, cpu] = create_cuda_and_cpu();
    let images: Vec<_> =
        (0..256).map(|i| generate_random_pixels(30 + i % 37, 30 + i % 53)).collect();
    let options = Options::default().min_pixels(1);
    let process_images = |processor: &Processor| {
        processor.images(images.iter().map(|image| image.view()), &options).unwrap().pixel_values
    };
    assert_equals_cpu(process_images(&cuda), &process_images(&cpu));
    assert_eq!(cuda.engine().usage().launches, 1);
}

pub fn current_context_is_preserved() {
    let thread = std::thread::spawn(|| {
        let [cuda, _] = create_cuda_and_cpu();
        compute_patches(&cuda, &generate_random_pixels(90, 150)).into_host().unwrap();
        drop(cuda);
        result::ctx::get_current().unwrap().is_none()
    });
    assert!(thread.join().unwrap());
}

pub fn memory_on_another_device_or_too_small_is_rejected() {
    let ([cuda, cpu], pixels) = (create_cuda_and_cpu(), generate_random_pixels(64, 64));
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let plan = cuda.plan(MediaKind::Image, [pixels.view()], &Options::default()).unwrap();
    let get_error_message =
        |buffer| plan.execute_into(buffer, Execution::default()).unwrap_err().to_string();
    let (mut host_buffer, mut too_small) =
        (vec![0_u8; plan.output_bytes()], stream.alloc_zeros::<u8>(100).unwrap());
    assert_eq!(
        get_error_message(Buffer::host(&mut host_buffer)),
        "the output buffer is on cpu, but the work is on cuda:0"
    );
    assert!(
        get_error_message(Buffer::device(&mut too_small, &stream).unwrap())
            .starts_with("the output buffer has 100 bytes")
    );

    let surface = stream.alloc_zeros::<u8>(100).unwrap();
    let memory = DeviceMemory::new(&surface);
    let create_grey_frame = |height| {
        Frame::packed(Plane::device(&memory, 0, 10), Size::new(10, height), Channels::Grey)
    };
    assert!(matches!(create_grey_frame(11), Err(Error::Argument { .. })));
    let error = cpu.images([create_grey_frame(10).unwrap()], &Options::default()).unwrap_err();
    assert_eq!(error.to_string(), "image 0: the frame is on cuda:0, but the work is on cpu");
    assert!(matches!(Engine::new(Device::Cuda(99)), Err(Error::Device(_))));
}
