//! How many CPU decoders work on the GOPs of a request in parallel, and with how many threads each.

use std::ops::RangeInclusive;

use crate::decode::ffmpeg::{CodecId, PictureHeader};

/// FFmpeg's decoders gain nothing from more threads.
const MAX_CODEC_THREAD_COUNT: usize = 16;

/// A codec's threads wait for each other's pictures, so extra ones are needed to keep the cores
/// busy: as many as have this much memory for their pictures, within [`EXTRA_THREAD_COUNTS`].
const EXTRA_THREAD_BYTES: usize = 12 << 20;
const EXTRA_THREAD_COUNTS: RangeInclusive<usize> = 2..=6;

/// A codec's threads add about `1 / THREAD_OVERHEAD_DIVISOR` to the work.
const THREAD_OVERHEAD_DIVISOR: usize = 8;

/// The estimated memory of a stream's decoders, by formulas that are fitted to measurements.
#[derive(Clone, Copy, Default)]
pub(super) struct DecoderFootprint {
    picture_bytes: usize,
    /// A single-threaded decoder: its tables, its reference pictures and those being reordered.
    first_thread_bytes: usize,
    additional_thread_bytes: usize,
    max_thread_count: usize,
    typical: TypicalUsage,
}

/// A decoder's memory use for a typical stream. The other figures allow for the codec's worst case.
#[derive(Clone, Copy, Default)]
struct TypicalUsage {
    thread_bytes: usize,
    /// A picture with its motion vectors.
    picture_bytes: usize,
    picture_count: usize,
    /// Whether each thread decodes a picture of its own, and not a slice.
    has_frame_threads: bool,
}

impl TypicalUsage {
    fn new(codec: CodecId, header: &PictureHeader) -> Self {
        use CodecId::*;
        let (picture_count, has_large_tables) = match codec {
            AV_CODEC_ID_H264 => {
                (header.reference_count.max(1) + 1 + usize::from(header.has_reordering), true)
            }
            AV_CODEC_ID_HEVC | AV_CODEC_ID_VVC => (7, true),
            AV_CODEC_ID_AV1 => (8, true),
            AV_CODEC_ID_VP9 => (5, true),
            AV_CODEC_ID_GIF => (1, false),
            AV_CODEC_ID_APNG => (2, false),
            _ => (3, false),
        };
        let table_bytes = header.size.area() / if has_large_tables { 2 } else { 8 };
        Self {
            thread_bytes: (1 << 20) + 2 * table_bytes,
            picture_bytes: header.byte_count + table_bytes,
            picture_count,
            has_frame_threads: !matches!(codec, AV_CODEC_ID_MPEG1VIDEO | AV_CODEC_ID_MPEG2VIDEO),
        }
    }
}

impl DecoderFootprint {
    pub fn new(codec: CodecId, supports_threads: bool, header: &PictureHeader) -> Self {
        let (pixel_count, picture_bytes) = (header.size.area(), header.byte_count);
        let (table_bytes_per_pixel, picture_count) = match codec {
            CodecId::AV_CODEC_ID_H264 => (3, 4 + header.reference_count.max(4)),
            CodecId::AV_CODEC_ID_VP9 => (3, 8),
            CodecId::AV_CODEC_ID_HEVC | CodecId::AV_CODEC_ID_AV1 | CodecId::AV_CODEC_ID_VVC => {
                (9, 8)
            }
            _ => (2, 4),
        };
        let table_bytes = (1 << 20) + table_bytes_per_pixel * pixel_count;
        Self {
            picture_bytes,
            first_thread_bytes: table_bytes + picture_count * picture_bytes,
            additional_thread_bytes: (1 << 19) + 3 * pixel_count + 2 * picture_bytes,
            max_thread_count: if supports_threads { MAX_CODEC_THREAD_COUNT } else { 1 },
            typical: TypicalUsage::new(codec, header),
        }
    }

    /// The size in bytes of the smallest picture for which the estimate does not hold.
    pub fn oversized_picture_bytes(self) -> usize {
        self.picture_bytes + self.picture_bytes / 8 + (1 << 16)
    }

    /// The memory that must be available for one decoder with one thread.
    pub fn required_bytes(self) -> usize {
        self.first_thread_bytes
    }

    /// The likely peak of one decoder with `thread_count` threads, on a GOP of `packet_count`.
    pub fn estimate_peak_bytes(self, thread_count: usize, packet_count: usize) -> usize {
        let TypicalUsage { thread_bytes, picture_bytes, picture_count, has_frame_threads } =
            self.typical;
        let frame_thread_count = if has_frame_threads { thread_count } else { 1 };
        let picture_count = (picture_count + frame_thread_count - 1).min(packet_count);
        thread_count * thread_bytes + picture_count * picture_bytes
    }

    /// The maximum thread count of a decoder that may use `byte_count` bytes, and at least one.
    fn compute_max_thread_count(self, byte_count: usize) -> usize {
        let extra_bytes = byte_count.saturating_sub(self.first_thread_bytes);
        (1 + extra_bytes / self.additional_thread_bytes).min(self.max_thread_count)
    }
}

/// The resources available to the CPU decoders of one video.
#[derive(Clone, Copy)]
pub(super) struct CpuBudget {
    /// The engine's threads. Each runs at most one decoder.
    pub worker_count: usize,
    /// The cores that other work leaves to this video, which bound the codec's own threads.
    pub core_count: usize,
    /// `decoder_memory`, or else `limits.working_bytes`.
    pub max_bytes: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct ThreadAllocation {
    /// The maximum number of GOPs that are decoded at once.
    pub decoder_count: usize,
    /// The number of codec threads for each GOP.
    pub thread_counts: Vec<usize>,
}

impl ThreadAllocation {
    /// Allocates for GOPs of `gop_lengths` packets, longest first. One decoder with one thread is
    /// always allowed.
    ///
    /// Parallel decoders cost less time than a codec's threads, so those go only to a GOP that is
    /// longer than one core's share of the work that remains when it starts.
    pub fn new(gop_lengths: &[usize], footprint: DecoderFootprint, budget: CpuBudget) -> Self {
        let CpuBudget { worker_count, core_count, max_bytes } = budget;
        let mut remaining_length: usize = gop_lengths.iter().sum();
        let fitting_count = (max_bytes / footprint.first_thread_bytes).min(worker_count);
        let mut decoder_count = fitting_count.min(gop_lengths.len()).max(1);
        // If the longest GOP's threads do not fit in memory, omit decoders that would finish early.
        if let Some(&longest) = gop_lengths.first()
            && footprint.compute_max_thread_count(max_bytes / decoder_count)
                < (longest * core_count / remaining_length).min(footprint.max_thread_count)
        {
            decoder_count = decoder_count.min(remaining_length.div_ceil(longest));
        }
        let max_thread_count = footprint.compute_max_thread_count(max_bytes / decoder_count);
        let extra_thread_count = (EXTRA_THREAD_BYTES / footprint.picture_bytes.max(1))
            .clamp(*EXTRA_THREAD_COUNTS.start(), *EXTRA_THREAD_COUNTS.end());

        let mut thread_counts = Vec::with_capacity(gop_lengths.len());
        // The GOPs of one round start at about the same time.
        for round in gop_lengths.chunks(core_count) {
            let core_share = remaining_length.div_ceil(core_count);
            let max_single_thread_length = core_share + core_share / THREAD_OVERHEAD_DIVISOR;
            let threaded_count = round.partition_point(|&length| length > max_single_thread_length);
            let (threaded, single_threaded) = round.split_at(threaded_count);
            thread_counts.extend(threaded.iter().map(|&length| {
                // Threaded decoders that run in parallel fill each other's idle time.
                let extra_count = extra_thread_count.div_ceil(threaded_count);
                (length.div_ceil(core_share) + extra_count).min(max_thread_count).min(length)
            }));
            thread_counts.extend(single_threaded.iter().map(|_| 1));
            remaining_length -= round.iter().sum::<usize>();
        }
        Self { decoder_count, thread_counts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL_HD_PIXELS: usize = 1920 * 1080;

    fn create_h264_footprint(pixel_count: usize) -> DecoderFootprint {
        let (size, byte_count) = (crate::Size::new(pixel_count, 1), pixel_count * 3 / 2);
        let header = PictureHeader {
            size,
            byte_count,
            reference_count: 4,
            sample_aspect_ratio: None,
            is_hdr: false,
            has_reordering: true,
        };
        DecoderFootprint::new(CodecId::AV_CODEC_ID_H264, true, &header)
    }

    fn create_budget(core_count: usize, max_bytes: Option<usize>) -> CpuBudget {
        CpuBudget { worker_count: core_count, core_count, max_bytes: max_bytes.unwrap_or(16 << 30) }
    }

    fn allocate_threads(
        lengths: &[usize],
        core_count: usize,
        max_bytes: Option<usize>,
    ) -> ThreadAllocation {
        let footprint = create_h264_footprint(FULL_HD_PIXELS);
        ThreadAllocation::new(lengths, footprint, create_budget(core_count, max_bytes))
    }

    #[test]
    fn default_budget_allocates_one_decoder_per_core() {
        for core_count in [1, 2, 16, 64] {
            for gop_count in [64, 6400] {
                let actual = allocate_threads(&vec![80; gop_count], core_count, None);
                assert_eq!(actual.decoder_count, core_count);
                assert_eq!(actual.thread_counts, vec![1; gop_count]);
            }
        }
    }

    #[test]
    fn only_gops_that_would_leave_cores_idle_get_codec_threads() {
        let get_thread_counts =
            |lengths, core_count| allocate_threads(lengths, core_count, None).thread_counts;
        assert_eq!(get_thread_counts(&[250], 1), [1]);
        assert_eq!(get_thread_counts(&[250], 2), [6]);
        assert_eq!(get_thread_counts(&[90, 80], 2), [1, 1]);
        assert_eq!(get_thread_counts(&[80, 80, 80], 2), [1, 1, 6]);
        assert_eq!(get_thread_counts(&[300, 100, 1], 8), [8, 4, 1]);
        assert_eq!(get_thread_counts(&[80; 24], 16)[15..], [1, 3, 3, 3, 3, 3, 3, 3, 3]);
    }

    #[test]
    fn larger_pictures_get_fewer_extra_threads() {
        let footprints = [0, FULL_HD_PIXELS / 2, 4 * FULL_HD_PIXELS].map(create_h264_footprint);
        let allocations = footprints
            .map(|footprint| ThreadAllocation::new(&[250], footprint, create_budget(2, None)));
        assert_eq!(allocations.map(|allocation| allocation.thread_counts[0]), [8, 8, 4]);
    }

    #[test]
    fn codec_without_threads_gets_one() {
        let footprint =
            DecoderFootprint { max_thread_count: 1, ..create_h264_footprint(FULL_HD_PIXELS) };
        let allocation = ThreadAllocation::new(&[80; 3], footprint, create_budget(16, None));
        assert_eq!(allocation, ThreadAllocation { decoder_count: 3, thread_counts: vec![1; 3] });
    }

    #[test]
    fn one_decoder_is_allowed_under_any_budget() {
        let expected = ThreadAllocation { decoder_count: 1, thread_counts: vec![1; 3] };
        assert_eq!(allocate_threads(&[80; 3], 8, Some(1)), expected);
    }

    #[test]
    fn explicit_budget_goes_to_threads_of_a_dominant_gop() {
        let allocation = allocate_threads(&[3000, 10, 10, 10, 10, 10], 16, Some(200_000_000));
        assert_eq!((allocation.decoder_count, allocation.thread_counts[0]), (2, 6));
        assert_eq!(allocate_threads(&[3000, 10, 10, 10, 10, 10], 16, None).decoder_count, 6);
    }

    #[test]
    fn decoders_fit_explicit_budget_for_any_gops_and_cores() {
        let DecoderFootprint { first_thread_bytes, additional_thread_bytes, .. } =
            create_h264_footprint(FULL_HD_PIXELS);
        for lengths in [&[250][..], &[300, 100, 1], &[80; 5], &[30; 200]] {
            for (core_count, max_bytes) in (1..70).flat_map(|n| [(n, 80 << 20), (n, 500 << 20)]) {
                let allocation = allocate_threads(lengths, core_count, Some(max_bytes));
                let thread_count = allocation.thread_counts.iter().max().unwrap();
                let bytes = first_thread_bytes + (thread_count - 1) * additional_thread_bytes;
                assert!(allocation.decoder_count * bytes <= max_bytes, "{allocation:?}");
            }
        }
    }
}
