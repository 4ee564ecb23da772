//! Messages with their headers as STOMP has them, for other interfaces that know only text.

use std::collections::BTreeMap;
use std::sync::Arc;

use spillway_broker::{Broker, Code, Op, Refusal};
use spillway_message::Message;

use super::convert::{Envelope, HeaderSink, write_headers};
use super::headers::typed_destination;
use super::upload::check_size;
use crate::timers::epoch_ms;

impl HeaderSink for BTreeMap<String, String> {
    fn header(&mut self, name: &str, value: &str) {
        self.entry(name.to_owned()).or_insert_with(|| value.to_owned());
    }
}

/// Also returns the body, or the start of a large one.
pub fn headers_of(message: &Message) -> (BTreeMap<String, String>, &[u8]) {
    let mut headers = BTreeMap::new();
    let body = write_headers(message, &mut headers);
    (headers, body)
}

pub fn send_of(
    broker: &Broker,
    to: &str,
    headers: &[(String, String)],
    body: &[u8],
    is_text: bool,
) -> Result<Op, Refusal> {
    check_size(body.len() as u64, broker.max_message_size())?;
    // Each is compared with those before it.
    let limit = broker.limits().stomp_headers;
    if headers.len() > limit {
        return Err(Code::TooLarge.because(format!("the message has more headers than limits.stomp-headers = {limit}")));
    }
    let headers = || headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let kind = headers().find(|(name, _)| *name == "destination-type").map(|(_, kind)| kind);
    let to = Arc::new(typed_destination(to, "destination-type", kind)?);
    // A STOMP consumer would take a NUL in text for the end of its frame.
    let is_bytes = !is_text || body.contains(&0);
    let (message, stamp) = Envelope::of(headers()).into_message(
        is_bytes,
        body,
        None,
        epoch_ms(),
        &mut Vec::new(),
        &mut Default::default(),
    )?;
    Ok(Op::Send { to, message, upload: None, transaction: None, stamp })
}
