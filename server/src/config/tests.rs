use super::*;

fn parse(text: &str) -> Result<Config> {
    file::parse(Path::new("etc/my.toml"), text)
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let mut config = parse("[listen]\nstomp = '127.0.0.1:1'\namqp = '127.0.0.1:1'\nadmin = '127.0.0.1:1'").unwrap();
    let variables = ["SPILLWAY_STOMP", "SPILLWAY_LISTEN_ADMIN"];
    config.apply_variables(|name| variables.contains(&name).then(|| "127.0.0.1:2".into())).unwrap();
    config.apply_flags(&ServeArgs { admin: Some("127.0.0.1:3".into()), ..ServeArgs::default() }).unwrap();
    assert_eq!([config.amqp.port(), config.stomp.port(), config.admin.port()], [1, 2, 3]);
}

#[test]
fn a_file_saved_on_windows_is_read_and_its_data_folder_is_beside_it() {
    let config = parse("\u{feff}data-dir = 'store'\r\nglobal-max-size = '64 mb'\r\n").unwrap();
    assert_eq!((config.data_dir.as_path(), config.broker.global_max_size), (Path::new("etc/store"), 64 << 20));
}

#[test]
fn an_error_names_the_line_the_key_and_the_remedy() {
    for (text, expected) in [
        ("\ndata_dir = 'x'", r#"line 2: unknown key "data_dir"; the nearest valid name is "data-dir""#),
        ("[jurnal]\ntype = 'sync'", r#"line 1: unknown key "jurnal"; the nearest valid name is "journal""#),
        ("[journal]\nfile-size = 10", "line 2: journal.file-size: expected a size from 64 KiB to 1 GiB, found 10"),
        ("[journal]\nallow-anonymous = true", "line 2: allow-anonymous belongs at the top of the file"),
        ("max-size-bytes = 1", "line 1: max-size-bytes belongs under a match"),
        ("[address-settings.a]\n\ndisk-full-policy = 'x'", "line 3: disk-full-policy: expected one of BLOCK, FAIL"),
        ("[address-settings.a.b]\nmax-size-bytes = 1", r#"line 1: unexpected "b": settings go under one quoted match"#),
        ("allowed-origins = ['example.com']", "line 1: allowed-origins: expected an origin"),
        ("[queues.a]\n\nfilter = 'n >'", "line 3: filter: "),
        ("[queues.a]\nring-size = 0", "line 2: ring-size: expected a whole number of at least 1, or -1"),
        ("[queues.a]\nring = 1", r#"line 2: unknown key "ring"; the nearest valid name is "ring-size""#),
        ("[queues.a.b]", r#"line 1: unexpected "b": keys go under one quoted name"#),
        ("[queues.'a::b']", "line 1: expected a name"),
        ("[diverts.d]\naddress = 'a'", "line 1: the divert d needs both address and forwarding-address"),
        ("[diverts.d]\naddress = 'a'\nforwarding-address = 'a'", "line 1: the divert d forwards to its own address"),
        ("[diverts.d]\nforwarding-address = 'a.#'", "line 2: forwarding-address: expected an address name without"),
        ("\n\nmin-disk-free = 1 GiB", "line 3: "),
    ] {
        let error = parse(text).err().expect(text).to_string();
        assert!(error.starts_with(&format!("etc/my.toml, {expected}")), "{error}");
    }
}

#[test]
fn listening_beyond_loopback_has_to_be_asked_for() {
    let exposed = "listen.admin = '0.0.0.0:8161'";
    assert!(parse(exposed).unwrap().check_exposure().unwrap_err().to_string().contains("allow-anonymous = true"));
    assert!(parse(&format!("allow-anonymous = true\n{exposed}")).unwrap().check_exposure().is_ok());
}
