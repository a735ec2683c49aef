//! The samplers' pseudorandom number generator.

/// SplitMix64 (Steele, Lea and Flood, 2014). A seed must yield the same window in every release,
/// and `fastrand` does not guarantee a stable stream.
pub(super) struct SplitMix64(u64);

impl SplitMix64 {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Returns an index in `0..count`, uniformly distributed to within 2⁻⁶⁴.
    pub fn next_index(&mut self, count: usize) -> usize {
        ((u128::from(self.next_u64()) * count as u128) >> 64) as usize
    }

    /// Chooses a value with a probability proportional to its weight. Returns `None` without
    /// `choices`.
    pub fn choose_weighted(
        &mut self,
        choices: impl Iterator<Item = (usize, f64)> + Clone,
    ) -> Option<usize> {
        let total_weight: f64 = choices.clone().map(|(_, weight)| weight).sum();
        let mut remaining = total_weight * (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
        let chosen = choices.clone().find(|(_, weight)| {
            remaining -= weight;
            remaining < 0.0
        });
        chosen.or_else(|| choices.last()).map(|(value, _)| value)
    }
}

#[test]
fn first_output_matches_the_reference() {
    assert_eq!(SplitMix64::new(0).next_u64(), 0xe220_a839_7b1d_cdaf);
}
