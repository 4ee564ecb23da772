use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spillway_settings::{Grants, PatternMap, Permission, Permissions, is_pattern};

fn naive_match(pattern: &[&str], name: &[&str]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        (["#", rest @ ..], _) => (0..=name.len()).any(|taken| naive_match(rest, &name[taken..])),
        ([word, rest @ ..], [first, others @ ..]) => (*word == "*" || word == first) && naive_match(rest, others),
        (_, []) => false,
    }
}

fn words(name: &str) -> Vec<&str> {
    name.split('.').collect()
}

const NAME: &str = "[ab*#]?(\\.[ab*#]){0,4}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_trie_agrees_with_a_naive_matcher(steps in prop::collection::vec((NAME, any::<bool>(), NAME), 1..80)) {
        let (mut trie, mut model) = (PatternMap::default(), BTreeMap::new());
        for (step, (pattern, insert, name)) in steps.into_iter().enumerate() {
            if insert {
                prop_assert_eq!(trie.insert(&pattern, step), model.insert(pattern, step));
            } else {
                prop_assert_eq!(trie.remove(&pattern), model.remove(&pattern));
            }
            prop_assert_eq!(trie.get(&name), model.get(&name));
            let mut found = trie.matching(&name);
            found.sort();
            let all = model.iter().map(|(pattern, value)| (pattern.as_str(), value));
            let expected: Vec<_> = all.filter(|(pattern, _)| naive_match(&words(pattern), &words(&name))).collect();
            prop_assert_eq!(found, expected);
        }
        for (pattern, value) in model {
            prop_assert!(!trie.is_empty());
            prop_assert_eq!(trie.remove(&pattern), Some(value));
        }
        prop_assert!(trie.is_empty());
    }
}

#[test]
fn deep_and_ambiguous_patterns_neither_overflow_the_stack_nor_backtrack() {
    let mut trie = PatternMap::default();
    trie.insert(&["z"; 100_000].join("."), ());
    trie.insert(&format!("{}b", "#.a.".repeat(200)), ());
    assert!(trie.matching(&["a"; 1000].join(".")).is_empty());
    assert_eq!(trie.clone().matching(&["z"; 100_000].join(".")).len(), 1);
}

#[test]
fn only_a_whole_word_is_a_wildcard() {
    assert!(is_pattern("a.*.b") && is_pattern("#"));
    assert!(!is_pattern("a*.b#") && !is_pattern(""));
}

fn consumable_by_role(matches: &BTreeMap<String, bool>) -> Permissions {
    let grants = |is_granted: bool| {
        let mut grants = Grants::default();
        grants.set(Permission::Consume, Vec::from_iter(is_granted.then(|| "role".to_owned())));
        grants
    };
    Permissions::new(matches.iter().map(|(pattern, &is_granted)| (pattern.clone(), grants(is_granted))).collect())
}

/// Every name of up to five words, one of which no pattern has.
fn all_names() -> Vec<String> {
    let mut names = Vec::from(["a", "b", "c"].map(String::from));
    for index in 0..120 {
        names.extend(["a", "b", "c"].map(|word| format!("{}.{word}", names[index])));
    }
    names
}

const MATCH: &str = "(DLQ\\.)?[ab*#](\\.[ab*#]){0,2}";

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_wildcard_is_allowed_only_if_all_that_it_matches_is(
        matches in prop::collection::btree_map(MATCH, prop::bool::weighted(0.7), 1..6),
        wildcard in MATCH,
    ) {
        let permissions = consumable_by_role(&matches);
        let is_allowed = |name: &str| permissions.allow(&["role".to_owned()], Permission::Consume, name);
        if is_allowed(&wildcard) {
            let prefix = if wildcard.starts_with("DLQ.") { "DLQ." } else { "" };
            for name in all_names().iter().map(|name| format!("{prefix}{name}")) {
                prop_assert!(!naive_match(&words(&wildcard), &words(&name)) || is_allowed(&name), "{name}");
            }
        }
    }
}

#[test]
fn only_the_most_specific_match_counts_and_dead_letters_go_by_their_origin() {
    let matches =
        [("#", false), ("a.#", true), ("a.b.*", false), ("*.eu", true), ("DLQ.a.own", false), ("DLQ.x", true)];
    let permissions = consumable_by_role(&matches.map(|(pattern, is_granted)| (pattern.to_owned(), is_granted)).into());
    let is_allowed = |name: &str| permissions.allow(&["role".to_owned()], Permission::Consume, name);
    for name in ["a", "a.b", "a.*", "a.c.#", "*.eu", "DLQ.a.c", "DLQ.DLQ.a", "DLQ.x", "DLQ.a.c.*"] {
        assert!(is_allowed(name), "{name}");
    }
    for name in ["b", "a.b.c", "a.#", "a.*.c", "#.eu", "DLQ.eu", "DLQ.a.own", "DLQ.a.*", "DLQ.a.b.c"] {
        assert!(!is_allowed(name), "{name}");
    }
}
