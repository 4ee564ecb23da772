//! `CONNECT`, its login, and `CONNECTED`.

use std::time::{Duration, Instant};

use spillway_access::{Denied, Password};
use spillway_broker::{Code, Op, Refusal};
use spillway_wire::stomp::{FrameWriter, Head, Version};

use super::headers::{checked_id, invalid};
use super::{Phase, State};
use crate::login::refusal_of;

const MIN_HEART_BEAT_MS: u64 = 100;
const MIN_PATIENCE_MS: u64 = 1000;

pub struct Wishes {
    heart_beats: (u64, u64),
    transactional_id: Option<String>,
    request_id: Option<String>,
}

/// The intervals, in milliseconds, at which the client and the broker are to send. 0 is none.
fn heart_beats(header: &str) -> Result<(u64, u64), Refusal> {
    let interval = |text: &str| {
        text.trim().parse::<u32>().ok().map(|ms| if ms == 0 { 0 } else { MIN_HEART_BEAT_MS.max(ms.into()) })
    };
    let agreed = header.split_once(',').and_then(|(sends, wants)| Some((interval(sends)?, interval(wants)?)));
    agreed
        .ok_or_else(|| Code::Invalid.because(format!("heart-beat must be two numbers of milliseconds, not {header:?}")))
}

impl State {
    pub(super) fn connect(&mut self, head: &Head) -> Result<(), Refusal> {
        if !matches!(head.command(), "CONNECT" | "STOMP") {
            let command: String = head.command().chars().take(60).collect();
            return Err(Code::NotAllowed.because(format!("the first frame must be CONNECT, not {command:?}")));
        }
        let offered = head.get("accept-version").unwrap_or("1.0");
        self.version =
            offered.split(',').filter_map(|version| Version::parse(version.trim())).max().ok_or_else(|| {
                self.output.should_list_versions = true;
                invalid("accept-version", "a list with the version 1.0, 1.1 or 1.2", offered)
            })?;
        let id = |name, id| checked_id(name, id).map(str::to_owned);
        self.client_id = head.get("client-id").map(|text| id("client-id", text.trim())).transpose()?;
        let heart_beat = head.get("heart-beat").filter(|_| self.version > Version::V1_0);
        self.wishes = Some(Box::new(Wishes {
            heart_beats: heart_beat.map_or(Ok((0, 0)), heart_beats)?,
            transactional_id: head.get("transactional-id").map(|text| id("transactional-id", text)).transpose()?,
            request_id: head.get("request-id").map(str::to_owned),
        }));
        // Some clients send an empty one where they have only a certificate.
        let password = head.get("passcode").filter(|password| !password.is_empty());
        let user = head.get("login").unwrap_or_default();
        self.login.start(password.map(|password| Password { user: user.to_owned(), password: password.into() }));
        self.phase = Phase::LoggingIn;
        Ok(())
    }

    pub(super) fn on_login(&mut self, verdict: Result<Op, Denied>, now: Instant) {
        let wishes = self.wishes.take().expect("a login follows CONNECT");
        let Wishes { heart_beats: (incoming, outgoing), transactional_id, request_id } = *wishes;
        match verdict {
            Ok(log_in) => self.push(log_in, None),
            Err(denied) => return self.fail(refusal_of(&denied), None),
        }
        self.timers.heard(now);
        let silence = |interval: u64, ms: u64| (interval > 0).then(|| Duration::from_millis(ms));
        self.timers.on_open(silence(outgoing, outgoing), silence(incoming, (2 * incoming).max(MIN_PATIENCE_MS)));
        if let Some(transactional_id) = transactional_id {
            self.push(Op::Fence { transactional_id }, None);
            // Whatever the older connection sends once this client is answered must find itself fenced.
            self.session.flush();
        }
        self.phase = Phase::Open;
        if let Some(client_id) = self.client_id.clone() {
            self.push(Op::Identify { client_id, is_sole: false }, None);
        }

        let mut frame = FrameWriter::new(&mut self.output.frames, self.version, "CONNECTED");
        frame.plain("version", self.version.as_str()).number("session", self.session.id());
        frame.plain("server", concat!("Spillway/", env!("CARGO_PKG_VERSION")));
        if self.version > Version::V1_0 {
            frame.plain("heart-beat", &format!("{outgoing},{incoming}"));
        }
        if let Some(request) = request_id {
            frame.header("response-id", &request);
        }
        frame.body(&[]);
    }
}
