//! A file that changes after planning yields the planned content or an error.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use framefeed::*;
use test_support::{H264, MediaFixtures};

use super::create_processor;

/// Returns two files of `kind` that have the same length and header, and different pixels.
fn create_versions(fixtures: &MediaFixtures, kind: MediaKind) -> [Vec<u8>; 2] {
    let encode = |first: usize| match kind {
        MediaKind::Image => fixtures.encode_frames(first..first + 1, "a.bmp", "-pix_fmt bgr24"),
        MediaKind::Video => fixtures.encode_frames(first..first + 4, "a.y4m", ""),
    };
    [0, 9].map(|first| fs::read(encode(first)).unwrap())
}

fn create_plan(kind: MediaKind, source: impl Into<Source<'static>>) -> Plan<'static> {
    create_processor(2, Limits::default()).plan(kind, [source], &Options::default()).unwrap()
}

fn execute_plan(plan: &Plan<'_>) -> Result<Vec<u8>> {
    Ok(plan.execute(Execution::default())?.0.as_bytes()?.to_vec())
}

#[track_caller]
fn assert_changed<T>(result: Result<T>) {
    let message = result.err().expect("the change is detected").to_string();
    assert!(message.ends_with("the file has changed since its header was read"), "{message}");
}

fn rewrite_keeping_mtime(path: &Path, content: &[u8]) {
    let modified = path.metadata().unwrap().modified().unwrap();
    let mut file = File::options().write(true).open(path).unwrap();
    file.write_all(content).and_then(|()| file.set_modified(modified)).unwrap();
}

#[test]
fn file_rewritten_in_place_is_an_error() {
    type Rewrite = fn(&Path, &[u8]);
    let rewrites: [Rewrite; 4] = [
        |path, content| fs::write(path, content).unwrap(),
        |path, content| fs::write(path, [content, content].concat()).unwrap(),
        |path, content| fs::write(path, &content[..99]).unwrap(),
        rewrite_keeping_mtime,
    ];
    let fixtures = MediaFixtures::new();
    for kind in [MediaKind::Image, MediaKind::Video] {
        let [old, new] = create_versions(&fixtures, kind);
        for rewrite in rewrites {
            let path = fixtures.write("media", &old);
            let plans = [create_plan(kind, &path), create_plan(kind, File::open(&path).unwrap())];
            rewrite(&path, &new);
            for plan in plans {
                assert_changed(execute_plan(&plan));
                assert_changed(plan.cache_key(0));
            }
        }
    }
}

#[test]
fn replaced_image_is_an_error_and_replaced_video_is_the_planned_one() {
    let fixtures = MediaFixtures::new();
    for kind in [MediaKind::Image, MediaKind::Video] {
        let [old, new] = create_versions(&fixtures, kind);
        let path = fixtures.write("media", old);
        let plan = create_plan(kind, &path);
        let (expected, key) = (execute_plan(&plan).unwrap(), plan.cache_key(0).unwrap());
        fs::rename(fixtures.write("new", new), &path).unwrap();
        match kind {
            MediaKind::Image => assert_changed(execute_plan(&plan)),
            MediaKind::Video => {
                assert!(execute_plan(&plan).unwrap() == expected);
                assert_eq!(plan.cache_key(0).unwrap(), key);
            }
        }
    }
}

#[test]
fn video_rewritten_while_it_is_decoded_is_an_error() {
    let fixtures = MediaFixtures::new();
    let [old, new] = create_versions(&fixtures, MediaKind::Video);
    let path = fixtures.write("media", old);
    let video = Video::open(&path).unwrap();
    let rewrite = |_| rewrite_keeping_mtime(&path, &new);
    assert_changed(video.read(&[0, 3], Execution::default().progress(&rewrite)));
}

#[test]
fn open_video_survives_append_rename_and_unlink() {
    let fixtures = MediaFixtures::new();
    let (path, renamed) = (fixtures.encode_video("a.ts", H264), fixtures.path("b.ts"));
    let append = || File::options().append(true).open(&renamed)?.write_all(&[0x47; 999]);
    let changes: [&dyn Fn() -> std::io::Result<()>; 3] =
        [&|| fs::rename(&path, &renamed), &append, &|| fs::remove_file(&renamed)];
    for (change, path) in changes.into_iter().zip([&path, &renamed, &renamed]) {
        let plan = create_plan(MediaKind::Video, path);
        let (expected, key) = (execute_plan(&plan).unwrap(), plan.cache_key(0).unwrap());
        change().unwrap();
        assert!(execute_plan(&plan).unwrap() == expected);
        assert_eq!(plan.cache_key(0).unwrap(), key);
    }
}
