//! Reads a socket in large pieces for rustls, which asks for 4 KiB at a time. An idle connection keeps no buffer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

const SIZE: usize = 64 * 1024;

pub struct ReadAhead {
    socket: TcpStream,
    bytes: Vec<u8>,
    taken: usize,
}

impl ReadAhead {
    pub fn new(socket: TcpStream) -> ReadAhead {
        ReadAhead { socket, bytes: Vec::new(), taken: 0 }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        let ReadAhead { socket, bytes, taken } = self.get_mut();
        if bytes.is_empty() {
            ready!(socket.poll_read_ready(context))?;
            let mut fresh = Vec::with_capacity(SIZE);
            ready!(poll_read_buf(Pin::new(socket), context, &mut fresh))?;
            *bytes = fresh;
        }
        let len = out.remaining().min(bytes.len() - *taken);
        out.put_slice(&bytes[*taken..][..len]);
        *taken += len;
        if *taken == bytes.len() {
            (*bytes, *taken) = (Vec::new(), 0);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        all: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, all)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
