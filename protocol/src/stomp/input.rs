//! Cuts a client's bytes into frames and chunks, within the limits of the connection's phase.

use spillway_broker::{Code, Limits, Refusal};
use spillway_wire::stomp::{FrameError, Item};

use super::headers::MAX_ID_BYTES;
use super::{Phase, Stomp};
use crate::buffers::OWN;
use crate::timers::epoch_ms;

impl Stomp {
    /// Returns how many bytes it used.
    #[inline]
    pub(super) fn take_input(&mut self, input: &[u8]) -> usize {
        let Stomp { decoder, state } = self;
        let epoch_ms = epoch_ms();
        let mut used = 0;
        while state.phase < Phase::Closing {
            if state.phase == Phase::LoggingIn {
                return used;
            }
            decoder.version = state.version;
            let (rest, is_first) = (&input[used..], state.phase == Phase::Connecting);
            let Limits { handshake_size, stomp_header_size, .. } = state.limits;
            decoder.max_head_bytes = if is_first { usize::MAX } else { stomp_header_size };
            let result = match decoder.decode(if is_first { &rest[..rest.len().min(handshake_size)] } else { rest }) {
                Ok(None) if is_first && rest.len() >= handshake_size => Err(Code::TooLarge
                    .because(format!("the first frame is larger than limits.handshake-size = {handshake_size}"))),
                Ok(None) => {
                    decoder.trim();
                    state.scratch.clear();
                    state.scratch.shrink_to(OWN / 2);
                    return used;
                }
                Ok(Some((item, len))) => {
                    used += len;
                    match item {
                        Item::HeartBeat => Ok(()),
                        Item::Frame(head, body) => state.on_frame(&head, body, epoch_ms),
                        Item::Start(head) => state.start_upload(&head),
                        Item::Chunk(chunk) => state.add_chunk(chunk),
                        Item::End(chunk) => {
                            state.add_chunk(chunk).and_then(|()| state.on_frame(&decoder.head(), &[], epoch_ms))
                        }
                    }
                }
                Err(error) => Err(refusal_of(&error)),
            };
            if let Err(refusal) = result {
                state.fail(refusal, decoder.head().get("receipt").filter(|receipt| receipt.len() <= MAX_ID_BYTES));
            }
        }
        input.len()
    }
}

fn refusal_of(error: &FrameError) -> Refusal {
    match error {
        FrameError::HeadTooLarge(_) => Code::TooLarge.because(format!("{error} (limits.stomp-header-size)")),
        FrameError::TooManyHeaders(_) => Code::TooLarge.because(format!("{error} (limits.stomp-headers)")),
        _ => Code::MalformedFrame.because(error.to_string()),
    }
}
