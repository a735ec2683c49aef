//! Splits a call into tasks, and streams their frames from the decoders into a backend.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tracing::debug_span;

use super::Media;
use super::frame_router::FrameRouter;
use super::image_strips::{MAX_BATCH_BYTES, StripWriter, is_small_image};
use super::working_memory::{MemoryEstimator, compute_core_share, is_oversized};
use crate::backend::{FrameJobs, Sink};
use crate::cuda::Stream;
use crate::decode::image::ImageReader;
use crate::decode::video::{DecodeResources, Decoding, VideoReader};
use crate::error::Result;
use crate::frame::Frame;
use crate::runtime::deadline::run_stage;
use crate::runtime::lock;
use crate::types::OnDamage;

/// The maximum number of images in a batch. Each holds a block of the pool, however small it is.
const MAX_BATCH_IMAGES: usize = 256;

/// The progress of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The number of images and video frames that have been passed to the backend.
    pub done: usize,
    /// Their number in the whole call.
    pub total: usize,
}

/// How a plan is executed.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Execution<'a> {
    /// The CUDA stream that runs the kernels. The default is that of the caller's buffer, or else
    /// the engine's own.
    pub stream: Option<&'a Stream>,
    /// Is called after each frame or batch of images, from any thread.
    pub progress: Option<&'a (dyn Fn(Progress) + Sync)>,
}

impl<'a> Execution<'a> {
    /// Runs the kernels on `stream`.
    #[must_use]
    pub fn stream(self, stream: &'a Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Calls `report` as the work progresses.
    #[must_use]
    pub fn progress(self, report: &'a (dyn Fn(Progress) + Sync)) -> Self {
        Self { progress: Some(report), ..self }
    }
}

pub(super) struct Scheduler<'a> {
    pub estimator: MemoryEstimator<'a>,
    pub sink: &'a dyn Sink,
    pub corrections: bool,
    pub on_damage: OnDamage,
}

impl Scheduler<'_> {
    /// Writes the frames of all `routers`, and returns how the input of each was decoded.
    pub fn process_all(
        &self,
        routers: &[FrameRouter<'_>],
        execution: Execution<'_>,
    ) -> Result<Vec<Decoding>> {
        let engine = self.estimator.engine;
        let count_frames = |routers: &[FrameRouter<'_>]| {
            routers.iter().map(|router| router.frame_indices().count()).sum()
        };
        let (done, total) = (AtomicUsize::new(0), count_frames(routers));
        let report_progress = |frame_count: usize| {
            let done = done.fetch_add(frame_count, Ordering::Relaxed) + frame_count;
            execution.progress.inspect(|report| report(Progress { done, total }));
        };
        let decoding = Mutex::new(vec![Decoding::default(); routers.len()]);
        let core_share =
            compute_core_share(engine, routers.iter().map(|router| &router.input.media));
        let run_task = |task: &Range<usize>| {
            let (batch, router) = (&routers[task.clone()], &routers[task.start]);
            let (name, frames) = (&*router.input.name, count_frames(batch));
            run_stage(debug_span!("decode", input = name, inputs = batch.len(), frames), || {
                let result = match (&router.input.media, batch.len()) {
                    (Media::Video(video), _) => self
                        .process_video(router, video, core_share, &|| report_progress(1))
                        .map(|result| lock(&decoding)[task.start] = result),
                    (Media::Image(image), 1) => {
                        self.process_image(router, 0, image).map(|()| report_progress(1))
                    }
                    (Media::ImageSequence { images, .. }, _) => {
                        self.process_image_sequence(router, images, &|| report_progress(1))
                    }
                    _ => return self.process_batch(batch).map(|()| report_progress(frames)),
                };
                result.map_err(|error| error.about(name))
            })
        };
        let (tasks, span) = (
            split_into_tasks(routers),
            debug_span!("execute", device = %engine.device(), frames = total),
        );
        run_stage(span, || match &tasks[..] {
            [task] => run_task(task),
            _ => self.run_concurrently(routers, tasks, run_task),
        })?;
        Ok(std::mem::take(&mut lock(&decoding)))
    }

    /// Tasks that would wait for each other's memory run last and in fewer lanes, so that the other
    /// threads work for them instead of blocking.
    fn run_concurrently(
        &self,
        routers: &[FrameRouter<'_>],
        mut tasks: Vec<Range<usize>>,
        run_task: impl Fn(&Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        let thread_pool = self.estimator.engine.thread_pool();
        let get_max_count = |task: &Range<usize>| {
            let FrameRouter { input, views, .. } = routers[task.start];
            self.estimator.compute_max_concurrency(&input.media, views)
        };
        let is_large = |task: &mut _| get_max_count(task) < thread_pool.thread_count();
        let large_tasks: Vec<_> = tasks.extract_if(.., is_large).collect();
        thread_pool.for_each(tasks.len(), |index| run_task(&tasks[index]))?;
        let lane_count = large_tasks.iter().map(get_max_count).min().unwrap_or(0);
        let queue = Mutex::new(large_tasks.iter());
        thread_pool.for_each(lane_count, |_| {
            let result = std::iter::from_fn(|| lock(&queue).next()).try_for_each(&run_task);
            result.inspect_err(|_| *lock(&queue) = Default::default())
        })
    }

    fn build_frame_jobs<'f>(
        &self,
        router: &FrameRouter<'f>,
        index: usize,
        frame: Frame<'f>,
    ) -> FrameJobs<'f> {
        let jobs = router.build_jobs(index, frame.stored_size(), frame.orientation());
        FrameJobs::new(if self.corrections { frame } else { frame.without_tone_mapping() }, jobs)
    }

    fn strip_writer(&self) -> StripWriter<'_> {
        StripWriter {
            engine: self.estimator.engine,
            sink: self.sink,
            corrections: self.corrections,
        }
    }

    fn process_image(
        &self,
        router: &FrameRouter<'_>,
        frame_index: usize,
        image: &ImageReader<'_>,
    ) -> Result<()> {
        let reservation = self.estimator.reserve_for_image(image, router.views)?;
        let jobs = router.build_jobs(frame_index, image.info().stored, image.info().orientation);
        self.strip_writer().write_image(image, &jobs, reservation)
    }

    fn process_video(
        &self,
        router: &FrameRouter<'_>,
        video: &VideoReader<'_>,
        core_share: usize,
        report_frame: &(dyn Fn() + Sync),
    ) -> Result<Decoding> {
        let MemoryEstimator { engine, limits } = self.estimator;
        let indices: Vec<usize> = router.frame_indices().collect();
        let core_share = if is_oversized(video) { engine.threads() } else { core_share };
        let reservation =
            self.estimator.reserve_for_video(video, &router.views[0], &indices, core_share)?;
        let cores = engine.thread_pool().reserve_cores(core_share);
        let resources = DecodeResources {
            workers: engine.thread_pool(),
            pool: engine.host_pool(),
            core_count: cores.core_count(),
            max_decoder_bytes: self.estimator.get_max_video_decoder_bytes(),
            limits,
            reservation: reservation.as_ref(),
            nvdec: engine.nvdec(),
        };
        video.decode_frames(&indices, self.on_damage, resources, &|position, frame| {
            let jobs = self.build_frame_jobs(router, indices[position], frame.clone());
            self.sink.write(&[jobs]).map(|()| report_frame())
        })
    }

    fn process_image_sequence(
        &self,
        router: &FrameRouter<'_>,
        images: &[Media<'_>],
        report_frame: &(dyn Fn() + Sync),
    ) -> Result<()> {
        let indices: Vec<usize> = router.frame_indices().collect();
        self.estimator.engine.thread_pool().for_each(indices.len(), |position| {
            let index = indices[position];
            let result = match &images[index] {
                Media::Image(image) => self.process_image(router, index, image),
                Media::Frames { frames, .. } => {
                    self.sink.write(&[self.build_frame_jobs(router, index, frames[0].clone())])
                }
                _ => unreachable!("each frame was opened as an image"),
            };
            result
                .map(|()| report_frame())
                .map_err(|error| error.with_context(format_args!("frame {index}")))
        })
    }

    /// Decodes small images in parallel, and writes them and any decoded frames in one call.
    fn process_batch(&self, routers: &[FrameRouter<'_>]) -> Result<()> {
        let images: Vec<_> = routers
            .iter()
            .filter_map(|router| match &router.input.media {
                Media::Image(image) => Some((router, image)),
                _ => None,
            })
            .collect();
        let decoded = self.estimator.engine.thread_pool().map(images.len(), |index| {
            let (router, image) = images[index];
            self.strip_writer()
                .decode_all_rows(image)
                .map_err(|error| error.about(&router.input.name))
        })?;
        let mut batch = Vec::new();
        for ((router, _), rows) in images.iter().zip(&decoded) {
            batch.push(self.build_frame_jobs(router, 0, rows.as_frame()?));
        }
        for router in routers {
            if let Media::Frames { frames, .. } = &router.input.media {
                let build_jobs =
                    |index: usize| self.build_frame_jobs(router, index, frames[index].clone());
                batch.extend(router.frame_indices().map(build_jobs));
            }
        }
        self.sink.write(&batch)
    }
}

/// Returns ranges of `routers`: each video and large image alone, and the rest in batches.
fn split_into_tasks(routers: &[FrameRouter<'_>]) -> Vec<Range<usize>> {
    let (mut tasks, mut batch_bytes): (Vec<Range<usize>>, usize) = (Vec::new(), 0);
    for (index, router) in routers.iter().enumerate() {
        let bytes = match &router.input.media {
            Media::Frames { .. } => 0,
            Media::Image(image) if is_small_image(image) => {
                (3 * image.info().stored.area()).max(MAX_BATCH_BYTES / MAX_BATCH_IMAGES)
            }
            _ => MAX_BATCH_BYTES + 1,
        };
        batch_bytes += bytes;
        match tasks.last_mut() {
            Some(task) if batch_bytes <= MAX_BATCH_BYTES => task.end += 1,
            _ => {
                tasks.push(index..index + 1);
                batch_bytes = bytes;
            }
        }
    }
    tasks
}
