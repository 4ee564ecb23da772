//! The client's side of STOMP 1.1 and 1.2, with the headers that the common brokers need.

use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use spillway_wire::stomp::{Decoder, FrameWriter, Head, Item, Version};

use super::{
    AckMode, Envelope, Event, Header, IdleLimits, Incoming, KEEP_ALIVE, Outgoing, Protocol, SEQUENCE, Subscription,
    Tag, Window,
};
use crate::endpoint::Endpoint;

/// Java brokers read sizes and counts as 32-bit integers.
const MAX_NUMBER: u64 = i32::MAX as u64;
const SUBSCRIBED: &str = "subscribed";
const CLOSED: &str = "closed";

pub struct Stomp {
    decoder: Decoder,
    version: Version,
    output: Vec<u8>,
    /// Each sender's header lines, encoded once.
    senders: Vec<Vec<u8>>,
}

impl Stomp {
    pub fn new() -> Stomp {
        let mut decoder = Decoder::new(MAX_NUMBER as usize);
        // A delivery has more headers than its send had, and one that cannot be read would block its queue.
        (decoder.max_head_bytes, decoder.max_headers) = (MAX_NUMBER as usize, usize::MAX);
        Stomp { decoder, version: Version::V1_2, output: Vec::new(), senders: Vec::new() }
    }

    #[inline]
    fn frame(&mut self, command: &str) -> FrameWriter<'_> {
        FrameWriter::new(&mut self.output, self.version, command)
    }
}

impl Protocol for Stomp {
    fn connect(&mut self, endpoint: &Endpoint, client_id: Option<&str>) {
        let mut frame = self.frame("CONNECT");
        frame.plain("accept-version", "1.1,1.2").header("host", endpoint.virtual_host.as_deref().unwrap_or("/"));
        if let Some((user, password)) = &endpoint.login {
            frame.header("login", user).header("passcode", password);
        }
        if let Some(client_id) = client_id {
            frame.header("client-id", client_id);
        }
        frame.body(b"");
    }

    fn open_sender(&mut self, destination: &str, persistent: bool, headers: &[Header]) -> Result<()> {
        let mut encoded = Vec::new();
        let mut frame = FrameWriter::new(&mut encoded, self.version, "SEND");
        frame.header("destination", destination);
        // Brokers disagree on the default, so it is always stated.
        merge(&mut frame, headers, [("persistent", Some(if persistent { "true" } else { "false" }))]);
        self.senders.push(encoded.split_off("SEND\n".len()));
        Ok(())
    }

    fn send(&mut self, message: &Outgoing) {
        let mut frame = self.frame("SEND");
        if !message.text {
            frame.number("content-length", message.body.iter().map(|piece| piece.len() as u64).sum());
        }
        if let Some((name, value)) = message.header {
            frame.header(name, value);
        }
        if let Some(sequence) = message.sequence {
            frame.number(SEQUENCE, sequence);
        }
        if let Some(transaction) = message.transaction {
            frame.number("transaction", transaction);
        }
        if let Some(confirm) = message.confirm {
            frame.number("receipt", confirm);
        }
        self.output.extend_from_slice(&self.senders[message.sender]);
        self.output.push(b'\n');
        for piece in message.body {
            self.output.extend_from_slice(piece);
        }
        self.output.push(0);
    }

    fn subscribe(&mut self, id: usize, subscription: &Subscription) {
        let ack = match subscription.ack {
            AckMode::Auto => "auto",
            AckMode::Client => "client",
            AckMode::ClientIndividual => "client-individual",
        };
        let prefetch = subscription.prefetch.min(MAX_NUMBER).to_string();
        let window = match subscription.window {
            Window::BrokerDefault => None,
            Window::Bytes(bytes) => Some(bytes.min(MAX_NUMBER).to_string()),
            Window::Unlimited => Some("-1".to_owned()),
        };
        let mut frame = self.frame("SUBSCRIBE");
        frame.number("id", id as u64).header("destination", subscription.destination);
        frame.plain("ack", ack).plain("receipt", SUBSCRIBED);
        let options = [
            ("prefetch-count", Some(prefetch.as_str())),
            ("consumer-window-size", window.as_deref()),
            // Artemis reads this one as bytes, unless the window is there to overrule it.
            ("activemq.prefetchSize", window.as_ref().map(|_| prefetch.as_str())),
            ("selector", subscription.selector),
            ("durable-subscription-name", subscription.durable),
            ("browser", subscription.browse.then_some("true")),
        ];
        merge(&mut frame, subscription.headers, options);
        frame.body(b"");
    }

    fn unsubscribe(&mut self, id: usize, forget: Option<&str>) {
        let mut frame = self.frame("UNSUBSCRIBE");
        frame.number("id", id as u64);
        if let Some(name) = forget {
            frame.header("durable-subscription-name", name);
        }
        frame.body(b"");
    }

    fn ack(&mut self, subscription: usize, tag: &Tag, transaction: Option<u64>) {
        let mut frame = FrameWriter::new(&mut self.output, self.version, "ACK");
        match self.version {
            Version::V1_2 => frame.header("id", &tag.text),
            _ => frame.header("message-id", &tag.text).number("subscription", subscription as u64),
        };
        if let Some(transaction) = transaction {
            frame.number("transaction", transaction);
        }
        frame.body(b"");
    }

    fn begin(&mut self, transaction: u64) {
        self.frame("BEGIN").number("transaction", transaction).body(b"");
    }

    fn commit(&mut self, transaction: u64) {
        self.frame("COMMIT").number("transaction", transaction).number("receipt", transaction).body(b"");
    }

    fn idle_limits(&self) -> IdleLimits {
        IdleLimits { keep_alive: KEEP_ALIVE, silence: Duration::MAX }
    }

    fn keep_alive(&mut self) {
        // Legal without negotiated heart-beats, which a blocked standard output could not keep up.
        self.output.push(b'\n');
    }

    fn disconnect(&mut self) {
        self.frame("DISCONNECT").plain("receipt", CLOSED).body(b"");
    }

    fn next_event<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<(Event<'a>, usize)>> {
        self.decoder.version = self.version;
        let (head, body, taken) = match self.decoder.decode(input).context("the broker sent a malformed frame")? {
            None => return Ok(None),
            Some((Item::HeartBeat, taken)) => return Ok(Some((Event::Nothing, taken))),
            Some((Item::Frame(head, body), taken)) => (head, body, taken),
            Some(_) => bail!("the broker sent a body of more than {MAX_NUMBER} bytes"),
        };
        let event = match head.command() {
            "MESSAGE" => message(head, body, self.version)?,
            "RECEIPT" => match head.get("receipt-id").unwrap_or_default() {
                SUBSCRIBED => Event::Subscribed,
                CLOSED => Event::Closed,
                id => Event::Confirmed(id.parse().map_err(|_| anyhow!("the broker sent the unknown receipt {id:?}"))?),
            },
            "CONNECTED" => {
                let version = head.get("version").and_then(Version::parse).filter(|&version| version > Version::V1_0);
                self.version = version.context("the broker speaks neither STOMP 1.1 nor 1.2")?;
                Event::Connected
            }
            "ERROR" => return Err(refusal(&head, body)),
            other => bail!("the broker sent the unknown frame {other:?}"),
        };
        Ok(Some((event, taken)))
    }

    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }
}

/// Writes the user's headers, then those of ours that the user has not replaced.
fn merge<const N: usize>(frame: &mut FrameWriter, given: &[Header], ours: [(&str, Option<&str>); N]) {
    for (name, value) in given {
        frame.header(name, value);
    }
    for (name, value) in ours {
        if let Some(value) = value.filter(|_| given.iter().all(|(other, _)| other != name)) {
            frame.header(name, value);
        }
    }
}

#[inline]
fn message<'a>(head: Head<'a>, body: &'a [u8], version: Version) -> Result<Event<'a>> {
    if body.is_empty() && head.get("browser") == Some("end") {
        return Ok(Event::EndOfBrowse);
    }
    let subscription = head.get("subscription").and_then(|id| id.parse().ok());
    let subscription = subscription.context("the broker sent a message that names none of our subscriptions")?;
    let tag = head.get(if version == Version::V1_2 { "ack" } else { "message-id" }).unwrap_or_default();
    Ok(Event::Message(Incoming { subscription, body, envelope: Envelope::Stomp { tag, head } }))
}

fn refusal(head: &Head, body: &[u8]) -> Error {
    let body = String::from_utf8_lossy(body);
    let mut text = head.get("message").unwrap_or("no reason given").to_owned();
    if let Some(detail) = body.lines().map(str::trim).find(|line| !line.is_empty())
        && !text.contains(detail)
    {
        text = format!("{text}: {detail}");
    }
    if let Some(code) = head.get("error-code") {
        text = format!("{text} ({code})");
    }
    anyhow!("the broker refused: {}", text.replace(char::is_control, " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_frame_shows_its_message_and_code() {
        let frame = b"ERROR\nmessage:orders is full\nerror-code:address-full\n\n\0";
        let error = Stomp::new().next_event(frame).err().unwrap();
        assert_eq!(error.to_string(), "the broker refused: orders is full (address-full)");
    }

    #[test]
    fn a_given_header_replaces_ours() {
        let mut stomp = Stomp::new();
        stomp.open_sender("a:b", true, &[("persistent".into(), "false".into())]).unwrap();
        stomp.send(&Outgoing { body: [b"x", b"y"], confirm: Some(7), ..Outgoing::default() });
        assert_eq!(stomp.output(), b"SEND\ncontent-length:2\nreceipt:7\ndestination:a\\cb\npersistent:false\n\nxy\0");
    }

    #[test]
    fn acknowledgements_follow_the_agreed_version() {
        let mut stomp = Stomp::new();
        stomp.next_event(b"CONNECTED\nversion:1.1\n\n\0").unwrap();
        stomp.ack(3, &Tag { text: "m".into(), ..Tag::default() }, None);
        assert_eq!(stomp.output(), b"ACK\nmessage-id:m\nsubscription:3\n\n\0");
    }
}
