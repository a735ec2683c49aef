//! Synchronization of frames from several cameras, and the dtype of depth clips.

use framefeed::{Clipper, DType, Error, Execution, Limits, Result, Takes, TimeWindow};

const WINDOW: TimeWindow = TimeWindow { start: 0, end: i64::MAX, stride: 1, length: 1 };

fn gather_frames(window: TimeWindow, times_by_camera: &[&[i64]]) -> Result<Takes<usize, i64>> {
    let frames = times_by_camera
        .iter()
        .enumerate()
        .flat_map(|(camera, times)| times.iter().rev().map(move |&time| ((time, camera), time)));
    window.gather(frames, &Vec::from_iter(0..times_by_camera.len()), &Limits::default())
}

#[test]
fn dropped_frames_are_filled_and_listed() {
    let window = TimeWindow { length: 6, ..WINDOW };
    let gathered = gather_frames(window, &[&[0, 1, 2, 3, 4], &[0, 3, 4], &[1, 2, 3]]).unwrap();
    assert_eq!(gathered.times, [[0, 1, 2, 3, 4, 4], [0, 0, 0, 3, 4, 4], [1, 1, 2, 3, 3, 3]]);
    assert_eq!(gathered.frames, gathered.times);
    assert_eq!(gathered.stand_ins, [vec![], vec![(1, 0), (2, 0)], vec![(0, 1), (4, 3)]]);
}

#[test]
fn frame_dropped_by_all_cameras_is_filled() {
    assert_eq!(gather_frames(WINDOW, &[&[5, 6, 9]]).unwrap().times, [[5, 6, 6, 6, 9]]);
    let window = TimeWindow { start: 2, end: 11, stride: 2, ..WINDOW };
    let gathered = gather_frames(window, &[&[1, 4, 5, 8, 11]]).unwrap();
    assert_eq!(gathered.times, [[4, 4, 4, 8, 8]]);
    assert_eq!(gathered.stand_ins, [[(2, 4), (6, 4), (10, 8)]]);
}

#[test]
fn timestamps_are_matched_by_the_frame_interval() {
    let complete: [&[i64]; 2] = [&[0, 33, 67, 100], &[2, 34, 66, 101]];
    let gathered = gather_frames(WINDOW, &complete).unwrap();
    assert_eq!(gathered.times, complete);
    assert_eq!(gathered.stand_ins, [[], []]);
    let gathered = gather_frames(WINDOW, &[&[0, 33, 67, 133], &[2, 66, 134]]).unwrap();
    assert_eq!(gathered.times, [[0, 33, 67, 67, 133], [2, 2, 66, 66, 134]]);
}

#[test]
fn irregular_times_lose_no_frame() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let times_by_camera = [(); 3].map(|()| {
            let mut times = Vec::from_iter((0..rng.usize(1..8)).map(|_| rng.i64(0..200)));
            times.sort_unstable();
            times.dedup();
            times
        });
        let gathered =
            gather_frames(WINDOW, &times_by_camera.each_ref().map(Vec::as_slice)).unwrap();
        for (mut times, expected) in gathered.times.into_iter().zip(times_by_camera) {
            assert_eq!(times.len(), gathered.frames[0].len());
            times.dedup();
            assert_eq!(times, expected);
        }
    }
}

#[test]
fn gap_is_bounded_by_the_frame_limit() {
    let window = TimeWindow { start: i64::MIN, ..WINDOW };
    let result = gather_frames(window, &[&[i64::MIN, i64::MIN + 1, i64::MAX - 1]]);
    assert!(matches!(result, Err(Error::Limit { name: "frames", .. })));
}

#[test]
fn depth_is_float32_unless_a_dtype_is_set() {
    let depth = ndarray::Array2::<u16>::ones((5, 5));
    for (dtype, depth_dtype, expected) in [
        (DType::default(), None, DType::Float32),
        (DType::Float16, None, DType::Float16),
        (DType::default(), Some(DType::BFloat16), DType::BFloat16),
    ] {
        let mut clipper = Clipper::default();
        (clipper.dtype, clipper.depth_dtype) = (dtype, depth_dtype);
        let plan = clipper.plan_depth(vec![vec![depth.view().into()]], None).unwrap();
        assert_eq!(plan.execute(Execution::default()).unwrap().dtype(), expected);
    }
}

#[test]
fn phase_offsets_and_jitter_add_no_frames() {
    for offsets in [&[0, 13, 27][..], &[0, 20]] {
        let list_times = |offset: i64| Vec::from_iter((0..6).map(|index| offset + 40 * index));
        let expected = Vec::from_iter(offsets.iter().copied().map(list_times));
        let gathered =
            gather_frames(WINDOW, &Vec::from_iter(expected.iter().map(Vec::as_slice))).unwrap();
        assert_eq!(gathered.times, expected);
    }
    let expected = [0, 33, 66, 99, 100, 133, 166];
    assert_eq!(gather_frames(WINDOW, &[&expected]).unwrap().times, [expected]);
}
