//! `spillway receive`: a message is acknowledged only after it has been written to standard output.

mod format;

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use format::Format;

use crate::flags::{self, BrokerFlag};
use crate::interrupt::Interrupt;
use crate::protocol::{AckMode, Event, Header, Subscription, Tag, Window};
use crate::session::Session;

const SUBSCRIPTION: usize = 0;

#[derive(clap::Args)]
pub struct ReceiveArgs {
    /// Where to receive from: NAME, /queue/NAME or /topic/NAME
    #[arg(value_name = "DEST")]
    destination: String,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop after this long without a message; an error if --count was not reached
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    timeout: Option<Duration>,
    /// Print a line of JSON for each message, with its headers
    #[arg(long)]
    json: bool,
    /// Take only the messages that match this JMS selector
    #[arg(long)]
    selector: Option<String>,
    /// Print what the queue holds, and leave it there
    #[arg(long, conflicts_with_all = ["durable", "prefetch"])]
    browse: bool,
    /// Create or resume the durable subscription of this name
    #[arg(long, value_name = "NAME")]
    durable: Option<String>,
    /// Who owns the durable subscription [default: spillway]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Delete the durable subscription at the end
    #[arg(long, requires = "durable")]
    unsubscribe: bool,
    /// The most unacknowledged messages [default: 1 with --count, else 256]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    prefetch: Option<u64>,
    /// Add a header to the subscription, such as from-offset:first; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = flags::header)]
    headers: Vec<Header>,
    #[command(flatten)]
    broker: BrokerFlag,
}

impl ReceiveArgs {
    fn subscription(&self) -> Subscription<'_> {
        let (prefetch, window) = match (self.count, self.prefetch.unwrap_or(1)) {
            // A browser never acknowledges, so that a broker without browsing loses nothing.
            (count, _) if self.browse => (count.unwrap_or(u64::MAX).max(1), Window::Unlimited),
            (None, _) => (self.prefetch.unwrap_or(256), Window::BrokerDefault),
            (Some(count), prefetch) if count.min(prefetch) <= 1 => (1, Window::Bytes(0)),
            // The last acknowledgements are held back, and a limit in bytes would wait for them.
            (Some(count), prefetch) => (count.min(prefetch), Window::Unlimited),
        };
        Subscription {
            destination: &self.destination,
            ack: AckMode::ClientIndividual,
            prefetch,
            window,
            selector: self.selector.as_deref(),
            durable: self.durable.as_deref(),
            browse: self.browse,
            headers: &self.headers,
        }
    }
}

pub fn receive(args: ReceiveArgs) -> Result<()> {
    let client_id = args.client_id.as_deref().or(args.durable.as_ref().map(|_| "spillway"));
    let mut session = Session::open(&args.broker.endpoint()?, client_id)?;
    let interrupt = Interrupt::watch()?;
    let subscription = args.subscription();
    session.connection.protocol.subscribe(SUBSCRIPTION, &subscription);

    let mut printed = VecDeque::new();
    let outcome = print_messages(&args, subscription.prefetch, &mut session, &interrupt, &mut printed)?;
    // These leave in one write, so the broker sees the subscription end before it can refill it.
    let protocol = &mut session.connection.protocol;
    for tag in printed {
        protocol.ack(SUBSCRIPTION, &tag, None);
    }
    protocol.unsubscribe(SUBSCRIPTION, args.durable.as_deref().filter(|_| args.unsubscribe));
    session.close()?;

    match outcome {
        Outcome::TimedOut { received } if let Some(count) = args.count => {
            bail!("timed out after {received} of {count} messages")
        }
        Outcome::OutputFailed(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(()),
    }
}

/// An end that leaves the connection fit for a clean goodbye.
enum Outcome {
    Done,
    TimedOut { received: u64 },
    OutputFailed(io::Error),
}

/// Leaves in `printed` the tags of the messages that are written but not yet acknowledged.
fn print_messages(
    args: &ReceiveArgs,
    prefetch: u64,
    session: &mut Session,
    interrupt: &Interrupt,
    printed: &mut VecDeque<Tag>,
) -> Result<Outcome> {
    let mut stdout = io::stdout().lock();
    let format = Format::choose(args.json, stdout.is_terminal());
    let (count, timeout) = (args.count.unwrap_or(u64::MAX), args.timeout.unwrap_or(Duration::MAX));
    // Each acknowledgement lets the broker send one more, and it must not send beyond the count.
    let mut acks_allowed = count.saturating_sub(prefetch);
    let (mut received, mut browsed_all) = (0, false);
    let (mut text, mut tags) = (Vec::new(), Vec::new());
    let mut quiet_since = Instant::now();

    while received < count && !browsed_all && !interrupt.raised() {
        while acks_allowed > 0
            && let Some(tag) = printed.pop_front()
        {
            session.connection.protocol.ack(SUBSCRIPTION, &tag, None);
            acks_allowed -= 1;
        }
        session.exchange(timeout.saturating_sub(quiet_since.elapsed()))?;
        while received < count
            && let Some(event) = session.connection.next_event()?
        {
            match event {
                Event::Message(message) => {
                    format.append(&message, &mut text);
                    if !args.browse {
                        message.copy_tag(tags.push_mut(Tag::default()));
                    }
                    received += 1;
                }
                Event::EndOfBrowse => browsed_all = true,
                _ => {}
            }
        }
        if !text.is_empty() {
            if let Err(error) = stdout.write_all(&text).and_then(|()| stdout.flush()) {
                return Ok(Outcome::OutputFailed(error));
            }
            text.clear();
            printed.extend(tags.drain(..));
            quiet_since = Instant::now();
        } else if !browsed_all && quiet_since.elapsed() >= timeout && !session.connection.is_readable() {
            return Ok(Outcome::TimedOut { received });
        }
    }
    Ok(Outcome::Done)
}
