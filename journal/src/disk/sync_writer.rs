//! Synced writes by `pwrite` and `fdatasync`, on a thread of their own.

use std::io;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{SyncedWriter, Write};

/// The journal bounds how many writes are under way, and so both channels.
pub struct SyncWriter {
    submitted: mpsc::Sender<Write>,
    completed: UnboundedReceiver<io::Result<Write>>,
}

impl SyncWriter {
    pub fn new() -> io::Result<SyncWriter> {
        let (submitted, queue) = mpsc::channel::<Write>();
        let (complete, completed) = unbounded_channel();
        std::thread::Builder::new().name("journal".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                let writes: Vec<Write> = std::iter::once(first).chain(queue.try_iter()).collect();
                if let Err(error) = write_and_sync(&writes) {
                    return complete.send(Err(error));
                }
                writes.into_iter().try_for_each(|write| complete.send(Ok(write)))?;
            }
            Ok(())
        })?;
        Ok(SyncWriter { submitted, completed })
    }
}

fn write_and_sync(writes: &[Write]) -> io::Result<()> {
    for same_file in writes.chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file)) {
        for write in same_file {
            write.file.write_at(&write.buffer, write.at)?;
        }
        same_file[0].file.sync()?;
    }
    Ok(())
}

fn stopped() -> io::Error {
    io::Error::other("the journal stopped after a failed write")
}

impl SyncedWriter for SyncWriter {
    fn name(&self) -> &'static str {
        "sync"
    }

    fn submit(&mut self, write: Write) -> io::Result<()> {
        self.submitted
            .send(write)
            .map_err(|_| self.completed.try_recv().ok().and_then(Result::err).unwrap_or_else(stopped))
    }

    fn poll_complete(&mut self, context: &mut Context) -> Poll<io::Result<Write>> {
        self.completed.poll_recv(context).map(|completed| completed.unwrap_or_else(|| Err(stopped())))
    }
}
