//! `spillway send`: succeeds only when the broker has confirmed every message.

use std::ffi::OsString;
use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, Result};
use mio::Waker;

use crate::flags::{self, BrokerFlag};
use crate::protocol::{Event, Header, Outgoing};
use crate::session::Session;

const MAX_UNCONFIRMED: u64 = 4096;
const LINES_READ_AHEAD: usize = 1024;

const NOTICE_AFTER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct SendArgs {
    /// Where to send: NAME, /queue/NAME or /topic/NAME
    #[arg(value_name = "DEST")]
    destination: String,
    /// The body; without it, standard input is read
    body: Option<OsString>,
    /// Send each line of standard input as a message
    #[arg(long, conflicts_with = "body")]
    lines: bool,
    /// Send each message this many times
    #[arg(long, value_name = "N", default_value_t = 1)]
    count: usize,
    /// Add a header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = flags::header)]
    headers: Vec<Header>,
    /// Let the broker keep the messages in memory only
    #[arg(long)]
    non_persistent: bool,
    #[command(flatten)]
    broker: BrokerFlag,
}

type Body = io::Result<Arc<Vec<u8>>>;

#[derive(Default)]
struct Tally {
    sent: u64,
    confirmed: u64,
}

pub fn send(args: SendArgs) -> Result<()> {
    let mut session = Session::open(&args.broker.endpoint()?, None)?;
    session.connection.protocol.open_sender(&args.destination, !args.non_persistent, &args.headers)?;
    // Shared, because a waker that is dropped takes its last wake-up with it.
    let waker = Arc::new(session.waker()?);
    let bodies = read_bodies(args, waker.clone());
    let mut tally = Tally::default();
    match pump(&mut session, &bodies, &mut tally) {
        Err(error) if tally.sent > 1 => Err(error.context(format!("{} messages were confirmed", tally.confirmed))),
        Err(error) => Err(error),
        Ok(()) => {
            // Everything is confirmed, and reporting a failed goodbye would invite a second send.
            let _ = session.close();
            Ok(())
        }
    }
}

fn pump(session: &mut Session, bodies: &Receiver<Body>, tally: &mut Tally) -> Result<()> {
    let (mut input_ended, mut progress) = (false, Some((0, Instant::now())));
    loop {
        let connection = &mut session.connection;
        while let Some(event) = connection.next_event()? {
            tally.confirmed += u64::from(matches!(event, Event::Confirmed(_)));
        }
        let was_waiting = tally.confirmed < tally.sent;
        while tally.sent < tally.confirmed + MAX_UNCONFIRMED && connection.has_room() {
            let body = match bodies.try_recv() {
                Ok(body) => body.context("cannot read standard input")?,
                Err(reason) => {
                    input_ended = reason == TryRecvError::Disconnected;
                    break;
                }
            };
            let text = !body.is_empty() && !body.contains(&0) && str::from_utf8(&body).is_ok();
            let confirm = Some(tally.sent);
            connection.protocol.send(&Outgoing { body: [&body, &[]], text, confirm, ..Outgoing::default() });
            tally.sent += 1;
        }
        if input_ended && tally.confirmed >= tally.sent {
            return Ok(());
        }
        match progress {
            Some((confirmed, _)) if confirmed < tally.confirmed || !was_waiting => {
                progress = Some((tally.confirmed, Instant::now()));
            }
            Some((_, since)) if since.elapsed() >= NOTICE_AFTER => {
                eprintln!(
                    "waiting for the broker to confirm; `spillway address list` shows whether the address is full"
                );
                progress = None;
            }
            _ => {}
        }
        session.exchange(Duration::MAX)?;
    }
}

/// Reads on a thread of its own, so that a quiet pipe delays neither earlier lines nor the broker's errors.
fn read_bodies(args: SendArgs, waker: Arc<Waker>) -> Receiver<Body> {
    let (sender, receiver) = mpsc::sync_channel(LINES_READ_AHEAD);
    thread::spawn(move || {
        let bodies: Box<dyn Iterator<Item = io::Result<Vec<u8>>>> = match args.body {
            Some(body) => Box::new(iter::once(Ok(body.into_encoded_bytes()))),
            None if args.lines => Box::new(io::stdin().lock().split(b'\n').map(|line| line.map(without_return))),
            None => Box::new(iter::once(read_all())),
        };
        let offer = |body| sender.send(body).is_ok() && waker.wake().is_ok();
        for body in bodies {
            let wanted = match body {
                Ok(body) => iter::repeat_n(Arc::new(body), args.count).map(Ok).all(offer),
                Err(error) => offer(Err(error)),
            };
            if !wanted {
                break;
            }
        }
        drop(sender);
        let _ = waker.wake();
    });
    receiver
}

fn read_all() -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    io::stdin().read_to_end(&mut body)?;
    Ok(body)
}

fn without_return(mut line: Vec<u8>) -> Vec<u8> {
    line.pop_if(|last| *last == b'\r');
    line
}
