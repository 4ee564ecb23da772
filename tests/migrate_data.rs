//! `spillway data import` of the XML that `artemis data exp` writes.

use base64::prelude::{BASE64_URL_SAFE, Engine};
use spillway_message::value::Value;

use crate::support::amqp::{section, source};
use crate::support::{Broker, Folder, Frame, assert_mentions, epoch_millis, random_bytes, run, spillway, texts};

fn binding(name: &str, address: &str, filter: &str) -> String {
    let routing = if name == address { "ANYCAST" } else { "MULTICAST" };
    format!(r#"<queue-binding address="{address}" filter-string="{filter}" name="{name}" routing-type="{routing}"/>"#)
}

fn message(kind: &str, queues: &[&str], properties: &[(&str, &str, &str)], body: &[u8]) -> String {
    let property = |&(name, kind, value)| format!(r#"<property name="{name}" value="{value}" type="{kind}"/>"#);
    let properties: String = properties.iter().map(property).collect();
    let queues: String = queues.iter().map(|name| format!(r#"<queue name="{name}"/>"#)).collect();
    let body: String =
        body.chunks(1000).map(|chunk| format!("<![CDATA[{}]]> ", BASE64_URL_SAFE.encode(chunk))).collect();
    format!(
        "<message id=\"9\" priority=\"4\" expiration=\"0\" timestamp=\"1000\" type=\"{kind}\" user-id=\"u-1\">\
         <properties>{properties}</properties><queues>{queues}</queues><body>{body}</body></message>"
    )
}

fn text(text: &str) -> Vec<u8> {
    let units: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [&[1][..], &(units.len() as u32).to_be_bytes(), &units].concat()
}

/// The first message is on line 2.
fn export(bindings: &[String], messages: &[String]) -> String {
    let (bindings, messages) = (bindings.concat(), messages.join("\n"));
    format!("<activemq-journal><bindings>{bindings}</bindings><messages>\n{messages}\n</messages></activemq-journal>")
}

fn serve(bindings: &[String], messages: &[String]) -> Broker {
    let folder = Folder::new("");
    folder.data_with_input("import", &export(bindings, messages)).success();
    folder.data("verify").success();
    folder.start()
}

#[test]
fn headers_schedules_and_large_bodies_survive() {
    let (long, bytes) = ("é😀".repeat(100_000), random_bytes(600_000));
    let [soon, late] = [300, 3_600_000].map(|delay| (epoch_millis() + delay).to_string());
    let properties = [
        ("JMSCorrelationID", "simple-string", "c"),
        ("JMSReplyTo", "simple-string", "topic://answers"),
        ("JMSType", "simple-string", "k"),
        ("_AMQ_GROUP_ID", "simple-string", "g"),
        ("note", "simple-string", "a&lt;\tb"),
        ("n", "integer", "-5"),
    ];
    let broker = serve(
        &[binding("q", "q", ""), binding("later", "later", "")],
        &[
            message("text", &["later"], &[("_AMQ_SCHED_DELIVERY", "long", &late)], &text("late")),
            message("text", &["later"], &[("_AMQ_SCHED_DELIVERY", "long", &soon)], &text("soon")),
            message("text", &["q"], &properties, &text("first")),
            message("text", &["q"], &[], &text(&long)),
            message("bytes", &["q"], &[], &bytes),
        ],
    );
    let drained = broker.drain("q");
    drained[0].assert_has(&[("correlation-id", "c"), ("reply-to", "/topic/answers"), ("type", "k"), ("n", "-5")]);
    drained[0].assert_has(&[("JMSXGroupID", "g"), ("note", "a<\tb"), ("amqp-message-id", "ID:u-1")]);
    assert!(texts(&drained[..2]) == ["first", &long] && drained[2].body == bytes);
    assert_eq!(broker.subscriber("/queue/later", &[]).message().text(), "soon");
    assert_eq!(broker.queue("later").number("scheduled_count"), 1);
}

#[test]
fn maps_streams_and_objects_become_the_sections_of_qpid_jms() {
    let cases: [(&str, &[u8], &[u8]); 4] = [
        (
            "map",
            b"\x01\0\0\0\x01\0\0\0\x02k\0\x05\0\x07",
            b"\0\x53\x77\xd1\0\0\0\x0d\0\0\0\x02\xb1\0\0\0\x01k\x61\0\x07",
        ),
        ("stream", b"\x02\xff\x0a\x01\0\0\0\x01\0a", b"\0\x53\x76\xd0\0\0\0\x0c\0\0\0\x02\x56\x01\xb1\0\0\0\x01a"),
        ("object", b"\0\0\0\x02\xac\xed", b"\0\x53\x75\xb0\0\0\0\x02\xac\xed"),
        ("text", b"\0", &section(0x77, Value::Null)),
    ];
    let broker = serve(&[binding("q", "q", "")], &cases.map(|(kind, core, _)| message(kind, &["q"], &[], core)));
    let mut peer = broker.peer();
    peer.receiver(0, source("q"), 10);
    cases.iter().for_each(|(kind, _, amqp)| assert!(peer.receive().1.ends_with(amqp), "{kind}"));
}

#[test]
fn subscribers_resume_whatever_artemis_called_their_queues() {
    // The queue, its address and filter; then the subscriber's name, selector and no-local.
    let cases = [
        (r"my\.app.a\.b", "t", "", "a.b", "", false),
        ("my.app.c", "t", "AMQPriority > 1", "c", "JMSPriority > 1", false),
        ("my.app.d", "t", "n = 1 OR n = 2 AND __AMQ_CID&lt;>'my.app'", "d", "n = 1 OR n = 2", true),
        ("my.app.e", "/topic/t", "(n = 1) AND (__AMQ_CID &lt;> 'f00' OR __AMQ_CID IS NULL)", "e", "n = 1", true),
    ];
    let broker = serve(
        &cases.map(|(queue, address, filter, ..)| binding(queue, address, filter)),
        &[message("text", &cases.map(|(queue, ..)| queue), &[], &text("kept"))],
    );
    let mut client = broker.connect_with("1.2", &[("client-id", "my.app")]);
    for (.., name, selector, no_local) in cases {
        let subscribe = Frame::new("SUBSCRIBE").with("id", name).with("destination", "/topic/t");
        client.write(
            &subscribe.with("durable-subscription-name", name).with("selector", selector).with("no-local", no_local),
        );
        assert_eq!(client.message().text(), "kept", "{name}");
    }
}

#[test]
fn a_topics_message_is_stored_once_and_declared_queues_keep_their_names() {
    let folder = Folder::new("[queues.audit]\naddress = 't'\nrouting-type = 'MULTICAST'");
    let queues = ["audit", "billing", "amqp:global"];
    let xml = export(&queues.map(|queue| binding(queue, "t", "")), &[message("text", &queues, &[], &text("x"))]);
    let mut import = spillway();
    import
        .args(["data", "import", "--data-dir"])
        .arg(folder.path("data"))
        .arg("--config")
        .arg(folder.path("spillway.toml"));
    assert_mentions(&run(&mut import, &format!("\u{feff}{}", xml.replace('\n', "\r\n"))).stderr, &["billing:global"]);
    assert_mentions(&folder.data("verify").success(), &["with 1 messages"]);
    assert_eq!(folder.start().names("/queues"), ["amqp:global", "audit", "billing:global"]);
}

#[test]
fn bad_input_names_line_and_cause_and_leaves_nothing() {
    let good = message("text", &["q"], &[], &text("good"));
    let with = |bad: String| export(&[binding("q", "q", "")], &[good.clone(), bad]);
    for (xml, cause) in [
        (with(message("text", &["other"], &[], &text("x"))), "\"other\""),
        (with(message("text", &["q"], &[("n", "byte", "300")], &text("x"))), "\"300\""),
        (with(message("text", &["q"], &[], &text("cut short")[..9])), "cut short"),
        (with(message("bytes", &["q"], &[("_AMQ_LARGE_SIZE", "long", "9")], b"less")), "should have 9"),
        (with(message("map", &["q"], &[], b"\x01\0\0\0\x01\0\0\0\0\x63")), "unknown type 99"),
        (with(message("video", &["q"], &[], b"")), "\"video\""),
        (with(good.replace("CDATA[", "CDATA[*")), "base64"),
        (with("WARN a line of the log".into()), "--output"),
        (with(good.clone()).replace("\n</messages></activemq-journal>", ""), "not whole"),
    ] {
        let folder = Folder::new("");
        assert_mentions(&folder.data_with_input("import", &xml).failure(), &["line 3", cause]);
        assert!(!folder.path("data").exists());
    }
}
