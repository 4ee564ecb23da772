//! Synced writes on io_uring. This is the project's only `unsafe` code.
//!
//! The caller's task submits and reaps, so a write costs no hand-off to another thread.

#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::task::{Context, Poll, ready};

use io_uring::{IoUring, Probe, opcode, types};
use rustix::io::ReadWriteFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::os::{OsFile, failed};
use super::{SyncedWriter, Write};

pub struct UringWriter {
    /// Registered at the first poll, when a runtime is sure to be there. Dropped before the ring.
    readiness: Option<AsyncFd<RawFd>>,
    ring: IoUring,
    in_flight: Vec<Write>,
}

impl UringWriter {
    pub fn new() -> io::Result<UringWriter> {
        let ring = IoUring::new(16)?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Write::CODE) {
            return Err(io::Error::new(ErrorKind::Unsupported, "the kernel is too old"));
        }
        Ok(UringWriter { readiness: None, ring, in_flight: Vec::new() })
    }

    fn reap(&mut self) -> Option<io::Result<Write>> {
        let completion = self.ring.completion().next()?;
        let index = self.in_flight.iter().position(|write| write.id == completion.user_data());
        let write = self.in_flight.swap_remove(index.expect("the kernel completes only what was submitted"));
        let error = match usize::try_from(completion.result()) {
            Ok(written) if written == write.buffer.len() => return Some(Ok(write)),
            Ok(_) => ErrorKind::WriteZero.into(),
            Err(_) => io::Error::from_raw_os_error(-completion.result()),
        };
        Some(Err(failed("write", &OsFile::of(&*write.file).path)(error)))
    }
}

impl SyncedWriter for UringWriter {
    fn name(&self) -> &'static str {
        "io-uring"
    }

    fn submit(&mut self, write: Write) -> io::Result<()> {
        let fd = types::Fd(OsFile::of(&*write.file).file.as_raw_fd());
        let len = u32::try_from(write.buffer.len()).map_err(io::Error::other)?;
        let entry = opcode::Write::new(fd, write.buffer.as_ptr(), len)
            .offset(write.at)
            .rw_flags(ReadWriteFlags::DSYNC.bits() as _)
            .build()
            .user_data(write.id);
        // SAFETY: the bytes and the descriptor must outlive the operation. Both go into `in_flight`, where
        // moving the buffer leaves its bytes in place. Only a completion takes them out; `Drop` leaks the rest.
        unsafe { self.ring.submission().push(&entry) }.map_err(io::Error::other)?;
        self.in_flight.push(write);
        loop {
            match self.ring.submit() {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                submitted => return submitted.map(drop),
            }
        }
    }

    fn poll_complete(&mut self, context: &mut Context) -> Poll<io::Result<Write>> {
        loop {
            if let Some(completed) = self.reap() {
                return Poll::Ready(completed);
            }
            let readiness = match &mut self.readiness {
                Some(readiness) => readiness,
                // SAFETY: the descriptor must stay open while it is registered, and the ring is dropped last.
                unset => {
                    unset.insert(unsafe { AsyncFd::register_with_interest(self.ring.as_raw_fd(), Interest::READABLE) }?)
                }
            };
            ready!(readiness.poll_read_ready(context))?.clear_ready();
        }
    }
}

impl Drop for UringWriter {
    fn drop(&mut self) {
        std::mem::forget(std::mem::take(&mut self.in_flight));
    }
}
