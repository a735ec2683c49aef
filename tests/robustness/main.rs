//! No input causes a crash, a hang or a leak, and concurrent requests do not affect each other.
//!
//! Each test runs in its own process. `docs/development.md` describes how to run more rounds.

#![allow(unsafe_code, reason = "timers and limits of the process come from libc")]

mod corpus;
mod fuzzer;
mod load;
mod mutation;
mod service;
mod structure;
mod subprocess;
mod text;

fn main() {
    let tests = [corpus::list_tests(), text::list_tests(), load::list_tests()];
    subprocess::run_tests(tests.into_iter().flatten().collect());
}
