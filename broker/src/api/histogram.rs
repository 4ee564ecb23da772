//! Counts values by powers of two.

#[derive(Clone, Copy, Debug, Default)]
pub struct Histogram {
    /// Bucket `n` counts the values above 2^(n-1) and up to 2^n. The last also counts all larger ones.
    pub buckets: [u64; 25],
    pub sum: u64,
}

impl Histogram {
    pub(crate) fn record(&mut self, value: u64) {
        let bucket = (u64::BITS - value.saturating_sub(1).leading_zeros()) as usize;
        self.buckets[bucket.min(self.buckets.len() - 1)] += 1;
        self.sum += value;
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}
