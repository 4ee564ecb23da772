//! Streams a backup. The broker keeps its page files for as long as the stream lasts, so a stalled one is ended.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::IntoResponse;
use spillway_broker::Code;
use tokio::runtime::Handle;
use tokio::sync::mpsc::error::SendTimeoutError;
use tokio::sync::{Semaphore, mpsc};
use utoipa_axum::routes;

use crate::Routes;
use crate::audit::Audit;
use crate::extract::Ready;
use crate::problem::Problem;

const MAX_STALL: Duration = Duration::from_secs(30);
const PIECE: usize = 256 * 1024;
const PIECES_AHEAD: usize = 4;
/// Each takes one of the threads that page I/O runs on.
const MAX_BACKUPS: usize = 4;

static PLACES: Semaphore = Semaphore::const_new(MAX_BACKUPS);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(stream_backup))
}

/// Stream a consistent copy of the broker's data
#[utoipa::path(post, path = "/backup",
    responses((status = OK, description = "A checkpoint and its pages", content_type = "application/x-tar")))]
async fn stream_backup(Ready(broker): Ready, Extension(audit): Extension<Audit>) -> Result<impl IntoResponse, Problem> {
    audit.event("backup");
    let busy = |_| Problem::refused(Code::LimitExceeded, format!("{MAX_BACKUPS} backups are running already"));
    let place = PLACES.try_acquire().map_err(busy)?;
    let backup = broker.backup().await?;
    let (sender, mut pieces) = mpsc::channel(PIECES_AHEAD);
    let sending = tokio::task::spawn_blocking(move || {
        let sent = backup.write_to(BufWriter::with_capacity(PIECE, Pipe(Some(sender))));
        drop(place);
        sent.inspect(|()| tracing::info!("sent a backup"))
            .inspect_err(|error| tracing::warn!("abandoned a backup: {error}"))
    });
    let pieces = futures_util::stream::poll_fn(move |context| pieces.poll_recv(context).map(|piece| piece.map(Ok)));
    // An error breaks the connection, so that no client takes a part for the whole.
    let outcome = futures_util::stream::once(async { sending.await?.map(|()| Bytes::new()).map_err(io::Error::other) });
    Ok((
        [(header::CONTENT_TYPE, "application/x-tar")],
        Body::from_stream(futures_util::StreamExt::chain(pieces, outcome)),
    ))
}

/// Closes at its first failure, so that the writers above it do not wait again when they are dropped.
struct Pipe(Option<mpsc::Sender<Bytes>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sender = self.0.take().ok_or(io::ErrorKind::BrokenPipe)?;
        match Handle::current().block_on(sender.send_timeout(Bytes::copy_from_slice(bytes), MAX_STALL)) {
            Ok(()) => self.0 = Some(sender),
            Err(SendTimeoutError::Closed(_)) => return Err(io::Error::other("its client has gone")),
            Err(SendTimeoutError::Timeout(_)) => return Err(io::Error::other("its client has stopped reading")),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
