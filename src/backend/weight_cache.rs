//! A cache of the weights of recently used axes, in a backend's own format.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use crate::plan::AxisResize;
use crate::runtime::{ForkSafe, lock};

/// The maximum summed length of the cached axes. Weights take about 20 bytes per pixel of length.
const MAX_TOTAL_LENGTH: usize = 1 << 19;

/// Every frame of a video has the same weights, and computing them costs as much as a small resize.
pub(super) struct WeightCache<K, V>(ForkSafe<(Entries<K, V>, usize)>);

type Entries<K, V> = HashMap<(AxisResize, K), Arc<V>>;

impl<K, V> Default for WeightCache<K, V> {
    fn default() -> Self {
        Self(ForkSafe::default())
    }
}

impl<K: Hash + Eq, V> WeightCache<K, V> {
    /// Returns the weights of `axis` for `variant`, and calls `create` if they are not cached.
    pub fn get_or_create(
        &self,
        axis: AxisResize,
        variant: K,
        create: impl FnOnce() -> V,
    ) -> Arc<V> {
        let (key, length) = ((axis, variant), axis.input.max(axis.output));
        if let Some(value) = lock(&self.0).0.get(&key) {
            return value.clone();
        }
        let value = Arc::new(create());
        let (entries, total_length) = &mut *lock(&self.0);
        *total_length += length;
        if *total_length > MAX_TOTAL_LENGTH {
            entries.clear();
            *total_length = length;
        }
        entries.insert(key, value.clone());
        value
    }
}
