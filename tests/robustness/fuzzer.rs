//! Asserts that a corrupt input yields a result or a one-line error within a time and memory limit,
//! and that the valid input then yields the same output as before.

use std::fs;
use std::path::Path;

use blake3::Hash;
use fastrand::Rng;
use framefeed::{Error, Result};
use test_support::process;

use crate::subprocess;

/// The limit per corrupt input. A valid input takes milliseconds.
const MAX_CPU_SECONDS: u32 = 5;
const MAX_RESIDENT_BYTES: usize = 256 << 20;
/// Protects the machine. It is far above `MAX_RESIDENT_BYTES`, so that an excessive allocation
/// succeeds and is detected.
const MAX_ALLOCATED_BYTES: u64 = 4 << 30;

pub struct Fuzzer<'a> {
    pub name: &'a str,
    pub valid_input: &'a [u8],
    /// The number of corrupt inputs in a default run.
    pub round_count: u64,
    /// The number of ways to process an input. The seed selects one.
    pub variant_count: usize,
    /// Whether an error is attributed to the input, and not to the machine or the caller.
    pub is_input_error: fn(&Error) -> bool,
}

fn read_integer_variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.parse().expect(name))
}

impl Fuzzer<'_> {
    /// `process_input` receives the variant's index, and the input both as a path and as bytes.
    pub fn run(
        &self,
        mutate: impl Fn(&mut Rng) -> Vec<u8>,
        process_input: impl Fn(usize, &Path, &[u8]) -> Result<Hash>,
    ) {
        subprocess::limit_memory_and_abort_on_panic(MAX_ALLOCATED_BYTES);
        let directory = subprocess::get_test_directory();
        let valid_path = directory.join(self.name);
        fs::write(&valid_path, self.valid_input).unwrap();
        let process_valid_input =
            |variant| process_input(variant, &valid_path, self.valid_input).unwrap();
        let expected = Vec::from_iter((0..self.variant_count).map(process_valid_input));

        let first_seed = read_integer_variable("FRAMEFEED_FUZZ_SEED", 0);
        let mut changed_count = 0;
        for seed in first_seed
            ..first_seed + self.round_count * read_integer_variable("FRAMEFEED_FUZZ_TIMES", 1)
        {
            // The name is hashed too, so that files of one format get different mutations.
            let hash = blake3::hash(format!("{seed} {}", self.name).as_bytes());
            let mut rng = Rng::with_seed(bytemuck::pod_read_unaligned(&hash.as_bytes()[..8]));
            let (variant, input) = (rng.usize(..self.variant_count), mutate(&mut rng));
            let path = directory.join(format!("seed-{seed}-{}", self.name));
            fs::write(&path, &input).unwrap();

            subprocess::set_cpu_timeout(MAX_CPU_SECONDS);
            let result = process_input(variant, &path, &input);
            if let Err(error) = &result {
                let is_single_line = !error.to_string().contains(char::is_control);
                assert!(is_single_line && (self.is_input_error)(error), "{error:?}");
            }
            let peak_bytes = process::get_peak_resident_bytes();
            assert!(peak_bytes <= MAX_RESIDENT_BYTES, "{} MiB were resident", peak_bytes >> 20);
            if seed % 8 == 7 {
                assert_eq!(process_valid_input(variant), expected[variant], "the next request");
            }
            changed_count += usize::from(result.ok() != Some(expected[variant]));
            fs::remove_file(path).unwrap();
        }
        assert_eq!(Vec::from_iter((0..self.variant_count).map(process_valid_input)), expected);
        assert!(changed_count > 0, "no mutation changed the result");
        fs::remove_file(valid_path).unwrap();
    }
}
