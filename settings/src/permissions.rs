//! Which roles may do what with which addresses. Only the most specific match counts, and what it omits is denied.

use std::fmt;

use crate::PatternMap;
use crate::pattern::{covers, is_pattern, is_wildcard, overlap, specificity};
use crate::table::DEAD_LETTER_PREFIX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Send,
    Consume,
    Browse,
    Create,
    Delete,
}

impl Permission {
    pub const ALL: [Permission; 5] =
        [Permission::Send, Permission::Consume, Permission::Browse, Permission::Create, Permission::Delete];

    pub const fn as_str(self) -> &'static str {
        ["send", "consume", "browse", "create", "delete"][self as usize]
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// The roles that one match gives each permission to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grants([Vec<String>; Permission::ALL.len()]);

impl Grants {
    pub fn set(&mut self, permission: Permission, roles: Vec<String>) {
        self.0[permission as usize] = roles;
    }

    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().map(String::as_str)
    }

    fn allow(&self, permission: Permission, roles: &[String]) -> bool {
        self.0[permission as usize].iter().any(|role| roles.contains(role))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Permissions {
    matches: Vec<(String, Grants)>,
    /// Places in `matches`.
    index: PatternMap<usize>,
}

impl Permissions {
    /// The role that has every permission everywhere. A file cannot give it, since its roles have no commas.
    pub const UNRESTRICTED: &str = "all, everywhere";

    pub fn new(matches: Vec<(String, Grants)>) -> Permissions {
        let mut index = PatternMap::default();
        matches.iter().enumerate().for_each(|(place, (pattern, _))| _ = index.insert(pattern, place));
        Permissions { matches, index }
    }

    /// Whether the name is set aside for somebody: for dead letters, or by a match that has a plain word.
    pub fn is_reserved(&self, name: &str) -> bool {
        name.starts_with(DEAD_LETTER_PREFIX)
            || self.index.matching(name).iter().any(|(pattern, _)| !pattern.split('.').all(is_wildcard))
    }

    /// A wildcard is allowed only if every address that it can ever match is.
    pub fn allow(&self, roles: &[String], permission: Permission, address: &str) -> bool {
        if roles.iter().any(|role| role == Self::UNRESTRICTED) {
            return true;
        }
        let is_allowed = |(_, grants): &(String, Grants)| grants.allow(permission, roles);
        let mut address = address;
        loop {
            // A dead-letter address goes by the matches that are written for it, and else by its origin.
            let origin = address.strip_prefix(DEAD_LETTER_PREFIX);
            let applies =
                |(pattern, _): &&(String, Grants)| origin.is_none() || pattern.starts_with(DEAD_LETTER_PREFIX);
            let rank = |pattern| specificity(pattern, if is_pattern(address) { "" } else { address });
            let matching = self.index.matching(address).into_iter().map(|(_, &place)| &self.matches[place]);
            let best = (matching.filter(applies))
                .filter(|(pattern, _)| !is_pattern(address) || covers(pattern, address))
                .max_by_key(|(pattern, _)| rank(pattern));
            if is_pattern(address) {
                let floor = best.map(|(pattern, _)| rank(pattern));
                let mut denials = self.matches.iter().filter(applies).filter(|other| !is_allowed(other));
                if denials.any(|(pattern, _)| overlap(pattern, address) && Some(rank(pattern)) > floor) {
                    return false;
                }
            }
            match (best, origin) {
                (None, Some(origin)) => address = origin,
                _ => return best.is_some_and(is_allowed),
            }
        }
    }
}
