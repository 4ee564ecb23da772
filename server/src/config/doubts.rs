//! What is valid in the file, and yet most likely a slip: permissions fail closed, so a typo only shows as a refusal.

use std::collections::BTreeSet;

use spillway_settings::nearest_name;

use super::Config;

const ADMIN_ROLES: [&str; 2] = ["admin", "viewer"];

impl Config {
    pub fn doubts(&self) -> Vec<String> {
        let grants = self.security_settings.iter().flat_map(|(_, grants)| grants.roles());
        let known = BTreeSet::from_iter(grants.chain(ADMIN_ROLES));
        let mut doubts = Vec::new();
        if self.users.is_empty() && !self.security_settings.is_empty() {
            doubts.push("[security-settings] has no effect until there is a user".into());
        }
        let held = BTreeSet::from_iter(self.users.iter().flat_map(|user| &user.roles));
        for role in held.into_iter().filter(|role| !known.contains(role.as_str())) {
            let nearest = nearest_name(role, known.iter().copied());
            doubts.push(format!("[security-settings] gives the role {role:?} nothing; the nearest is {nearest:?}"));
        }
        let matches = self.security_settings.iter().map(|(pattern, _)| pattern);
        for pattern in matches.chain(self.broker.address_settings.iter().map(|(pattern, _)| pattern)) {
            if pattern.split('.').any(|word| word.len() > 1 && word.contains(['*', '#'])) {
                doubts
                    .push(format!("in the match {pattern:?}, * and # are wildcards only as whole words between dots"));
            }
        }
        doubts
    }
}
