//! What `spillway config import` makes of the users and permissions of Artemis.

use std::fs;

use crate::migrate_config::imported;
use crate::support::{Broker, Folder, Outcome, assert_mentions, run, spillway};

const ALL: &str = "send consume browse createAddress createDurableQueue deleteDurableQueue createNonDurableQueue";

/// Each grant is a role and its permissions.
fn setting(pattern: &str, grants: &[(&str, &str)]) -> String {
    let permissions = grants.iter().flat_map(|(role, kinds)| {
        kinds.split(' ').map(move |kind| format!(r#"<permission type="{kind}" roles="{role}"/>"#))
    });
    let permissions = String::from_iter(permissions);
    format!(
        r#"<security-settings><security-setting match="{pattern}">{permissions}</security-setting></security-settings>"#
    )
}

fn instance(users: impl AsRef<[u8]>, roles: &str) -> Folder {
    let folder = Folder::new("");
    fs::write(folder.path("artemis-users.properties"), users).unwrap();
    fs::write(folder.path("artemis-roles.properties"), roles).unwrap();
    folder
}

fn send(broker: &Broker, user: &str, password: &str, queue: &str) -> Outcome {
    let url = format!("stomp://{}", broker.stomp);
    let arguments = ["send", &format!("/queue/{queue}"), "body", "--url", &url, "--user", user];
    run(spillway().args(arguments).env("SPILLWAY_PASSWORD", password), "")
}

#[test]
fn users_keep_their_passwords_and_permissions() {
    let users = b"# users\r\nann = s3cr\\\r\n  \xe9t\r\nbob:ENC(1024:AB:CD)\r\nstrayword\r\n";
    let folder = instance(users, "\u{feff}shop = bob, ann, Cy\namq=bob\nadmin=ann");
    let core = setting("#", &[("amq", ALL), ("amq", "manage")]) + &setting("orders.#", &[("shop, admin", ALL)]);
    let (toml, warnings) = imported(&folder, &core);
    assert_mentions(
        &toml,
        &[r#"roles = ["artemis-admin", "shop"]"#, "[users.\"bob\"]\nroles = [\"admin\", \"amq\", \"shop\"]"],
    );
    assert_mentions(&warnings, &["line 4: the password of user \"bob\"", "spillway user hash", "line 5: this line"]);
    assert_mentions(&warnings, &[r#"line 1: the role "shop" lists "Cy""#]);
    assert!(["s3cr", "1024:AB", "strayword", "any login"].iter().all(|text| !toml.contains(text)), "{toml}");

    let broker = Broker::start(&toml);
    send(&broker, "ann", "s3crét", "orders.eu").success();
    for queue in ["other", "DLQ.orders.eu"] {
        assert_mentions(&send(&broker, "ann", "s3crét", queue).failure(), &["lacks the permission send"]);
    }
}

#[test]
fn a_permission_that_covers_more_here_is_withheld_or_announced() {
    let grants = [("durable", "consume createDurableQueue"), ("rpc", "send consume createAddress createTempQueue")];
    let (toml, warnings) = imported(&instance("", ""), &setting("#", &grants));
    assert_mentions(&toml, &["\"#\"]\nsend = [\"rpc\"]\nconsume = [\"durable\", \"rpc\"]\n\n"]);
    assert_mentions(&toml, &["\"$temp.#\"]\nsend = [\"rpc\"]\ncreate = [\"rpc\"]\n"]);
    assert_mentions(
        &warnings,
        &[r#"create for "durable", "rpc""#, r##""durable" of security-setting "#" may subscribe"##],
    );
}

#[test]
fn a_match_that_cannot_be_carried_over_still_denies() {
    let core = [
        "<wildcard-addresses><any-words>></any-words></wildcard-addresses>".into(),
        setting(">", &[("a,b", "send")]),
        setting("news::secret", &[("a,c", "send")]),
        setting("pay.eu*", &[("b", "send")]),
    ];
    let (toml, warnings) = imported(&instance("", ""), &core.concat());
    assert_mentions(
        &toml,
        &["\"#\"]\nsend = [\"a\", \"b\"]\n", "\"news\"]\nsend = [\"a\"]\n", "\"pay.#\"]\nsend = [\"b\"]\n"],
    );
    assert_mentions(&warnings, &["\"news::secret\" is not carried over", "\"pay.eu*\" is not carried over"]);
}

#[test]
fn a_broker_without_security_gets_no_users() {
    let core = format!("<security-enabled>false</security-enabled>{}", setting("#", &[("amq", ALL)]));
    let (toml, _) = imported(&instance("ann=secret", "amq=ann"), &core);
    assert!(!toml.contains("[users") && !toml.contains("[security-settings"), "{toml}");
}
