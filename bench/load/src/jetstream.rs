//! The client's side of NATS JetStream: publishes that are acknowledged, and a pull consumer with explicit acks.
//!
//! A destination names both a stream and its subject. The stream, and its durable consumer `perf`, must exist.

use anyhow::{Context, Result, bail, ensure};
use spillway_client::{Endpoint, Event, Header, IdleLimits, Incoming, Outgoing, Protocol, Subscription, Tag};

const CONFIRMS: &str = "0";
const DELIVERIES: &str = "1";

#[derive(Default)]
pub struct JetStream {
    output: Vec<u8>,
    inbox: String,
    /// Each sender's `PUB` line, up to the number of the confirm.
    senders: Vec<String>,
    pull: Option<Pull>,
    /// What each `PONG` will mean, from the oldest `PING`.
    pongs: Vec<Event<'static>>,
    /// A request that could not be met, kept for the next call that may fail.
    unsupported: Option<&'static str>,
}

struct Pull {
    subject: String,
    prefetch: u64,
    /// Messages that were asked for and are not yet acknowledged.
    outstanding: u64,
}

impl JetStream {
    fn write<const N: usize>(&mut self, pieces: [&str; N]) {
        pieces.iter().for_each(|piece| self.output.extend_from_slice(piece.as_bytes()));
    }

    /// The server answers in order, so the `PONG` says that it has read all that came before.
    fn ping(&mut self, meaning: Event<'static>) {
        self.write(["PING\r\n"]);
        self.pongs.push(meaning);
    }

    fn on_control(&mut self, line: &str) -> Result<Event<'static>> {
        match line {
            "PONG" if !self.pongs.is_empty() => return Ok(self.pongs.remove(0)),
            "PING" => self.write(["PONG\r\n"]),
            _ => ensure!(line.starts_with("INFO "), "the server said {line:?}"),
        }
        Ok(Event::Nothing)
    }
}

impl Protocol for JetStream {
    fn connect(&mut self, _: &Endpoint, _: Option<&str>) {
        self.inbox = format!("_I.{:x}", fastrand::u64(..));
        self.write([r#"CONNECT {"verbose":false,"pedantic":false,"protocol":1}"#, "\r\n"]);
        self.ping(Event::Connected);
    }

    fn open_sender(&mut self, destination: &str, _: bool, headers: &[Header]) -> Result<()> {
        ensure!(headers.is_empty(), "headers are not supported over NATS");
        if self.senders.is_empty() {
            self.write([&format!("SUB {}.* {CONFIRMS}\r\n", self.inbox)]);
        }
        self.senders.push(format!("PUB {destination} {}.", self.inbox));
        Ok(())
    }

    fn send(&mut self, message: &Outgoing) {
        if message.header.is_some() {
            self.unsupported = Some("bodies too small for the stamp");
        }
        let [first, second] = message.body;
        let (mut confirm, mut size) = (itoa::Buffer::new(), itoa::Buffer::new());
        self.output.extend_from_slice(self.senders[message.sender].as_bytes());
        self.write([confirm.format(message.confirm.unwrap_or(0)), " ", size.format(first.len() + second.len())]);
        for piece in [b"\r\n", first, second, b"\r\n"] {
            self.output.extend_from_slice(piece);
        }
    }

    fn subscribe(&mut self, id: usize, subscription: &Subscription) {
        if id > 0 {
            self.unsupported = Some("several subscriptions on a connection");
        }
        self.write([&format!("SUB {} {DELIVERIES}\r\n", self.inbox)]);
        self.ping(Event::Subscribed);
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.perf", subscription.destination);
        self.pull = Some(Pull { subject, prefetch: subscription.prefetch, outstanding: 0 });
    }

    fn unsubscribe(&mut self, _: usize, _: Option<&str>) {}

    fn ack(&mut self, _: usize, tag: &Tag, _: Option<u64>) {
        self.write(["PUB ", tag.text(), " 0\r\n\r\n"]);
        if let Some(pull) = &mut self.pull {
            pull.outstanding = pull.outstanding.saturating_sub(1);
        }
    }

    fn begin(&mut self, _: u64) {
        self.unsupported = Some("transactions");
    }

    fn commit(&mut self, _: u64) {}

    fn idle_limits(&self) -> IdleLimits {
        crate::NO_IDLE_LIMITS
    }

    fn keep_alive(&mut self) {}

    fn disconnect(&mut self) {
        self.pull = None;
        self.ping(Event::Closed);
    }

    fn next_event<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<(Event<'a>, usize)>> {
        if let Some(what) = self.unsupported {
            bail!("{what} are not supported over NATS");
        }
        let Some(start) = memchr::memchr(b'\n', input).map(|end| end + 1) else { return Ok(None) };
        let line = str::from_utf8(&input[..start])?.trim_ascii_end();
        let Some(words) = line.strip_prefix("MSG ") else { return Ok(Some((self.on_control(line)?, start))) };
        let (subject, id, reply, size) = split(words).with_context(|| format!("the server said {line:?}"))?;
        let Some([body @ .., b'\r', b'\n']) = input[start..].get(..size as usize + 2) else { return Ok(None) };
        let event = if id == DELIVERIES {
            Event::Message(Incoming::bare(0, body, reply))
        } else {
            ensure!(body.starts_with(br#"{"stream""#), "the server refused: {}", String::from_utf8_lossy(body));
            Event::Confirmed(subject.rsplit('.').next().unwrap_or_default().parse()?)
        };
        Ok(Some((event, start + body.len() + 2)))
    }

    /// Asks for more once half is used, as the official clients do.
    fn flush(&mut self) {
        let Some(pull) = self.pull.as_mut().filter(|pull| pull.outstanding <= pull.prefetch / 2) else { return };
        let request = format!(r#"{{"batch":{}}}"#, pull.prefetch - pull.outstanding);
        pull.outstanding = pull.prefetch;
        let frame = format!("PUB {} {} {}\r\n{request}\r\n", pull.subject, self.inbox, request.len());
        self.write([&frame]);
    }

    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }
}

/// The subject, subscription, reply subject (which may be empty) and size of a `MSG`.
fn split(words: &str) -> Option<(&str, &str, &str, u32)> {
    let (subject, rest) = words.split_once(' ')?;
    let (id, rest) = rest.split_once(' ')?;
    let (reply, size) = rest.rsplit_once(' ').unwrap_or(("", rest));
    Some((subject, id, reply, size.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delivery_waits_for_its_whole_body() {
        let (mut client, frame) = (JetStream::default(), b"MSG orders 1 $JS.ACK.x 3\r\na\nb\r\n");
        assert!((0..frame.len()).all(|end| client.next_event(&frame[..end]).unwrap().is_none()));
        let Some((Event::Message(message), taken)) = client.next_event(frame).unwrap() else { panic!() };
        assert_eq!((message.body, taken), (&b"a\nb"[..], frame.len()));
    }

    #[test]
    fn a_refused_publish_is_not_a_confirm() {
        let mut client = JetStream::default();
        let stored = client.next_event(b"MSG _I.a.7 0 14\r\n{\"stream\":\"s\"}\r\n");
        assert!(matches!(stored, Ok(Some((Event::Confirmed(7), _)))));
        assert!(client.next_event(b"MSG _I.a.8 0 12\r\n{\"error\":{}}\r\n").is_err());
    }
}
