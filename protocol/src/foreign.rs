//! Recognises a client that speaks another protocol than its port does, so that the log can say what to do.

/// The protocol that begins with these bytes, and what its client needs instead.
pub fn recognise(start: &[u8]) -> Option<(&'static str, &'static str)> {
    const SWAP_FACTORY: &str = "use Apache Qpid JMS with an amqp:// URL";
    const NOT_OFFERED: &str = "use an AMQP 1.0 or STOMP client";
    let holds = |text: &[u8]| memchr::memmem::find(start, text).is_some();
    Some(match start {
        [b'A', b'M', b'Q', b'P', 0 | 3, 1, 0, 0, ..] => ("AMQP", "connect to the port of listen.amqp"),
        [b'A', b'M', b'Q', b'P', 2, ..] | [0x16, 3, ..] => {
            ("TLS", "give the broker a certificate under [tls], or connect without TLS")
        }
        [b'A', b'M', b'Q', b'P', _, _, _, _, ..] => ("AMQP 0-9-1 or another early version", NOT_OFFERED),
        _ if start.starts_with(b"CONNECT") || start.starts_with(b"STOMP") => {
            ("STOMP", "connect to the port of listen.stomp")
        }
        _ if start.starts_with(b"ARTEMIS") || start.starts_with(b"HORNETQ") => ("Artemis Core", SWAP_FACTORY),
        _ if holds(b"\x01ActiveMQ") => ("OpenWire", SWAP_FACTORY),
        [0x10, ..] if holds(b"MQTT") || holds(b"MQIsdp") => ("MQTT", NOT_OFFERED),
        _ => return None,
    })
}
