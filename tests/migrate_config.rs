//! `spillway config import`.

use std::fs;

use crate::support::{Broker, Folder, Frame, Outcome, assert_mentions, run, spillway, texts};

fn broker_xml(core: &str) -> String {
    let namespaces = r#"xmlns="urn:activemq" xmlns:xi="http://www.w3.org/2001/XInclude""#;
    format!("<configuration {namespaces}><core xmlns=\"urn:activemq:core\">\n{core}\n</core></configuration>")
}

fn import(folder: &Folder, xml: impl AsRef<[u8]>) -> Outcome {
    fs::write(folder.path("broker.xml"), xml).unwrap();
    run(spillway().args(["config", "import"]).arg(folder.path("broker.xml")).env("RING", "7"), "")
}

/// The TOML and the warnings, once the first is known to be valid and to hold the second.
pub fn imported(folder: &Folder, core: &str) -> (String, String) {
    let outcome = import(folder, broker_xml(core));
    let (warnings, toml) = (outcome.stderr.clone(), outcome.success());
    warnings.lines().for_each(|line| assert_mentions(&toml, &[&line.replacen("warning:", "# -", 1)]));
    folder.write_config(&toml);
    run(spillway().args(["config", "check"]).arg(folder.path("spillway.toml")), "").success();
    (toml, warnings)
}

#[test]
fn an_imported_configuration_routes_as_artemis_did() {
    let folder = Folder::new("");
    let queue = r#"<queue name="eu" ring-size="${RING:1}"><filter string="zone = 'eu'"/></queue>"#;
    let addresses =
        format!(r#"<addresses><address name="orders"><multicast>{queue}</multicast></address></addresses>"#);
    fs::write(folder.path("addresses.xml"), addresses).unwrap();
    let (toml, _) = imported(
        &folder,
        r#"<global-max-size>${NOT_SET:64Mb}</global-max-size><journal-file-size>10M</journal-file-size>
        <xi:include href="addresses.xml"/>
        <addresses><address name="audit"><anycast><queue name="audit"/></anycast></address></addresses>
        <diverts><divert name="d"><address>orders</address><forwarding-address>audit</forwarding-address></divert></diverts>"#,
    );
    assert_mentions(&toml, &["global-max-size = \"64Mb\"", "file-size = \"10M\"", "ring-size = 7"]);

    let broker = Broker::start(&toml);
    broker.send_all(["eu", "us"].map(|zone| Frame::send("orders", zone).with("zone", zone)));
    assert_eq!(texts(&broker.drain("audit")), ["eu", "us"]);
    assert_eq!(broker.queue("eu").number("message_count"), 1);
    let subscribers = [(); 2].map(|()| broker.subscriber("news", &[]));
    broker.connect().send("news", "for both");
    subscribers.into_iter().for_each(|mut subscriber| assert_eq!(subscriber.message().text(), "for both"));
}

#[test]
fn address_settings_keep_their_meaning() {
    let (toml, warnings) = imported(
        &Folder::new(""),
        r#"<address-settings>
        <address-setting match="a.#"><page-limit-messages>5</page-limit-messages></address-setting>
        <address-setting match="b.#"><page-full-policy>DROP</page-full-policy></address-setting>
        <address-setting match="b.c"><page-limit-messages>6</page-limit-messages>
          <slow-consumer-check-period>3</slow-consumer-check-period><expiry-address/>
          <auto-create-dead-letter-resources>true</auto-create-dead-letter-resources>
          <dead-letter-address>DLA</dead-letter-address></address-setting>
        </address-settings>"#,
    );
    assert_mentions(&toml, &["page-limit-messages = 6", "check-period = \"3s\"", "expiry-address = \"\""]);
    assert_mentions(&warnings, &["line 3: page-limit-messages", "Artemis ignores it"]);
    assert!(!toml.contains("page-limit-messages = 5") && !toml.contains("DLA"), "{toml}");
}

#[test]
fn acceptors_and_bridges_never_open_more_than_they_did() {
    let (toml, warnings) = imported(
        &Folder::new(""),
        r#"<acceptors><acceptor name="all">tcp://0.0.0.0:61616</acceptor>
        <acceptor name="secure">tcp://0.0.0.0:5671?protocols=AMQP;sslEnabled=true;keyStorePassword=secret</acceptor>
        <acceptor name="stomp">tcp://localhost:61613?protocols=STOMP</acceptor></acceptors>
        <connectors><connector name="far">tcp://127.0.0.1:61617</connector></connectors>
        <bridges><bridge name="b"><queue-name>out</queue-name><user>u</user><password>p@ss</password>
          <static-connectors><connector-ref>far</connector-ref></static-connectors></bridge></bridges>"#,
    );
    assert_mentions(&toml, &["amqp = \"0.0.0.0:61616\"", "stomp = \"127.0.0.1:61613\"", "u:p%40ss@127.0.0.1:61617"]);
    assert_mentions(&warnings, &["\"secure\" is not carried over: it uses TLS", "CORE", "accepts any login"]);
    assert_mentions(&toml, &["\n# [tls]\n# cert-file", "openssl pkcs12", "0.0.0.0:5671 under [listen]"]);
    assert!(!toml.contains("secret") && !toml.contains("\nallow-anonymous"), "{toml}");
}

#[test]
fn what_the_broker_would_refuse_is_listed_instead() {
    let (toml, warnings) = imported(
        &Folder::new(""),
        r#"<global-max-size>10</global-max-size><ha-policy/><min-disk-free>${NOT_SET}</min-disk-free>
        <addresses><address name="a"><anycast><queue name="a" group-rebalance="true"/><queue name="a"/>
          <queue name="x::y"/><queue name="quote&quot;&#10;d"><filter string="XPATH '/a'"/></queue></anycast></address></addresses>
        <diverts><divert name="d"><address>a</address><forwarding-address>b</forwarding-address>
          <filter string="1 +"/><exclusive>true</exclusive></divert></diverts>"#,
    );
    let lost =
        ["global-max-size", "ha-policy", "NOT_SET", "group-rebalance", "taken", "x::y", "filter", "divert \"d\""];
    assert_mentions(&warnings, &lost);
    assert!(!toml.contains("[diverts"), "{toml}");
}

#[test]
fn any_encoding_gives_the_same_result() {
    let (folder, xml) = (Folder::new(""), broker_xml(r#"<queues><queue name="café"/></queues>"#));
    let expected = import(&folder, &xml).success();
    let utf16 = format!("\u{feff}{xml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = |xml: &str| xml.chars().map(|c| c as u8).collect::<Vec<_>>();
    let declared = latin1(&format!("<?xml version='1.0' encoding='ISO-8859-1'?>{xml}"));
    for bytes in [format!("\u{feff}{}", xml.replace('\n', "\r\n")).into_bytes(), utf16, declared] {
        assert_eq!(import(&folder, bytes).success(), expected);
    }
    assert_mentions(&import(&folder, latin1(&xml)).failure(), &["line 2", "not UTF-8"]);
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    for (core, cause) in [
        ("<name>x</nome>", "nome"),
        (r#"<xi:include href="missing.xml"/>"#, "missing.xml"),
        (r#"<xi:include href="broker.xml"/>"#, "include itself"),
    ] {
        assert_mentions(&import(&Folder::new(""), broker_xml(core)).failure(), &["broker.xml, line", cause]);
    }
}
