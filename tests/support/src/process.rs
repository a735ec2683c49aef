//! Resource usage of the current process, including FFmpeg's, and child processes for tests.

use std::fs;
use std::process::Command;

/// Runs the test `name` of this executable in a child process with the environment `variables`.
/// Asserts that it passes, and returns its standard error.
pub fn run_test_in_subprocess(name: &str, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", name]).envs(variables.iter().copied()).output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
    stderr.into_owned()
}

fn read_status_field(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn count_threads() -> usize {
    read_status_field("Threads:")
}

pub fn count_file_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

pub fn get_resident_bytes() -> usize {
    read_status_field("VmRSS:") << 10
}

/// Returns the peak resident set size since the last [`reset_peak_resident_bytes`].
pub fn get_peak_resident_bytes() -> usize {
    read_status_field("VmHWM:") << 10
}

pub fn reset_peak_resident_bytes() {
    // SAFETY: `malloc_trim` releases only free memory.
    unsafe { libc::malloc_trim(0) };
    fs::write("/proc/self/clear_refs", "5").unwrap();
}

/// Returns the bytes allocated and not freed. Unlike the resident size, it shows a small leak.
pub fn get_heap_bytes() -> usize {
    // SAFETY: `mallinfo2` only reads the allocator's counters.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

pub fn get_cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writes.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
