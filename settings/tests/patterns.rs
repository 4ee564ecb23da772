use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spillway_settings::{PatternMap, is_pattern};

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
