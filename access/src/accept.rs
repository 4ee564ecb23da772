//! Accepts connections, and turns them away when the process has no descriptor for them.

use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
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

    pub async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let error = match self.listener.accept().await {
                Ok(accepted) if leaves_room_for_files(&accepted.0) => return accepted,
                Ok(_) => {
                    self.warn("refusing connections, since the limit on open files is near");
                    continue;
                }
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

/// The limit may be lowered at any time. Descriptors are given out lowest first, so the highest stay for the disk.
fn leaves_room_for_files(socket: &TcpStream) -> bool {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    socket.as_raw_fd() as u64 + (limit / 8 + 8).min(256) < limit
}

fn spare() -> Option<File> {
    File::open("/dev/null").ok()
}
