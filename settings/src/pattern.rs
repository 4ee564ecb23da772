//! Wildcard patterns over names made of words split by `.`: `*` is one word, `#` any number of them.

use foldhash::{HashMap, HashSet};
use slab::Slab;

const ONE_WORD: &str = "*";
const ANY_WORDS: &str = "#";
const ROOT: NodeId = 0;

type NodeId = usize;

pub fn is_pattern(name: &str) -> bool {
    name.split('.').any(is_wildcard)
}

pub(crate) fn is_wildcard(word: &str) -> bool {
    word == ONE_WORD || word == ANY_WORDS
}

/// Every name that `inner` matches is matched by `outer`. Where that is hard to tell, as of `*.#` and `#.*`, it says no.
pub(crate) fn covers(outer: &str, inner: &str) -> bool {
    align(outer, inner, false, |outer, inner| inner != ANY_WORDS && (outer == ONE_WORD || outer == inner))
}

/// Some name is matched by both.
pub(crate) fn overlap(one: &str, other: &str) -> bool {
    align(one, other, true, |one, other| one == ONE_WORD || other == ONE_WORD || one == other)
}

/// Whether the words can be paired so that each pair `fits`. A `#` on the left takes any words of the right, and with
/// `both_ways` one on the right does likewise.
fn align(left: &str, right: &str, both_ways: bool, fits: impl Fn(&str, &str) -> bool) -> bool {
    let right = Vec::from_iter(right.split('.'));
    let takes = |index: usize| both_ways && right[index] == ANY_WORDS;
    // For each length of the right's beginning: whether the left's words so far go with it.
    let mut reached = vec![true; right.len() + 1];
    (0..right.len()).for_each(|index| reached[index + 1] = reached[index] && takes(index));
    for word in left.split('.') {
        let before = reached.clone();
        reached[0] &= word == ANY_WORDS;
        for index in 0..right.len() {
            reached[index + 1] = match word == ANY_WORDS || takes(index) {
                true => reached[index] || before[index + 1],
                false => before[index] && fits(word, right[index]),
            };
        }
    }
    reached[right.len()]
}

/// Orders the patterns that match `name`; the greatest is the most specific.
///
/// The name itself comes first, then patterns without `#`, then those with it, the longer the
/// better. What remains is settled at the first word that differs: a plain word beats `*`, which beats `#`.
pub(crate) fn specificity<'a>(pattern: &'a str, name: &str) -> impl Ord + use<'a> {
    let length = if pattern.split('.').any(|word| word == ANY_WORDS) { pattern.len() } else { usize::MAX };
    let words: Vec<_> = pattern.split('.').map(|word| (word != ANY_WORDS, word != ONE_WORD)).collect();
    (pattern == name, length, words, pattern)
}

/// A map from patterns to values that finds all patterns matching a name.
///
/// It is a trie of words. Nodes refer to each other by index, so that nothing, not even dropping
/// it, recurses as deep as a user's pattern.
#[derive(Clone, Debug)]
pub struct PatternMap<V> {
    nodes: Slab<Node<V>>,
}

#[derive(Clone, Debug)]
struct Node<V> {
    parent: NodeId,
    /// This node's word is `#`, so it can take further words itself.
    repeats: bool,
    children: HashMap<Box<str>, NodeId>,
    entry: Option<(Box<str>, V)>,
}

impl<V> Node<V> {
    fn new(parent: NodeId, word: &str) -> Self {
        Self { parent, repeats: word == ANY_WORDS, children: HashMap::default(), entry: None }
    }
}

impl<V> Default for PatternMap<V> {
    fn default() -> Self {
        Self { nodes: Slab::from_iter([(ROOT, Node::new(ROOT, ""))]) }
    }
}

impl<V> PatternMap<V> {
    pub fn is_empty(&self) -> bool {
        self.nodes.len() == 1
    }

    /// Returns the value that this replaces.
    pub fn insert(&mut self, pattern: &str, value: V) -> Option<V> {
        let mut id = ROOT;
        for word in pattern.split('.') {
            id = self.child(id, word).unwrap_or_else(|| {
                let child = self.nodes.insert(Node::new(id, word));
                self.nodes[id].children.insert(word.into(), child);
                child
            });
        }
        self.nodes[id].entry.replace((pattern.into(), value)).map(|(_, old)| old)
    }

    pub fn remove(&mut self, pattern: &str) -> Option<V> {
        let mut id = self.find(pattern)?;
        let (_, value) = self.nodes[id].entry.take()?;
        for word in pattern.rsplit('.') {
            if self.nodes[id].entry.is_some() || !self.nodes[id].children.is_empty() {
                break;
            }
            id = self.nodes.remove(id).parent;
            self.nodes[id].children.remove(word);
        }
        Some(value)
    }

    /// The value stored under exactly this pattern.
    pub fn get(&self, pattern: &str) -> Option<&V> {
        self.nodes[self.find(pattern)?].entry.as_ref().map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, pattern: &str) -> Option<&mut V> {
        let id = self.find(pattern)?;
        self.nodes[id].entry.as_mut().map(|(_, value)| value)
    }

    /// Every pattern that matches `name`, once each. A `*` or `#` in the name is a word like any other.
    ///
    /// All branches advance together a word at a time, so each word visits a node at most once.
    pub fn matching(&self, name: &str) -> Vec<(&str, &V)> {
        let (mut current, mut next, mut repeating) = (Vec::new(), Vec::new(), HashSet::default());
        self.enter(ROOT, &mut current, &mut repeating);
        for word in name.split('.') {
            for id in current.drain(..) {
                if self.nodes[id].repeats {
                    next.push(id);
                }
                let literal = if is_wildcard(word) { None } else { self.child(id, word) };
                for child in literal.into_iter().chain(self.child(id, ONE_WORD)) {
                    self.enter(child, &mut next, &mut repeating);
                }
            }
            std::mem::swap(&mut current, &mut next);
        }
        let entries = current.into_iter().filter_map(|id| self.nodes[id].entry.as_ref());
        entries.map(|(pattern, value)| (&**pattern, value)).collect()
    }

    /// Adds a node to `reached`, with the `#` nodes below it, since those can take no word at all.
    /// A `#` node stays reached for good; `repeating` keeps it from being added twice.
    fn enter(&self, mut id: NodeId, reached: &mut Vec<NodeId>, repeating: &mut HashSet<NodeId>) {
        reached.push(id);
        while let Some(child) = self.child(id, ANY_WORDS)
            && repeating.insert(child)
        {
            reached.push(child);
            id = child;
        }
    }

    fn find(&self, pattern: &str) -> Option<NodeId> {
        pattern.split('.').try_fold(ROOT, |id, word| self.child(id, word))
    }

    fn child(&self, id: NodeId, word: &str) -> Option<NodeId> {
        self.nodes[id].children.get(word).copied()
    }
}
