//! A set of sequence numbers that takes a bit for each at worst, and next to nothing where none is missing.

use foldhash::HashMap;

const PAGE_BITS: u64 = 8192;

#[derive(Default)]
pub struct Seen {
    pages: HashMap<u64, Page>,
    count: u64,
    lowest: u64,
    highest: u64,
}

struct Page {
    missing: u64,
    /// Freed once nothing is missing.
    bits: Box<[u64]>,
}

impl Seen {
    /// Returns whether the number is new.
    pub fn insert(&mut self, sequence: u64) -> bool {
        let empty = || Page { missing: PAGE_BITS, bits: vec![0; PAGE_BITS as usize / 64].into() };
        let page = self.pages.entry(sequence / PAGE_BITS).or_insert_with(empty);
        let (word, bit) = ((sequence % PAGE_BITS / 64) as usize, 1 << (sequence % 64));
        if page.missing == 0 || page.bits[word] & bit != 0 {
            return false;
        }
        page.bits[word] |= bit;
        page.missing -= 1;
        if page.missing == 0 {
            page.bits = Box::default();
        }
        self.lowest = if self.count == 0 { sequence } else { self.lowest.min(sequence) };
        self.highest = self.highest.max(sequence);
        self.count += 1;
        true
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many numbers are missing between the lowest and the highest.
    pub fn gaps(&self) -> u64 {
        self.highest - self.lowest - self.count.saturating_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fifty_million_numbers_with_rare_gaps_take_under_a_megabyte() {
        let mut seen = Seen::default();
        for sequence in (0..50_000_000).filter(|sequence| sequence % 1_000_000 != 7) {
            assert!(seen.insert(sequence));
        }
        assert_eq!(seen.gaps(), 50);
        assert!(!seen.insert(20_000), "a freed page still knows its numbers");
        let bits: usize = seen.pages.values().map(|page| size_of_val(&*page.bits)).sum();
        assert!(bits + seen.pages.capacity() * size_of::<(u64, Page)>() < 1 << 20);
    }
}
