//! STOMP frames that are mostly valid, and that name the messages the broker has sent.

use spillway_protocol::fuzzing::Stomp;
use spillway_wire::stomp::{Decoder, FrameWriter, Item, Version};

use crate::choices::Choices;
use crate::machine::Machine;
use crate::session::{self, Client, SELECTORS};

type Header = (&'static str, &'static [&'static str]);

const NUMBERS: &[&str] = &["1", "0", "2", "3", "9", "-1", "1000", "9223372036854775807", "18446744073709551615"];
const FLAGS: &[&str] = &["true", "false"];
const NAMES: &[&str] = &["1", "2"];
const ROUTINGS: &[&str] = &["ANYCAST", "MULTICAST"];
const DESTINATIONS: &[&str] =
    &["a", "/queue/a", "/topic/a", "b", "/topic/b", "a::b", "/topic/#", "*", "/temp-queue/1", "DLQ.a"];

const ON_CONNECT: &[Header] =
    &[("client-id", NAMES), ("transactional-id", NAMES), ("heart-beat", &["1000,1000", "0,1", "1,0"])];
const ON_SEND: &[Header] = &[
    ("transaction", NAMES),
    ("receipt", NAMES),
    ("k", NUMBERS),
    ("persistent", FLAGS),
    ("priority", NUMBERS),
    ("expires", NUMBERS),
    ("AMQ_SCHEDULED_DELAY", NUMBERS),
    ("AMQ_SCHEDULED_TIME", NUMBERS),
    ("JMSXGroupID", NAMES),
    ("JMSXGroupSeq", NUMBERS),
    ("_AMQ_DUPL_ID", NAMES),
    ("producer-id", NAMES),
    ("producer-epoch", NUMBERS),
    ("producer-sequence", NUMBERS),
    ("reply-to", DESTINATIONS),
    ("correlation-id", NAMES),
    ("content-type", &["text/plain"]),
    ("destination-type", ROUTINGS),
];
const ON_SUBSCRIBE: &[Header] = &[
    ("receipt", NAMES),
    ("selector", SELECTORS),
    ("durable-subscription-name", NAMES),
    ("shared-subscription-name", NAMES),
    ("browser", FLAGS),
    ("no-local", FLAGS),
    ("from-offset", NUMBERS),
    ("consumer-priority", NUMBERS),
    ("prefetch-count", NUMBERS),
    ("consumer-window-size", NUMBERS),
    ("subscription-type", ROUTINGS),
];
const ON_SETTLE: &[Header] = &[("transaction", NAMES), ("receipt", NAMES), ("subscription", NAMES), ("requeue", FLAGS)];

pub fn run(input: &[u8]) {
    session::run::<StompClient>(input);
}

pub struct StompClient {
    decoder: Decoder,
    /// The ids of the messages that it has been sent.
    messages: Vec<String>,
}

impl Default for StompClient {
    fn default() -> StompClient {
        StompClient { decoder: Decoder::new(1 << 20), messages: Vec::new() }
    }
}

impl StompClient {
    pub fn has_message(&self) -> bool {
        !self.messages.is_empty()
    }
}

fn add_some(frame: &mut FrameWriter, choices: &mut Choices, headers: &[Header]) {
    for _ in 0..choices.below(6) {
        let (name, values) = choices.pick(headers);
        frame.header(choices.text(&[name]), choices.text(values));
    }
}

impl Client for StompClient {
    type Server = Stomp;

    fn accept(machine: &Machine) -> Stomp {
        Stomp::new(&machine.broker, "fuzz".into(), machine.visit())
    }

    fn greet(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        self.decoder.version = choices.pick(&[Version::V1_2, Version::V1_1, Version::V1_0]);
        let mut frame = FrameWriter::new(out, self.decoder.version, "CONNECT");
        frame.header("accept-version", self.decoder.version.as_str());
        add_some(&mut frame, choices, ON_CONNECT);
        frame.body(b"");
    }

    fn speak(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        let command = choices.pick(&[
            "SEND",
            "SUBSCRIBE",
            "SEND",
            "ACK",
            "SEND",
            "NACK",
            "BEGIN",
            "COMMIT",
            "ABORT",
            "UNSUBSCRIBE",
            "DISCONNECT",
        ]);
        let (mut frame, mut body) = (FrameWriter::new(out, self.decoder.version, command), Vec::new());
        match command {
            "SEND" => {
                body = vec![b'x'; choices.body_len()];
                frame.header("destination", choices.text(DESTINATIONS));
                if choices.one_in(2) {
                    frame.number("content-length", body.len() as u64);
                }
                add_some(&mut frame, choices, ON_SEND);
            }
            "SUBSCRIBE" | "UNSUBSCRIBE" => {
                frame.header("id", choices.text(NAMES)).header("destination", choices.text(DESTINATIONS));
                frame.header("ack", choices.pick(&["client-individual", "client", "auto"]));
                add_some(&mut frame, choices, ON_SUBSCRIBE);
            }
            "ACK" | "NACK" => {
                let known = self.messages.iter().rev().nth(choices.below(4)).or(self.messages.first());
                frame.header("id", known.map_or_else(|| choices.text(&["2-0"]), String::as_str));
                add_some(&mut frame, choices, ON_SETTLE);
            }
            _ => _ = frame.header("transaction", choices.text(NAMES)).header("receipt", "1"),
        }
        frame.body(&body);
    }

    fn hear(&mut self, output: &[u8]) -> usize {
        let Some((item, len)) = self.decoder.decode(output).expect("the broker's frames are well formed") else {
            return 0;
        };
        if let Item::Frame(head, _) = item {
            assert!(["CONNECTED", "MESSAGE", "RECEIPT", "ERROR"].contains(&head.command()));
            self.messages.extend(head.get("message-id").map(str::to_owned));
        }
        len
    }
}
