//! One processor serves many threads, and no call waits for another's decoding.

use std::sync::{RwLock, mpsc};
use std::time::Duration;

use framefeed::*;
use test_support::{CLIP, H264, MediaFixtures, PHOTO};

use super::create_processor;
use crate::configure_cpu_processor;

#[test]
fn calls_complete_while_a_video_blocks_every_worker() {
    const THREAD_COUNT: usize = 3;
    let (fixtures, processor) =
        (MediaFixtures::new(), create_processor(THREAD_COUNT, Limits::default()));
    let video = Video::open(fixtures.encode_video("a.mp4", H264)).unwrap();
    let (options, lock) = (Options::default().num_frames(20), RwLock::new(()));
    let plan = processor.plan(MediaKind::Video, [&video], &options).unwrap();
    let (sender, receiver) = mpsc::channel();
    let stall = |_| drop((sender.send(()), lock.read()));
    std::thread::scope(|scope| {
        let write_guard = lock.write();
        let stalled =
            scope.spawn(|| plan.execute(Execution::default().progress(&stall)).unwrap().0);
        assert_eq!(receiver.iter().take(THREAD_COUNT).count(), THREAD_COUNT);

        processor.images([PHOTO; 2], &options).unwrap();
        processor.videos([CLIP], &options).unwrap();
        let expected = plan.execute(Execution::default()).unwrap().0;
        assert!(!stalled.is_finished());
        drop(write_guard);
        assert!(stalled.join().unwrap().as_bytes().unwrap() == expected.as_bytes().unwrap());
    });
}

#[test]
fn call_from_progress_callback_does_not_wait_for_decoder_memory() {
    // Only videos with frames above 4096x2304 reserve decoder memory.
    let fixtures = MediaFixtures::new();
    let path = fixtures.encode_frames(0..2, "a.mp4", "-vf scale=4112:2304 -c:v mpeg4");
    let engine = Engine::builder().device(Device::Cpu).threads(2).decoder_memory(1 << 20);
    let processor = configure_cpu_processor().engine(&engine.build().unwrap()).build().unwrap();
    let options = Options::default().num_frames(2).max_pixels(1 << 18);
    let plan = processor.plan(MediaKind::Video, [&path], &options).unwrap();
    let (sender, receiver) = mpsc::channel();
    let execute_nested = |_| sender.send(plan.execute(Execution::default()).map(drop)).unwrap();
    let execute = || plan.execute(Execution::default().progress(&execute_nested));
    Deadline::after(Duration::from_secs(120)).run(execute).unwrap();
    assert_eq!(receiver.try_iter().flatten().count(), 2);
}
