//! The flags of `spillway perf`, and how they spread clients over destinations.

use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::flags::{self, BrokerFlag};
use crate::protocol::{AckMode, Header};

#[derive(clap::Args)]
pub struct PerfArgs {
    /// A queue, or /topic/NAME; whatever it already holds is consumed
    #[arg(long, value_name = "DEST", default_value = "/queue/perf")]
    pub(super) destination: String,
    /// Spread the load over DEST.0, DEST.1, and so on
    #[arg(long, value_name = "N", default_value = "1")]
    pub(super) queues: NonZeroUsize,
    /// Sending connections; 0 only drains
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub(super) producers: usize,
    /// Receiving connections; 0 only fills
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub(super) consumers: usize,
    /// The size of a body
    #[arg(long, default_value = "1KiB", value_parser = flags::size)]
    pub(super) size: usize,
    /// The most unconfirmed messages of each producer
    #[arg(long, value_name = "N", default_value = "256")]
    pub(super) in_flight: NonZeroU64,
    /// Send this many messages in all, or expect them in a drain
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    pub(super) count: Option<u64>,
    /// Send for this long after the warm-up [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    pub(super) duration: Option<Duration>,
    /// Leave this much of the start out of the figures
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = flags::duration)]
    pub(super) warmup: Duration,
    /// Messages a second, over all producers; latency then counts from when each was due
    #[arg(long, value_name = "N")]
    pub(super) rate: Option<NonZeroU64>,
    /// Let the broker keep the messages in memory only
    #[arg(long)]
    pub(super) non_persistent: bool,
    /// Give every send a producer id and a sequence
    #[arg(long)]
    pub(super) idempotent: bool,
    /// Have each consumer replay for itself, from first, next, an offset or an RFC 3339 time
    #[arg(long, value_name = "START")]
    pub(super) from_offset: Option<String>,
    /// The most unacknowledged messages of each subscription
    #[arg(long, value_name = "N", default_value = "1000")]
    pub(super) prefetch: NonZeroU64,
    /// How consumers acknowledge
    #[arg(long, value_name = "MODE", value_enum, default_value_t = AckMode::ClientIndividual)]
    pub(super) ack: AckMode,
    /// Send and acknowledge in transactions of this many messages
    #[arg(long, value_name = "N")]
    pub(super) transaction: Option<NonZeroU64>,
    /// Add a header to every message; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = flags::header)]
    pub(super) headers: Vec<Header>,
    /// A JMS selector for the consumers, which every message must match
    #[arg(long)]
    pub(super) selector: Option<String>,
    /// Use durable subscriptions on a topic, and delete them at the end
    #[arg(long)]
    pub(super) durable: bool,
    /// Poll the sockets at most this often: 250us suits throughput runs, 0 latency runs
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = flags::duration)]
    pub(super) poll_interval: Duration,
    /// Fail after this long without progress
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = flags::duration)]
    pub(super) timeout: Duration,
    /// Print the report as JSON
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) broker: BrokerFlag,
}

/// A *lane* joins a producer to a destination, and a *subscription* joins a consumer to one. There are just
/// enough of each to use every client and every destination. Number `n` has client `n % clients` and
/// destination `n % queues`.
impl PerfArgs {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.producers + self.consumers > 0, "--producers and --consumers cannot both be 0");
        ensure!(self.size <= 1 << 30, "--size cannot exceed 1GiB");
        ensure!(self.producers > 0 || self.rate.is_none(), "--rate paces producers, and there are none");
        ensure!(!self.durable || self.is_topic(), "--durable needs a --destination that starts with /topic/");
        ensure!(
            self.consumers == 0 || self.transaction.is_none_or(|size| size <= self.prefetch),
            "--transaction cannot exceed --prefetch, or no consumer could fill one"
        );
        Ok(())
    }

    fn is_topic(&self) -> bool {
        self.destination.starts_with("/topic/")
    }

    /// Whether consumers share nothing, and each gets every message.
    pub(super) fn gives_copies(&self) -> bool {
        self.is_topic() || self.from_offset.is_some()
    }

    pub(super) fn lanes(&self) -> usize {
        if self.producers == 0 { 0 } else { self.producers.max(self.queues.get()) }
    }

    pub(super) fn subscriptions(&self) -> usize {
        if self.consumers == 0 { 0 } else { self.consumers.max(self.queues.get()) }
    }

    pub(super) fn destination_of(&self, lane_or_subscription: usize) -> String {
        match self.queues.get() {
            1 => self.destination.clone(),
            queues => format!("{}.{}", self.destination, lane_or_subscription % queues),
        }
    }

    /// An *audience* gets each message once: a queue with all its consumers, or one subscription to a topic or replay.
    pub(super) fn audience_of(&self, subscription: usize) -> usize {
        if self.gives_copies() { subscription } else { subscription % self.queues }
    }

    /// The audiences that must get the messages of a lane.
    pub(super) fn audiences_of(&self, lane: usize) -> impl ExactSizeIterator<Item = usize> + use<> {
        let audiences =
            if self.gives_copies() { self.subscriptions() } else { self.subscriptions().min(self.queues.get()) };
        (lane % self.queues..audiences).step_by(self.queues.get())
    }

    /// The deliveries that end a drain.
    pub(super) fn drain_target(&self) -> Option<u64> {
        let count = self.count.filter(|_| self.producers == 0)?;
        Some(count.saturating_mul(self.audiences_of(self.queues.get() - 1).len() as u64))
    }
}
