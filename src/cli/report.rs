//! Diagnostics and the progress bar, on standard error.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{Decoding, Execution, Printable, Progress, StandIn};

/// The time after which the progress bar appears.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(300);

pub fn print_diagnostic(message: impl std::fmt::Display) {
    eprintln!("framefeed: {}", Printable(&message.to_string()));
}

/// Reports each corrupt frame that was replaced, and the number of frames that NVDEC decoded.
pub fn report_decoding<'a>(names: impl IntoIterator<Item = &'a str>, decoding: &[Decoding]) {
    for (name, Decoding { stand_ins, nvdec_frames, .. }) in names.into_iter().zip(decoding) {
        for StandIn { wanted, used } in stand_ins {
            print_diagnostic(format_args!("{name}: frame {used} replaces corrupt frame {wanted}"));
        }
        if let frame_count @ 1.. = nvdec_frames.len() {
            print_diagnostic(format_args!("{name}: NVDEC decoded {frame_count} of the frames"));
        }
    }
}

/// Runs `execute`, with a progress bar if standard error is a terminal.
pub fn run_with_progress<T>(execute: impl FnOnce(Execution<'_>) -> T) -> T {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} frames, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let start = Instant::now();
    let update_bar = |Progress { done, total, .. }| {
        if start.elapsed() > PROGRESS_BAR_DELAY {
            bar.update(|state| {
                // Threads report out of order, and the videos of a request are counted from 0 again.
                let is_same_batch = state.len() == Some(total as u64);
                let min_position = if is_same_batch { state.pos() } else { 0 };
                state.set_pos(min_position.max(done as u64));
                state.set_len(total as u64);
            });
        }
    };
    let result = execute(Execution::default().progress(&update_bar));
    bar.finish_and_clear();
    result
}
