//! framefeed's diagnostics go through `tracing`, and FFmpeg's log belongs to the host application.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use ffmpeg_next::ffi;
use framefeed::*;
use test_support::{MediaFixtures, process};

use super::{call_audio_apis, call_video_apis, encode_video_with_audio};

/// Runs `body` in a child process and returns its standard error. In the child, returns `None`.
fn run_in_subprocess(test_name: &str, body: impl FnOnce()) -> Option<String> {
    const CHILD_VARIABLE: &str = "FRAMEFEED_TEST_CHILD";
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        body();
        return None;
    }
    Some(process::run_test_in_subprocess(test_name, &[(CHILD_VARIABLE, "1")]))
}

/// Reads corrupt files, about which FFmpeg logs errors, between two log messages of the host.
fn simulate_host() {
    // SAFETY: the format string has no conversion specifiers.
    let log_host_message =
        || unsafe { ffi::av_log(std::ptr::null_mut(), ffi::AV_LOG_INFO, c"host\n".as_ptr()) };
    let fixtures = MediaFixtures::new();
    log_host_message();
    for name in ["a.mp4", "a.mkv", "a.ts"] {
        let mut file = std::fs::read(encode_video_with_audio(&fixtures, name)).unwrap();
        let middle = file.len() / 2;
        file[middle..middle + 3000].fill(0xa5);
        let path = fixtures.write(name, file);
        assert!(
            call_video_apis(&path, Limits::default()).iter().any(|(_, result)| result.is_err())
        );
        assert!(call_audio_apis(&path, Limits::default()).iter().all(|(_, result)| result.is_ok()));
        assert!(decode_audio(&path, &AudioOptions::default()).unwrap().warning().is_some());
    }
    log_host_message();
}

#[test]
fn ffmpeg_prints_only_host_messages() {
    let stderr = run_in_subprocess("safety::logs::ffmpeg_prints_only_host_messages", || {
        // SAFETY: any integer is a valid level.
        unsafe { ffi::av_log_set_level(ffi::AV_LOG_VERBOSE) };
        simulate_host();
        // SAFETY: the call only reads the level.
        assert_eq!(unsafe { ffi::av_log_get_level() }, ffi::AV_LOG_VERBOSE);
    });
    assert!(stderr.as_deref().is_none_or(|text| text == "host\nhost\n"), "{stderr:?}");
}

#[test]
fn host_log_callback_receives_only_host_messages() {
    static MESSAGE_COUNT: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn count_message<List>(
        object: *mut c_void,
        level: c_int,
        _: *const c_char,
        _: List,
    ) {
        if !take_ffmpeg_message(object, level) && level <= ffi::AV_LOG_INFO {
            MESSAGE_COUNT.fetch_add(1, Ordering::Relaxed);
        }
    }
    let stderr =
        run_in_subprocess("safety::logs::host_log_callback_receives_only_host_messages", || {
            keep_ffmpeg_log_callback();
            // SAFETY: the callback may be called from any thread.
            unsafe { ffi::av_log_set_callback(Some(count_message)) };
            simulate_host();
            assert_eq!(MESSAGE_COUNT.load(Ordering::Relaxed), 2);
        });
    assert!(stderr.as_deref().is_none_or(str::is_empty), "{stderr:?}");
}
