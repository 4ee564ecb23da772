use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spillway_paging::OffsetSet;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn behaves_like_a_plain_set(
        steps in prop::collection::vec((0u8..6, 0u64..40, 1u64..6), 1..40),
        scale in prop::sample::select(vec![1u64, 1, 1, 700]),
    ) {
        let (mut set, mut model) = (OffsetSet::default(), BTreeSet::new());
        for (step, start, len) in steps {
            // Straddles a container boundary.
            let range = 65_520 + start * scale..65_520 + (start + len) * scale;
            let scattered = || range.clone().filter(|offset| offset % 3 != 0);
            prop_assert_eq!(set.count_in(range.clone()), model.range(range.clone()).count() as u64);
            prop_assert!(set.runs_in(range.clone()).flatten().eq(model.range(range.clone()).copied()));
            prop_assert!(set.fill_from(range.start, &mut [0; 5]).iter().eq(model.range(range.start..).take(5)));
            prop_assert_eq!(set.contains(range.start), model.contains(&range.start));
            match step {
                0 | 1 => {
                    set.insert_range(range.clone());
                    model.extend(range);
                }
                2 | 3 => prop_assert_eq!(set.remove_range(range.clone()), range.filter(|offset| model.remove(offset)).count() as u64),
                4 => {
                    set.insert_all(&scattered().collect());
                    model.extend(scattered());
                }
                _ => {
                    set.remove_all(&scattered().collect());
                    scattered().for_each(|offset| _ = model.remove(&offset));
                }
            }
            prop_assert_eq!(set.len(), model.len() as u64);
        }
        prop_assert!(set.iter().eq(model));
    }
}

#[test]
fn a_stored_set_cannot_hold_the_highest_number() {
    let load = |offset: u64| {
        let bitmap = croaring::Bitmap64::of(&[offset]).serialize::<croaring::Portable>();
        postcard::from_bytes::<OffsetSet>(&postcard::to_stdvec(&bitmap).unwrap()).ok().and_then(|set| set.first())
    };
    assert_eq!(load(u64::MAX - 1), Some(u64::MAX - 1));
    assert_eq!(load(u64::MAX), None);
}
