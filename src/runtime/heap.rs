//! Returns the free memory of glibc's arenas, where decoders leave their buffers, to the system.
//!
//! `malloc_trim` releases the free chunks of every arena, but not the free top of any other than
//! the main one, which holds up to 64 MiB. Only a thread that allocates from an arena can reach it.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::runtime::ThreadPool;

const BLOCK_BYTES: usize = 1 << 20;
/// Enough blocks to fill the free chunks of an arena and then its top.
const BLOCK_COUNT: usize = 192;

/// The maximum time that a worker waits for the others to take a task. Busy workers take none.
const RENDEZVOUS_TIMEOUT: Duration = Duration::from_millis(100);

/// The search for the arenas of exited threads ends after this many that released nothing.
const MAX_EMPTY_ARENA_COUNT: usize = 3;
const MAX_DETACHED_ARENA_COUNT: usize = 256;

/// Trims the arenas of the calling thread, of `workers` and of threads that have exited.
pub(crate) fn trim_arenas(workers: &ThreadPool) {
    let (started_count, start) = (AtomicUsize::new(0), Instant::now());
    // It fails only under a deadline that has passed.
    let _ = workers.for_each(workers.thread_count(), |_| {
        started_count.fetch_add(1, Ordering::Relaxed);
        // Waiting keeps one thread from taking two tasks.
        while started_count.load(Ordering::Relaxed) < workers.thread_count()
            && start.elapsed() < RENDEZVOUS_TIMEOUT
        {
            std::thread::sleep(Duration::from_micros(200));
        }
        trim_current_arena();
        Ok(())
    });
    // An engine with one thread starts no other.
    if workers.thread_count() > 1 {
        trim_detached_arenas(MAX_DETACHED_ARENA_COUNT, 0);
    }
}

/// A new thread takes the arena of an exited one. It stays alive while the next thread starts, so
/// that each takes another.
fn trim_detached_arenas(remaining_count: usize, empty_count: usize) {
    if remaining_count == 0 || empty_count == MAX_EMPTY_ARENA_COUNT {
        return;
    }
    let thread = std::thread::Builder::new().name("framefeed".into()).spawn(move || {
        let before = read_resident_bytes();
        trim_current_arena();
        let has_released = read_resident_bytes() + BLOCK_BYTES < before;
        trim_detached_arenas(remaining_count - 1, if has_released { 0 } else { empty_count + 1 });
    });
    // A thread that the system rejects only leaves memory untrimmed.
    let _ = thread.map(std::thread::JoinHandle::join);
}

/// Turns the top of this thread's arena into an ordinary free chunk, by keeping a block allocated
/// above it, and then releases all free chunks.
fn trim_current_arena() {
    // SAFETY: no block is accessed, each is freed once, and `free` accepts null.
    unsafe {
        let [lower_blocks @ .., last_block] =
            [(); BLOCK_COUNT].map(|()| std::hint::black_box(libc::malloc(BLOCK_BYTES)));
        lower_blocks.into_iter().for_each(|block| libc::free(block));
        libc::malloc_trim(0);
        libc::free(last_block);
    }
}

fn read_resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kibibytes = field.and_then(|field| field.split_whitespace().next()?.parse::<usize>().ok());
    kibibytes.unwrap_or(0) << 10
}
