//! Keeps a bridge connected to its target, with back-off.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spillway_access::{ClientTls, Stream};
use spillway_broker::{BridgeState, Broker};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::amqp::Amqp;
use crate::buffers::Buffers;
use crate::driver::drive;
use crate::listener::configure;
use crate::timers::epoch_ms;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const CALM_MS: u64 = 60_000;

/// Forwards a local queue to an address of another broker.
#[derive(Clone, Default)]
pub struct BridgeSpec {
    pub name: String,
    pub queue: String,
    /// `host:port`
    pub target: String,
    /// User and password.
    pub login: Option<(String, String)>,
    pub address: String,
    pub is_tls: bool,
    pub tls: ClientTls,
}

impl BridgeSpec {
    /// The name is looked up each time, since the target may have moved.
    async fn connect(&self) -> io::Result<Stream> {
        let socket = TcpStream::connect(&self.target).await?;
        configure(&socket)?;
        if self.is_tls { self.tls.connect(socket, &self.target).await } else { Ok(Stream::Left(socket)) }
    }

    /// The same reason is logged again only after a calm.
    pub(crate) fn report_failure(&self, broker: &Broker, reason: &str) {
        broker.update_bridge(&self.name, |report| {
            let is_after_calm = report.last_error_at.is_none_or(|at| at + CALM_MS < epoch_ms());
            if is_after_calm || report.last_error.as_deref() != Some(reason) {
                tracing::warn!("the bridge {:?} has failed, and keeps trying: {reason:?}", self.name);
            }
            (report.state, report.last_error, report.last_error_at) =
                (BridgeState::Retrying, Some(reason.to_owned()), Some(epoch_ms()));
            report.failure_count += 1;
            report.failing_since.get_or_insert(epoch_ms());
        });
    }
}

/// The bridge is listed at once. The future ends when `stop` is cancelled.
pub fn run_bridge(
    spec: BridgeSpec,
    broker: Broker,
    buffers: Buffers,
    stop: CancellationToken,
) -> impl Future<Output = ()> {
    broker.update_bridge(&spec.name, |report| {
        (report.name, report.queue) = (spec.name.clone(), spec.queue.clone());
        let scheme = if spec.is_tls { "amqps" } else { "amqp" };
        (report.url, report.address) = (format!("{scheme}://{}", spec.target), spec.address.clone());
    });
    keep_connected(Arc::new(spec), broker, buffers, stop)
}

async fn keep_connected(spec: Arc<BridgeSpec>, broker: Broker, buffers: Buffers, stop: CancellationToken) {
    let mut pause = FIRST_PAUSE;
    while let Some(connected) = stop.run_until_cancelled(timeout(CONNECT_TIMEOUT, spec.connect())).await {
        let (began, mut forwarded) = (Instant::now(), 0);
        broker.update_bridge(&spec.name, |report| forwarded = report.forwarded_count);
        match connected.map_err(Into::into).flatten() {
            Ok(stream) => drive(stream, Amqp::dial(&broker, spec.clone(), began), &buffers, stop.clone()).await,
            Err(error) => spec.report_failure(&broker, &format!("cannot connect to {}: {error}", spec.target)),
        }
        broker.update_bridge(&spec.name, |report| {
            if report.forwarded_count > forwarded || began.elapsed() > CONNECT_TIMEOUT {
                pause = FIRST_PAUSE;
            }
        });
        // Spread out, so that many bridges do not all come back to a target at once.
        stop.run_until_cancelled(sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0))).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
