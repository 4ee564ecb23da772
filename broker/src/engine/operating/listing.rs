//! Searches, sorts and pages any list. Only the items of the page are built.

use spillway_settings::PatternMap;

use crate::{Code, Listing, Query, Refusal};

/// A field that a list can be sorted by.
pub type Column<'a, T> = (&'static str, &'a dyn Fn(T) -> u64);

/// Sorts as the age does, but stands still between two pages, so that the cursor skips nothing.
pub fn by_age(since: Option<u64>) -> u64 {
    since.map_or(0, |since| u64::MAX - since)
}

/// `wanted` is in lower case. Most names are too, and need no copy.
fn holds(text: &str, wanted: &str) -> bool {
    let is_lower = text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
    if is_lower { text.contains(wanted) } else { text.to_lowercase().contains(wanted) }
}

impl Query {
    /// Whether an address is within its match.
    pub(super) fn matcher(&self) -> impl Fn(&str) -> bool {
        let mut patterns = PatternMap::default();
        self.within.pattern.iter().for_each(|pattern| _ = patterns.insert(pattern, ()));
        move |address| patterns.is_empty() || !patterns.matching(address).is_empty()
    }

    pub(super) fn check_filters(&self, known: &[&str]) -> Result<(), Refusal> {
        let within = &self.within;
        let given = [
            ("match", within.pattern.is_some()),
            ("queue", within.queue.is_some()),
            ("connection", within.connection.is_some()),
        ];
        let unknown = given.into_iter().find(|(name, is_given)| *is_given && !known.contains(name));
        unknown
            .map_or(Ok(()), |(name, _)| Err(Code::Invalid.because(format!("{name}: this list cannot be filtered so"))))
    }

    /// Whether one of an item's texts holds what is searched for.
    pub(super) fn searcher(&self) -> impl Fn(&[&str]) -> bool {
        let wanted = self.search.as_deref().map(str::to_lowercase);
        move |texts| wanted.as_ref().is_none_or(|wanted| texts.iter().any(|text| holds(text, wanted)))
    }

    /// Each item comes with a name that is its alone, and that orders those of equal value.
    pub(super) fn page<N: AsRef<str>, T: Copy, R>(
        &self,
        items: impl Iterator<Item = (N, T)>,
        columns: &[Column<T>],
        report: impl Fn(T) -> R,
    ) -> Result<Listing<R>, Refusal> {
        let sort = self.sort.as_deref().unwrap_or("name");
        let (field, is_falling) = sort.strip_prefix('-').map_or((sort, false), |field| (field, true));
        let column = columns.iter().find(|(name, _)| *name == field).map(|(_, value)| value);
        if column.is_none() && field != "name" {
            let known: Vec<&str> = ["name"].into_iter().chain(columns.iter().map(|(name, _)| *name)).collect();
            return Err(Code::Invalid.because(format!("sort: expected one of {}, found {sort:?}", known.join(", "))));
        }
        let cursor =
            match (self.after.as_deref(), column) {
                (None, _) => None,
                (Some(name), None) => Some((0, name)),
                (Some(cursor), Some(_)) => {
                    let parts = cursor.split_once(':').and_then(|(value, name)| Some((value.parse().ok()?, name)));
                    Some(parts.ok_or_else(|| {
                        Code::Invalid.because("after: expected the `next` of a page with the same sort")
                    })?)
                }
            };
        // Names rise among equal values, whichever way the values go.
        let order = |(value, name): (u64, &str), (other_value, other_name): (u64, &str)| match (is_falling, column) {
            (true, None) => other_name.cmp(name),
            (true, Some(_)) => other_value.cmp(&value).then(name.cmp(other_name)),
            (false, _) => value.cmp(&other_value).then(name.cmp(other_name)),
        };
        let by_key = |a: &(u64, N, T), b: &(u64, N, T)| order((a.0, a.1.as_ref()), (b.0, b.1.as_ref()));
        // One more than the page holds shows that there is more. Once that many are known, most items are turned
        // away by one comparison with the last of them.
        let (mut rows, mut total, mut is_bounded) = (Vec::new(), 0, false);
        for (name, item) in items {
            total += 1;
            let row = (column.map_or(0, |value| value(item)), name, item);
            if (is_bounded && by_key(&row, &rows[self.limit]).is_gt())
                || cursor.is_some_and(|cursor| order((row.0, row.1.as_ref()), cursor).is_le())
            {
                continue;
            }
            rows.push(row);
            if rows.len() > 2 * self.limit {
                rows.select_nth_unstable_by(self.limit, by_key);
                rows.truncate(self.limit + 1);
                is_bounded = true;
            }
        }
        rows.sort_unstable_by(by_key);
        let has_more = rows.len() > self.limit;
        rows.truncate(self.limit);
        let cursor_of = |(value, name, _): &(u64, N, T)| {
            column.map_or_else(|| name.as_ref().to_owned(), |_| format!("{value}:{}", name.as_ref()))
        };
        let next = rows.last().filter(|_| has_more).map(cursor_of);
        Ok(Listing { items: rows.into_iter().map(|(_, _, item)| report(item)).collect(), next, total })
    }
}
