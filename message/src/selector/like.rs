//! LIKE patterns, matched in time linear in the text and without allocating.

use memchr::memmem::Finder;

const WORDS: usize = 4;
/// Bit `n` is set while the first `n` characters of the pattern match.
type States = [u64; WORDS];

pub enum Pattern {
    Exact(String),
    /// Literal pieces between `%`. Taking the leftmost match of each never loses a match.
    Pieces {
        prefix: String,
        middle: Vec<Finder<'static>>,
        suffix: String,
    },
    /// With `_`: all partial matches advance at once, a bit each.
    Automaton {
        literals: foldhash::HashMap<char, States>,
        any: States,
        repeats: States,
        len: usize,
    },
}

impl Pattern {
    /// The error is what was expected.
    pub fn new(pattern: &str, escape: Option<char>) -> Result<Pattern, String> {
        // `None` stands for `_`.
        let (mut pieces, mut piece) = (Vec::new(), Vec::new());
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            match character {
                _ if Some(character) == escape => {
                    piece.push(Some(characters.next().ok_or("a character after the pattern's last escape")?));
                }
                '%' => pieces.push(std::mem::take(&mut piece)),
                '_' => piece.push(None),
                _ => piece.push(Some(character)),
            }
        }
        pieces.push(piece);
        let literal: Option<Vec<String>> = pieces.iter().map(|piece| piece.iter().copied().collect()).collect();
        match literal.as_deref() {
            Some([whole]) => Ok(Pattern::Exact(whole.clone())),
            Some([prefix, middle @ .., suffix]) => {
                let middle = middle.iter().filter(|piece| !piece.is_empty());
                let middle = middle.map(|piece| Finder::new(piece).into_owned()).collect();
                Ok(Pattern::Pieces { prefix: prefix.clone(), middle, suffix: suffix.clone() })
            }
            _ => Pattern::automaton(&pieces),
        }
    }

    fn automaton(pieces: &[Vec<Option<char>>]) -> Result<Pattern, String> {
        if pieces.iter().map(Vec::len).sum::<usize>() >= WORDS * 64 {
            return Err(format!("at most {} characters in a pattern with _", WORDS * 64 - 1));
        }
        let set = |states: &mut States, bit: usize| states[bit / 64] |= 1 << (bit % 64);
        let (mut literals, mut any, mut repeats, mut len) = (foldhash::HashMap::default(), [0; WORDS], [0; WORDS], 0);
        for (index, piece) in pieces.iter().enumerate() {
            if index > 0 {
                set(&mut repeats, len);
            }
            for character in piece {
                len += 1;
                set(character.map_or(&mut any, |character| literals.entry(character).or_default()), len);
            }
        }
        Ok(Pattern::Automaton { literals, any, repeats, len })
    }

    pub fn matches(&self, text: &str) -> bool {
        match self {
            Pattern::Exact(whole) => text == whole,
            Pattern::Pieces { prefix, middle, suffix } => {
                let inner = text.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
                inner.is_some_and(|inner| {
                    let mut pieces = middle.iter();
                    pieces
                        .try_fold(inner.as_bytes(), |rest, piece| rest.get(piece.find(rest)? + piece.needle().len()..))
                        .is_some()
                })
            }
            Pattern::Automaton { literals, any, repeats, len } => {
                let mut states = [0; WORDS];
                states[0] = 1;
                for character in text.chars() {
                    let literal = literals.get(&character).unwrap_or(&[0; WORDS]);
                    let mut carry = 0;
                    for (word, state) in states.iter_mut().enumerate() {
                        let advanced = (*state << 1 | carry) & (literal[word] | any[word]);
                        carry = *state >> 63;
                        *state = advanced | (*state & repeats[word]);
                    }
                    if states == [0; WORDS] {
                        return false;
                    }
                }
                states[len / 64] >> (len % 64) & 1 == 1
            }
        }
    }
}
