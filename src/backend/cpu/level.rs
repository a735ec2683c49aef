//! The instruction sets that the CPU backend can use.

use std::fmt;

use fearless_simd::{Level, Simd};

/// A SIMD instruction set that this machine supports. All levels give bit-identical results.
#[derive(Clone, Copy, Debug)]
pub struct CpuLevel {
    name: &'static str,
    token: Level,
}

impl CpuLevel {
    /// The levels of this machine, best first.
    pub fn available() -> Vec<Self> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let levels = [
            ("avx512", best.as_avx512().map(Simd::level)),
            ("avx2", best.as_avx2().map(Simd::level)),
            ("sse4.2", best.as_sse4_2().map(Simd::level)),
            ("sse2", best.as_sse2().map(Simd::level)),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let levels =
            [(if cfg!(target_arch = "aarch64") { "neon" } else { "portable" }, Some(best))];
        levels.into_iter().filter_map(|(name, token)| Some(Self { name, token: token? })).collect()
    }

    /// The best level of this machine.
    pub fn best() -> Self {
        Self::available()[0]
    }

    /// The level's name, such as `avx2`.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(crate) fn token(self) -> Level {
        self.token
    }
}

impl fmt::Display for CpuLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
