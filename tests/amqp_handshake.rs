//! Protocol headers, SASL and `open`, and clients that speak something else.

use crate::support::amqp::*;
use crate::support::{Broker, assert_mentions};

const ANONYMOUS: SaslInit = SaslInit { mechanism: Symbol("ANONYMOUS"), initial_response: None, hostname: None };

fn log_in(broker: &Broker, init: SaslInit) -> (Peer, u8) {
    let mut peer = Peer::connect(&broker.amqp);
    assert_eq!(&peer.write_raw(SASL_HEADER).write(&init).read_header(), SASL_HEADER);
    assert!(next!(peer, SaslMechanisms).mechanisms.contains("PLAIN"));
    let code = next!(peer, SaslOutcome).code;
    (peer, code)
}

#[test]
fn a_wrong_header_is_answered_with_a_right_one_and_nothing_else() {
    let broker = Broker::start("");
    for header in [&b"AMQP\0\0\x09\x01"[..], b"AMQP\x02\x01\0\0", b"AMQP\0\x01\0\x01", b"AMQP\x03\x02\0\0", b"?"] {
        assert_eq!(Peer::connect(&broker.amqp).write_raw(header).read_to_end(), SASL_HEADER);
        assert_eq!(log_in(&broker, ANONYMOUS).0.write_raw(header).read_to_end(), AMQP_HEADER);
    }
    assert_eq!(log_in(&broker, ANONYMOUS).0.write_raw(SASL_HEADER).read_to_end(), AMQP_HEADER);
}

#[test]
fn nothing_follows_the_sasl_outcome_until_the_clients_header() {
    let broker = Broker::start("");
    assert_eq!(log_in(&broker, ANONYMOUS).0.hang_up(), b"");

    let plain = SaslInit { mechanism: Symbol("PLAIN"), initial_response: Some(b"\0user\0secret"), hostname: None };
    let (mut peer, code) = log_in(&broker, plain);
    assert_eq!(code, 0);
    assert_eq!(&peer.write_raw(AMQP_HEADER).write(&Open::default()).read_header(), AMQP_HEADER);
    next!(peer, Open);
}

#[test]
fn a_mechanism_that_is_not_offered_fails_the_login() {
    let broker = Broker::start("");
    let (mut peer, code) = log_in(&broker, SaslInit { mechanism: Symbol("GSSAPI"), ..ANONYMOUS });
    assert_eq!((code, peer.read_to_end()), (1, vec![]));
}

#[test]
fn a_bad_first_frame_gets_an_open_that_says_so_and_then_a_close() {
    let broker = Broker::start("");
    let refusal = |write: fn(&mut Peer) -> &mut Peer| {
        let mut peer = Peer::connect(&broker.amqp);
        write(peer.write_raw(AMQP_HEADER)).read_header();
        assert!(next!(peer, Open).properties.iter().any(|(key, _)| key == "amqp:connection-establishment-failed"));
        condition(next!(peer, Close).error)
    };
    assert_eq!(refusal(|peer| peer.write_begin(1)), "amqp:illegal-state");
    assert_eq!(
        refusal(|peer| peer.write(&Open { max_frame_size: Some(511), ..Open::default() })),
        "amqp:invalid-field"
    );
    assert_eq!(refusal(|peer| peer.write_raw(b"\0\x01\0\0\x02\0\0\0")), "amqp:connection:framing-error");
}

#[test]
fn the_log_names_another_protocol_and_the_remedy() {
    let broker = Broker::start("");
    let (amqp, stomp) = (&broker.amqp, &broker.stomp);
    let cases: [(&[u8], &[&String], &str, &str); 7] = [
        (b"\0\0\x01\x52\x01ActiveMQ\0\0\0\x0c\x01", &[amqp, stomp], "OpenWire", "Qpid JMS"),
        (b"ARTEMIS\0\0\0\x15", &[amqp, stomp], "Artemis Core", "Qpid JMS"),
        (b"\x10\x0c\0\x04MQTT\x04\x02\0\x3c\0\0", &[amqp, stomp], "MQTT", "AMQP 1.0 or STOMP"),
        (b"AMQP\0\0\x09\x01", &[amqp, stomp], "AMQP 0-9-1", "AMQP 1.0 or STOMP"),
        (b"\x16\x03\x01\x02\0\x01\0\x01\xfc\x03\x03", &[amqp, stomp], "TLS", "without TLS"),
        (b"CONNECT\naccept-version:1.2\n\n\0", &[amqp], "STOMP,", "listen.stomp"),
        (SASL_HEADER, &[stomp], "AMQP,", "listen.amqp"),
    ];
    for (start, ports, name, remedy) in cases {
        for &port in ports {
            Peer::connect(port).write_raw(start).hang_up();
            let (log, served) = (broker.log(), if port == amqp { "serves AMQP" } else { "serves STOMP" });
            let line = log.lines().rfind(|line| line.contains(" speaks ")).unwrap_or_default();
            assert_mentions(line, &[&format!("speaks {name}"), served, remedy]);
        }
    }
}
