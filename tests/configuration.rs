//! The configuration file, variables and flags.

use crate::support::{Broker, Folder, assert_mentions, run, spillway};

#[test]
fn a_bad_file_is_refused_with_the_key_the_line_and_the_remedy() {
    for (config, parts) in [
        ("\nglobal-max-sise = '1GiB'", &["line 2", "global-max-sise", "global-max-size"][..]),
        ("global-max-size = 'plenty'", &["line 1", "global-max-size", "plenty"]),
        ("[journal]\ntype = 'aio'", &["line 2", "type", "auto", "io-uring", "sync"]),
        ("[journal]\ncompact-percentage = 101", &["line 2", "compact-percentage", "100"]),
        ("[listen]\nstomp = 61613", &["line 2", "stomp"]),
        ("[address-settings.q]\n\naddress-full-policy = 'SPILL'", &["line 3", "PAGE", "BLOCK", "DROP", "FAIL"]),
        ("[address-settings.q]\nmax_size_bytes = 1", &["line 2", "max_size_bytes", "max-size-bytes"]),
        ("\n[journal", &["line 2"]),
    ] {
        let folder = Folder::new(config);
        assert_mentions(&run(&mut folder.serve(), "").failure(), parts);
        assert_mentions(
            &run(spillway().args(["config", "check"]).arg(folder.path("spillway.toml")), "").failure(),
            parts,
        );
        assert!(!folder.path("data").exists(), "{config}");
    }
}

#[test]
fn a_bad_bridge_is_refused_without_showing_its_password() {
    for (keys, part) in [
        ("url = 'amqp://ann:1234@127.0.0.1'", "needs both"),
        ("queue = 'q'\nurl = 'stomp://ann:1234@127.0.0.1'", "amqp://HOST:PORT"),
        ("queue = 'q'\nurl = ['amqp://ann:1234@127.0.0.1']", "line 3"),
        ("queue = 'q'\nurl = 'amqp://ann:1234@127.0.0.1:port'", "line 3"),
        ("queue = 'q'\nurl = 'amqp://ann:1234/5@127.0.0.1'", "line 3"),
        ("queue = 'q'\nurl = 'amqp://ann:1234#5@127.0.0.1'", "line 3"),
        ("queue = 'q'\nuri = 'amqp://ann:1234@127.0.0.1'", "url"),
        ("queue = 'q'\nurl = 'amqp://ann:1234@127.0.0.1", "line 3"),
        ("queue = 'q'\nurl = amqp://ann:1234@127.0.0.1", "line 3"),
        ("url = 'amqp://127.0.0.1'\nurl = 'amqp://ann:1234@127.0.0.1'", "line 3"),
    ] {
        let folder = Folder::new(&format!("[bridges.b]\n{keys}"));
        let error = run(spillway().args(["config", "check"]).arg(folder.path("spillway.toml")), "").failure();
        assert!(error.contains(part) && !error.contains("1234"), "{error}");
    }
}

#[test]
fn a_missing_file_is_named() {
    let folder = Folder::new("");
    std::fs::remove_file(folder.path("spillway.toml")).unwrap();
    assert_mentions(&run(&mut folder.serve(), "").failure(), &["spillway.toml"]);
}

#[test]
fn the_sample_file_starts_a_broker() {
    let broker = Broker::start(include_str!("../etc/spillway.toml"));
    assert_eq!(broker.get("/addresses/q/settings").field("address-full-policy/value"), "PAGE");
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let folder = Folder::new("data-dir = 'file'\nglobal-max-size = '2MiB'\nmax-message-size = '2MiB'");
    let mut command = folder.serve();
    command.env("SPILLWAY_DATA_DIR", folder.path("variable")).env("SPILLWAY_GLOBAL_MAX_SIZE", "3MiB");
    let broker = Broker::start_command(command, folder);

    assert_eq!(["data", "variable", "file"].map(|name| broker.folder.path(name).exists()), [true, false, false]);
    let report = broker.get("/broker");
    assert_eq!([report.number("global_max_size"), report.number("max_message_size")], [3 << 20, 2 << 20]);
}

#[test]
fn the_file_alone_sets_the_listeners_and_a_data_folder_beside_it() {
    let folder = Folder::new(
        "data-dir = 'kept'\nlisten = { stomp = '127.0.0.1:0', amqp = '127.0.0.1:0', admin = '127.0.0.1:0' }",
    );
    let broker = Broker::start_command(folder.serve_bare(), folder);
    broker.connect().send("q", "");
    assert!(broker.folder.path("kept/journal").is_dir());
}

#[test]
fn a_listener_beyond_loopback_needs_allow_anonymous() {
    for (stomp, admin) in [("0.0.0.0:0", "127.0.0.1:0"), ("127.0.0.1:0", "0.0.0.0:0")] {
        let listen = format!("listen = {{ stomp = '{stomp}', amqp = '127.0.0.1:0', admin = '{admin}' }}");
        let folder = Folder::new(&listen);
        assert_mentions(&run(&mut folder.serve_bare(), "").failure(), &["0.0.0.0", "allow-anonymous"]);

        // Only checked, since a test should not open an unguarded port to the network.
        folder.write_config(&format!("allow-anonymous = true\n{listen}"));
        let check = run(spillway().args(["config", "check"]).arg(folder.path("spillway.toml")), "");
        assert_eq!(check.stderr, "");
        check.success();
    }
}
