//! Suppresses FFmpeg's log messages during this crate's calls, and no others.
//!
//! FFmpeg's log level is process-wide, so it is left unchanged. A callback drops our messages and
//! forwards the rest to FFmpeg's default callback. FFmpeg has no getter for the callback, so an
//! application that installs its own must call [`keep_ffmpeg_log_callback`].

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use ffmpeg_next::ffi;

/// Added to the level of a decoder's messages, it puts them beyond the most verbose log level.
pub(super) const SILENT_LOG_OFFSET: c_int = 128;

thread_local! {
    static IS_SILENT: Cell<bool> = Cell::new(get_timer_slack() == SILENT_TIMER_SLACK_NANOS);
    /// The address of the object whose errors are detected. Its first error resets this to 0.
    static WATCHED_ADDRESS: Cell<usize> = const { Cell::new(0) };
}

/// Not a `Once`, which would deadlock a child process that is forked during initialization.
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

/// Prevents framefeed from replacing an FFmpeg log callback that the application has installed.
/// Call it before any media is opened, and call [`take_ffmpeg_message`] in the callback.
pub fn keep_ffmpeg_log_callback() {
    IS_INSTALLED.store(true, Ordering::Release);
}

/// Returns whether a log callback must drop the message with this `object` and `level`, because
/// framefeed caused it. Pass every message: some corruption is reported only in the log.
pub fn take_ffmpeg_message(object: *const c_void, level: c_int) -> bool {
    if IS_SILENT.get() && level <= ffi::AV_LOG_ERROR && object.addr() == WATCHED_ADDRESS.get() {
        WATCHED_ADDRESS.set(0);
    }
    IS_SILENT.get()
}

/// Runs `function`, and drops the messages that FFmpeg logs on this thread meanwhile.
pub(crate) fn suppress_logs<T>(function: impl FnOnce() -> T) -> T {
    if !IS_INSTALLED.load(Ordering::Acquire) {
        // SAFETY: the filter may be called from any thread.
        unsafe { ffi::av_log_set_callback(Some(filter_message)) };
        IS_INSTALLED.store(true, Ordering::Release);
    }
    let previous = IS_SILENT.replace(true);
    let result = function();
    IS_SILENT.set(previous);
    result
}

/// Like [`suppress_logs`], and also returns whether `object` logged an error.
pub(super) fn detect_logged_error<T, O>(
    object: *const O,
    function: impl FnOnce() -> T,
) -> (T, bool) {
    WATCHED_ADDRESS.set(object.addr());
    let result = suppress_logs(function);
    (result, WATCHED_ADDRESS.replace(0) == 0)
}

/// Like [`suppress_logs`], and permanently silences the threads that `function` starts.
///
/// They can log before any callback has run on them, and without a decoder as the log object. So
/// they are tagged with a harmless attribute that threads inherit: the timer slack.
pub(super) fn with_silent_threads<T>(function: impl FnOnce() -> T) -> T {
    // SAFETY: it changes only how late this thread's timers may fire.
    let set_slack =
        |slack: c_int| unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, slack as libc::c_ulong) };
    suppress_logs(|| {
        let previous = get_timer_slack();
        set_slack(SILENT_TIMER_SLACK_NANOS);
        let result = function();
        set_slack(previous);
        result
    })
}

/// Slightly more than the default of 50,000.
const SILENT_TIMER_SLACK_NANOS: c_int = 50_021;

fn get_timer_slack() -> c_int {
    // SAFETY: it only reads a setting of this thread.
    unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) }
}

/// Permanently silences a decoder's thread. A real-time thread has no timer slack to be tagged by.
pub(super) fn silence_current_thread() {
    IS_SILENT.set(true);
}

/// `Arguments` is C's `va_list`, whose name in the bindings differs between targets.
unsafe extern "C" fn filter_message<Arguments>(
    object: *mut c_void,
    level: c_int,
    format: *const c_char,
    arguments: Arguments,
) {
    type Printer<A> = unsafe extern "C" fn(*mut c_void, c_int, *const c_char, A);
    if !take_ffmpeg_message(object, level) {
        let printer: Printer<_> = ffi::av_log_default_callback;
        // SAFETY: the printer has the type of a log callback, as this function does, and gets
        // the arguments that FFmpeg gave.
        unsafe {
            let printer = std::mem::transmute::<Printer<_>, Printer<Arguments>>(printer);
            printer(object, level, format, arguments);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_decoder_threads_are_silenced() {
        let is_new_thread_silent = || std::thread::spawn(|| IS_SILENT.get()).join().unwrap();
        assert!(with_silent_threads(is_new_thread_silent));
        assert!(!IS_SILENT.get() && !is_new_thread_silent());
    }
}
