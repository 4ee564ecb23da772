//! The users and roles in the files beside `broker.xml`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use spillway_access::PasswordHash;

use super::document::Element;
use super::output::{Output, Table};
use super::properties::{self, Property};

const USERS: &str = "artemis-users.properties";
const ROLES: &str = "artemis-roles.properties";
const ADMIN: &str = "admin";
const RENAMED: &str = "artemis-";

pub type Roles = BTreeSet<String>;

/// `admin` and `viewer` open the admin API here, so a role of Artemis gets neither by its name alone.
pub fn role_named(name: &str) -> String {
    let is_reserved = matches!(name.trim_start_matches(RENAMED), ADMIN | "viewer");
    if is_reserved { format!("{RENAMED}{name}") } else { name.to_owned() }
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|name| !name.is_empty())
}

/// Returns whether there are any. Those with a role among `managers` get the role `admin` too.
pub fn add(broker_xml: &Path, core: &Element, managers: &Roles, out: &mut Output) -> Result<bool> {
    let users = properties::read(&broker_xml.with_file_name(USERS))?;
    let groups = properties::read(&broker_xml.with_file_name(ROLES))?;
    for Property { key: role, value: members, place } in &groups {
        for stranger in list(members).filter(|&member| users.iter().all(|user| user.key != member)) {
            out.warnings.push(format!("{place}: the role {role:?} lists {stranger:?}, who is not in {USERS}"));
        }
    }
    let mut has_users = false;
    for Property { key: name, value: password, place } in users {
        let attributes = vec![("name".into(), name.clone())];
        let user = Element { name: "user".into(), place, attributes, text: String::new(), children: Vec::new() };
        if password.is_empty() {
            // What stands alone on a line may itself be a password.
            out.leave_out(&user, "this line", "it is not USER = PASSWORD");
            continue;
        }
        let own = groups.iter().filter(|group| list(&group.value).any(|member| member == name));
        let mut roles: Roles = own.map(|group| role_named(&group.key)).collect();
        if let Some(role) = roles.intersection(managers).next() {
            out.warn(&user, format!("{} gets the role {ADMIN}, since its role {role:?} may manage", user.label()));
            roles.insert(ADMIN.into());
        } else if roles.is_empty() {
            out.warn(&user, format!("{} has no role in {ROLES}, so it may do nothing", user.label()));
        }
        let mut table = Table::named("users", &name);
        if password.starts_with("ENC(") {
            let remedy = "it is masked. Run `spillway user hash`, and set the result as that user's password-hash";
            out.leave_out(&user, format!("the password of {}", user.label()), remedy);
        } else {
            table.set_text("password-hash", PasswordHash::of(password.as_bytes()).reveal(), &user);
        }
        table.set_list("roles", &roles, &user);
        has_users |= out.add_whole(table, &user);
    }
    if !has_users {
        let problem = format!(
            "no users were found in {USERS} beside this file. Until you add some under [users.NAME], Spillway accepts \
             any login, and whoever can connect may send, consume and delete"
        );
        out.warn(core.child("security-settings").unwrap_or(core), problem);
    }
    warn_of_login_modules(broker_xml, core, out);
    Ok(has_users)
}

fn warn_of_login_modules(broker_xml: &Path, core: &Element, out: &mut Output) {
    let Ok(bytes) = fs::read(broker_xml.with_file_name("login.config")) else { return };
    let text = String::from_utf8_lossy(&bytes);
    let classes = text.split(|c: char| !c.is_alphanumeric()).filter(|word| word.ends_with("LoginModule"));
    for module in classes.filter(|&class| class != "PropertiesLoginModule").collect::<BTreeSet<_>>() {
        out.leave_out(core, format!("{module} of login.config"), "only those under [users.NAME] can log in");
    }
    if !text.contains(USERS) {
        out.warn(core, format!("login.config does not name {USERS}, so Artemis may not have let its users in"));
    }
}
