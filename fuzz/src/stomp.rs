//! The STOMP and WebSocket decoders must give the same wherever their input is cut, and STOMP frames must round-trip.

use spillway_protocol::fuzzing::WebSocketDecoder;
use spillway_wire::stomp::{Decoder, FrameError, FrameWriter, Head, Item, Version};

use crate::choices::Choices;

#[derive(Debug, PartialEq)]
struct Frame {
    command: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

pub fn run(input: &[u8]) {
    let mut choices = Choices(input);
    let (version, step, bytes) = (choices.pick(&Version::ALL), choices.below(40) + 1, choices.0);
    assert_eq!(unwrap_websocket(bytes, usize::MAX), unwrap_websocket(bytes, step));

    let whole = decode(version, bytes, usize::MAX);
    assert_eq!(whole, decode(version, bytes, step));
    // The broker writes no handshake of a client's, and 1.0 has no escapes with which to keep every header.
    let is_escaped = |frame: &Frame| version != Version::V1_0 && frame.command == "SEND";
    for frame in whole.0.into_iter().filter(is_escaped) {
        let mut encoded = Vec::new();
        let mut writer = FrameWriter::new(&mut encoded, version, &frame.command);
        frame.headers.iter().for_each(|(name, value)| _ = writer.header(name, value));
        writer.body(&frame.body);
        assert_eq!(decode(version, &encoded, usize::MAX), (vec![frame], None));
    }
}

/// The whole frames, and what ended them. Bodies are streamed above 16 bytes.
fn decode(version: Version, bytes: &[u8], step: usize) -> (Vec<Frame>, Option<FrameError>) {
    let owned = |head: Head, body: &[u8]| Frame {
        command: head.command().into(),
        headers: head.headers().map(|(name, value)| (name.into(), value.into())).collect(),
        body: body.into(),
    };
    let mut decoder = Decoder::new(16);
    decoder.version = version;
    let (mut frames, mut streamed, mut used) = (Vec::new(), Vec::new(), 0);
    for end in (0..bytes.len()).step_by(step).map(|start| start.saturating_add(step).min(bytes.len())) {
        loop {
            let (item, len) = match decoder.decode(&bytes[used..end]) {
                Ok(Some(found)) => found,
                Ok(None) => break,
                Err(error) => {
                    // The broker looks for a receipt in the head of a frame that has failed.
                    owned(decoder.head(), b"");
                    return (frames, Some(error));
                }
            };
            used += len;
            match item {
                Item::HeartBeat => {}
                Item::Frame(head, body) => frames.push(owned(head, body)),
                Item::Start(_) => streamed.clear(),
                Item::Chunk(part) => streamed.extend_from_slice(part),
                Item::End(part) => {
                    streamed.extend_from_slice(part);
                    frames.push(owned(decoder.head(), &streamed));
                }
            }
        }
    }
    (frames, None)
}

/// The data, the pings, and the reason for closing.
fn unwrap_websocket(bytes: &[u8], step: usize) -> (Vec<u8>, Vec<Vec<u8>>, Option<&'static str>) {
    let (mut decoder, mut data, mut pings) = (WebSocketDecoder::default(), Vec::new(), Vec::new());
    for piece in bytes.to_vec().chunks_mut(step) {
        let len = decoder.decode(piece, |ping| pings.push(ping.to_vec()));
        data.extend_from_slice(&piece[..len]);
    }
    (data, pings, decoder.farewell.map(|(_, reason)| reason))
}
