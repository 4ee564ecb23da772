//! A set of offsets that costs about a bit for each, or nothing while they are consecutive.

use std::ops::Range;

use croaring::{Bitmap64, Portable};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MAX_FROM_TEXT: u64 = u32::MAX as u64;
const MAX_LOOKUPS: u64 = 4;

/// Offsets mostly arrive at the top and leave at the bottom, so the highest run is kept as a plain range.
///
/// Invariant: everything in the bitmap is below `run.start`.
#[derive(Clone, Debug, Default)]
pub struct OffsetSet {
    bitmap: Option<Bitmap64>,
    /// The bitmap's cardinality, which it would otherwise count container by container.
    in_bitmap: u64,
    run: Range<u64>,
}

impl OffsetSet {
    pub fn union<'a>(sets: impl IntoIterator<Item = &'a OffsetSet>) -> OffsetSet {
        let mut union = OffsetSet::default();
        sets.into_iter().for_each(|set| union.insert_all(set));
        union
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.in_bitmap + (self.run.end - self.run.start)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn contains(&self, offset: u64) -> bool {
        self.run.contains(&offset) || self.bitmap_from(offset).is_some_and(|bitmap| bitmap.contains(offset))
    }

    #[inline]
    pub fn count_in(&self, range: Range<u64>) -> u64 {
        let in_run = range.end.min(self.run.end).saturating_sub(range.start.max(self.run.start));
        in_run + self.bitmap_from(range.start).map_or(0, |bitmap| count_within(bitmap, range))
    }

    pub fn first(&self) -> Option<u64> {
        self.first_from(0)
    }

    #[inline]
    pub fn first_from(&self, from: u64) -> Option<u64> {
        let mut first = [0];
        self.fill_from(from, &mut first).first().copied()
    }

    /// The offset that has `index` others below it.
    pub fn nth(&self, index: u64) -> Option<u64> {
        match index.checked_sub(self.in_bitmap) {
            None => self.bitmap.as_ref()?.select(index),
            Some(in_run) => self.run.clone().nth(in_run as usize),
        }
    }

    /// Fills `out` with the offsets from `from` on, as far as there are any.
    #[inline]
    pub fn fill_from<'a>(&self, from: u64, out: &'a mut [u64]) -> &'a [u64] {
        let mut filled = self.bitmap_from(from).map_or(0, |bitmap| {
            let mut cursor = bitmap.cursor();
            cursor.reset_at_or_after(from);
            cursor.read_many(out)
        });
        for (slot, offset) in out[filled..].iter_mut().zip(from.max(self.run.start)..self.run.end) {
            *slot = offset;
            filled += 1;
        }
        &out[..filled]
    }

    /// The runs of consecutive offsets within `range`, in order.
    pub fn runs_in(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let mut cursor = self.bitmap_from(range.start).map(|bitmap| {
            let mut cursor = bitmap.cursor();
            cursor.reset_at_or_after(range.start);
            cursor
        });
        let in_bitmap = std::iter::from_fn(move || {
            let mut run = [croaring::RangeInclusive { start: 0, last: 0 }];
            (cursor.as_mut()?.read_many_ranges(&mut run) == 1).then(|| run[0].start..run[0].last + 1)
        });
        (in_bitmap.chain([self.run.clone()]))
            .take_while(move |run| run.start < range.end)
            .map(move |run| run.start.max(range.start)..run.end.min(range.end))
            .filter(|run| !run.is_empty())
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.runs_in(0..u64::MAX)
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.bitmap.iter().flat_map(Bitmap64::iter).chain(self.run.clone())
    }

    #[inline]
    pub fn insert(&mut self, offset: u64) {
        self.insert_range(offset..offset + 1);
    }

    #[inline]
    pub fn insert_range(&mut self, range: Range<u64>) {
        if range.start == self.run.end {
            self.run.end = range.end;
        } else {
            self.insert_apart(range);
        }
    }

    fn insert_apart(&mut self, range: Range<u64>) {
        if range.start > self.run.end || self.is_empty() {
            let old = std::mem::replace(&mut self.run, range);
            self.add_absent(old);
        } else {
            self.run.end = self.run.end.max(range.end);
            let below = range.start..range.end.min(self.run.start);
            if !below.is_empty() {
                self.in_bitmap -= self.count_in(below.clone());
                self.add_absent(below);
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, offset: u64) -> bool {
        self.remove_range(offset..offset + 1) == 1
    }

    /// Returns how many there were.
    #[inline]
    pub fn remove_range(&mut self, range: Range<u64>) -> u64 {
        let before = self.len();
        if let Some(bitmap) = self.bitmap.as_mut().filter(|_| range.start < self.run.start) {
            if range.end - range.start == 1 {
                self.in_bitmap -= u64::from(bitmap.remove_checked(range.start));
            } else {
                self.in_bitmap -= count_within(bitmap, range.clone());
                bitmap.remove_range(range.clone());
            }
            if self.in_bitmap == 0 {
                // An emptied bitmap keeps the memory of its index.
                self.bitmap = None;
            }
        }
        if range.start < self.run.end && range.end > self.run.start {
            let kept_below = self.run.start..range.start;
            self.run.start = range.end.min(self.run.end);
            self.add_absent(kept_below);
        }
        before - self.len()
    }

    pub fn insert_all(&mut self, other: &OffsetSet) {
        if self.is_empty() {
            self.clone_from(other);
        } else {
            self.combine(other, Bitmap64::or_inplace, |set, run| set.insert_range(run));
        }
    }

    pub fn remove_all(&mut self, other: &OffsetSet) {
        if !self.is_empty() {
            self.combine(other, Bitmap64::andnot_inplace, |set, run| _ = set.remove_range(run));
        }
    }

    /// Run by run for a small set, and container by container for a large one.
    fn combine(
        &mut self,
        other: &OffsetSet,
        whole: fn(&mut Bitmap64, &Bitmap64),
        by_run: fn(&mut OffsetSet, Range<u64>),
    ) {
        match &other.bitmap {
            Some(theirs) if other.in_bitmap > 1024 => {
                let mut ours = std::mem::take(self).into_bitmap();
                whole(&mut ours, theirs);
                *self = OffsetSet::from_bitmap(ours);
                other.runs_in(other.run.clone()).for_each(|run| by_run(self, run));
            }
            _ => other.runs().for_each(|run| by_run(self, run)),
        }
    }

    #[inline]
    fn bitmap_from(&self, offset: u64) -> Option<&Bitmap64> {
        self.bitmap.as_ref().filter(|_| offset < self.run.start)
    }

    #[inline]
    fn add_absent(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.in_bitmap += range.end - range.start;
            let bitmap = self.bitmap.get_or_insert_default();
            if range.end - range.start == 1 { bitmap.add(range.start) } else { bitmap.add_range(range) }
        }
    }

    fn into_bitmap(mut self) -> Bitmap64 {
        self.add_absent(self.run.clone());
        self.bitmap.unwrap_or_default()
    }

    fn from_bitmap(bitmap: Bitmap64) -> OffsetSet {
        let Some(end) = bitmap.maximum().map(|highest| highest.saturating_add(1)) else { return OffsetSet::default() };
        OffsetSet { in_bitmap: bitmap.cardinality(), bitmap: Some(bitmap), run: end..end }
    }
}

/// To count in a dense container, Roaring adds up all the bits below the range, however short that is.
#[inline]
fn count_within(bitmap: &Bitmap64, range: Range<u64>) -> u64 {
    if range.end.saturating_sub(range.start) <= MAX_LOOKUPS {
        range.filter(|&offset| bitmap.contains(offset)).count() as u64
    } else {
        bitmap.range_cardinality(range)
    }
}

impl From<Range<u64>> for OffsetSet {
    fn from(run: Range<u64>) -> OffsetSet {
        OffsetSet { bitmap: None, in_bitmap: 0, run }
    }
}

impl Extend<u64> for OffsetSet {
    fn extend<I: IntoIterator<Item = u64>>(&mut self, offsets: I) {
        offsets.into_iter().for_each(|offset| self.insert(offset));
    }
}

impl FromIterator<u64> for OffsetSet {
    fn from_iter<I: IntoIterator<Item = u64>>(offsets: I) -> OffsetSet {
        let mut set = OffsetSet::default();
        set.extend(offsets);
        set
    }
}

/// Stored in Roaring's portable 64-bit format; the empty set takes no bytes. As text, it is a list of runs.
impl Serialize for OffsetSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return serializer.collect_seq(self.runs().map(|run| (run.start, run.end)));
        }
        if self.is_empty() {
            return serializer.serialize_bytes(&[]);
        }
        let mut bitmap = self.clone().into_bitmap();
        bitmap.run_optimize();
        serializer.serialize_bytes(&bitmap.serialize::<Portable>())
    }
}

impl<'de> Deserialize<'de> for OffsetSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<OffsetSet, D::Error> {
        if deserializer.is_human_readable() {
            let mut set = OffsetSet::default();
            for (start, end) in Vec::<(u64, u64)>::deserialize(deserializer)? {
                if start >= end {
                    return Err(serde::de::Error::custom(format!("[{start}, {end}] is not a run of offsets")));
                }
                // A few bytes can name any number of offsets, and they take memory.
                if end - start > MAX_FROM_TEXT - set.len() {
                    return Err(serde::de::Error::custom(format!("a set has more than {MAX_FROM_TEXT} offsets")));
                }
                set.insert_range(start..end);
            }
            return Ok(set);
        }
        match <&[u8]>::deserialize(deserializer)? {
            [] => Ok(OffsetSet::default()),
            // This validates the containers. No range can end after the highest number, so that is no offset.
            bytes => Bitmap64::try_deserialize::<Portable>(bytes)
                .filter(|bitmap| !bitmap.contains(u64::MAX))
                .map(OffsetSet::from_bitmap)
                .ok_or_else(|| serde::de::Error::custom("malformed set of offsets")),
        }
    }
}
