//! A cancelled or timed-out call stops promptly, returns the matching error, and leaks nothing.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use framefeed::*;
use test_support::{CHECKPOINT, CLIP, H264, LOGO, MediaFixtures, PHOTO};

use super::{
    call_audio_apis, call_image_apis, call_video_apis, create_processor, encode_video_with_audio,
};

#[test]
fn every_entry_point_honours_timeout_and_cancellation() {
    let fixtures = MediaFixtures::new();
    let (path, limits) = (encode_video_with_audio(&fixtures, "a.mp4"), Limits::default());
    let depth = ndarray::Array2::<u16>::zeros((8, 8));
    let rasters = Clipper::default().plan_depth(vec![vec![depth.view().into()]], None).unwrap();
    let plan =
        create_processor(2, limits).plan(MediaKind::Image, [PHOTO], &Options::default()).unwrap();
    let call_all_apis = || {
        let other_results = [
            ("log-mel", LogMel::new(80).features(&[0.5; 999]).map(drop)),
            ("depth", rasters.execute(Execution::default()).map(drop)),
            ("png", Raster::read_png(LOGO, &limits).map(drop)),
            ("execute", plan.execute(Execution::default()).map(drop)),
            ("cache key", plan.cache_key(0).map(drop)),
            ("kind", Source::from(CLIP).kind().map(drop)),
            ("spool", Source::spooled(CLIP, &limits).map(drop)),
            #[cfg(feature = "text")]
            ("chat", render_chat()),
        ];
        let media = [
            call_image_apis(PHOTO, limits),
            call_video_apis(&path, limits),
            call_audio_apis(&path, limits),
        ];
        media.into_iter().flatten().chain(other_results).collect::<Vec<_>>()
    };
    let (expired, unexpired) = (Deadline::after(Duration::ZERO), Deadline::after(Duration::MAX));
    for (call, result) in expired.run(|| unexpired.run(call_all_apis)) {
        assert!(matches!(result, Err(Error::TimedOut)), "{call}: {result:?}");
    }
    for (call, result) in unexpired.run(call_all_apis) {
        assert!(result.is_ok(), "{call}: {result:?}");
    }
    unexpired.clone().cancel();
    for (call, result) in unexpired.run(call_all_apis) {
        assert!(matches!(result, Err(Error::Cancelled)), "{call}: {result:?}");
    }
}

#[cfg(feature = "text")]
fn render_chat() -> Result<()> {
    let chat = Chat::new(serde_json::json!([{"role": "user", "content": "Hi"}]));
    let checkpoint = Checkpoint::open(CHECKPOINT, &HubOptions::default())?;
    Tokenizer::load(&checkpoint)?.unwrap().render(&chat, &Limits::default()).map(drop)
}

#[test]
fn cancellation_stops_each_thread_within_a_frame_and_releases_memory() {
    const THREAD_COUNT: usize = 4;
    let fixtures = MediaFixtures::new();
    let (path, processor) = (
        fixtures.encode_frames(0..240, "a.mp4", H264),
        create_processor(THREAD_COUNT, Limits::default()),
    );
    let options = Options::default().num_frames(240).on_damage(OnDamage::Nearest);
    let plan = processor.plan(MediaKind::Video, [&path], &options).unwrap();
    let expected = plan.execute(Execution::default()).unwrap().0.as_bytes().unwrap().to_vec();

    let (deadline, frame_count) = (Deadline::never(), AtomicUsize::new(0));
    let cancel = |_| {
        deadline.cancel();
        frame_count.fetch_add(1, Ordering::Relaxed);
    };
    let result = deadline.run(|| plan.execute(Execution::default().progress(&cancel)));
    assert!(matches!(result, Err(Error::Cancelled)), "{result:?}");
    assert!(frame_count.into_inner() <= THREAD_COUNT);
    processor.engine().trim();
    assert_eq!(processor.engine().usage().host_bytes, 0);
    assert!(plan.execute(Execution::default()).unwrap().0.as_bytes().unwrap() == expected);
}

/// Bytes that cancel `deadline` when `remaining_reads` reaches zero.
struct CancelOnNthRead {
    bytes: Vec<u8>,
    remaining_reads: AtomicUsize,
    deadline: Deadline,
}

impl AsRef<[u8]> for CancelOnNthRead {
    fn as_ref(&self) -> &[u8] {
        if self.remaining_reads.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.deadline.cancel();
        }
        &self.bytes
    }
}

#[test]
fn cancellation_at_any_read_is_not_reported_as_corruption() {
    type Call = fn(Source<'_>) -> Result<()>;
    let image: Call = |source| load_image(source).map(drop);
    let video: Call = |source| Video::open(source)?.frames(&[0, 1]).map(drop);
    let audio: Call = |source| decode_audio(source, &AudioOptions::default()).map(drop);
    let fixtures = MediaFixtures::new();
    let images =
        ["oriented.jpg", "oriented.png", "oriented.webp", "oriented.tif", "grid.heic", "rgb.bmp"];
    let mut cases = images.map(|name| (format!("tests/images/{name}").into(), image)).to_vec();
    cases.push(("tests/images/animated.webp".into(), video));
    for path in ["a.mp4", "a.ts"].map(|name| encode_video_with_audio(&fixtures, name)) {
        cases.extend([(path.clone(), video), (path, audio)]);
    }
    for (path, call) in cases {
        let bytes = std::fs::read::<&std::path::PathBuf>(&path).unwrap();
        let cancellations = (1..).take_while(|&read_count| {
            let deadline = Deadline::never();
            let source = Source::shared(CancelOnNthRead {
                bytes: bytes.clone(),
                remaining_reads: read_count.into(),
                deadline: deadline.clone(),
            });
            match deadline.run(|| call(source)) {
                Err(Error::Cancelled) => true,
                result => result.map(|()| false).unwrap(),
            }
        });
        assert!(cancellations.count() > 2, "{path:?}");
    }
}

#[test]
fn read_from_idle_fifo_is_interruptible() {
    let fixtures = MediaFixtures::new();
    let path = fixtures.create_fifo("pipe");
    let result = Deadline::after(Duration::from_millis(30)).run(|| load_image(&path));
    assert!(matches!(result, Err(Error::TimedOut)));
    assert!(matches!(interruptible(|| true, || load_image(&path)), Err(Error::Cancelled)));
}

#[test]
fn deadline_scope_ends_on_panic() {
    let panics = || Deadline::after(Duration::ZERO).run(|| panic!("inside"));
    assert!(std::panic::catch_unwind(panics).is_err());
    load_image(PHOTO).unwrap();
}
