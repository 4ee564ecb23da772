//! Accepts connections, and turns them away when the process has no descriptor for them.

use std::fs::File;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

const WARN_EVERY: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);

pub struct Acceptor {
    listener: TcpListener,
    /// Given up for a moment to accept and close a connection, which would otherwise hang in the backlog.
    spare: Option<File>,
    warned_at: Option<Instant>,
}

impl Acceptor {
    pub fn new(listener: TcpListener) -> Acceptor {
        Acceptor { listener, spare: spare(), warned_at: None }
    }

    pub fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let error = match self.listener.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => error,
            };
            self.warn(format_args!("cannot accept a connection: {error}"));
            let is_out_of_descriptors = matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
            let has_refused = is_out_of_descriptors
                && self.spare.take().is_some()
                && timeout(Duration::ZERO, self.listener.accept()).await.is_ok_and(|accepted| accepted.is_ok());
            self.spare = self.spare.take().or_else(spare);
            if !has_refused {
                sleep(PAUSE).await;
            }
        }
    }

    /// At most once in a while, since refused clients tend to come straight back.
    pub fn warn(&mut self, problem: impl std::fmt::Display) {
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            tracing::warn!("{problem}");
        }
    }
}

fn spare() -> Option<File> {
    File::open("/dev/null").ok()
}
