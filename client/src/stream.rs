//! A socket with or without TLS. Either way its system calls are large, and a short read means that it is empty.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig, ClientConnection};

use crate::endpoint::Endpoint;
use crate::input::{BATCH_BYTES, Input};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const NO_TLS: &str = "the port does not answer in TLS; if it has none, use stomp:// or amqp://";

pub struct Stream {
    pub socket: TcpStream,
    tls: Option<Box<Tls>>,
}

struct Tls {
    session: ClientConnection,
    /// Read ahead, since rustls asks for 4 KiB at a time.
    records: Input,
}

impl Stream {
    /// The socket blocks.
    pub fn connect(endpoint: &Endpoint) -> Result<Stream> {
        let mut socket = Err(io::Error::other("the host has no address"));
        for address in endpoint.address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let mut socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        let tls = endpoint.tls.clone().map(|config| Tls::start(config, &endpoint.host, &mut socket)).transpose()?;
        Ok(Stream { socket, tls: tls.map(Box::new) })
    }

    /// Whether `write` has work to do even without new bytes.
    pub fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.session.wants_write())
    }

    /// Returns how many of the bytes it took, which is none while it has unsent ones.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            None => self.socket.write(bytes),
            Some(tls) if tls.session.wants_write() => tls.session.write_tls(&mut self.socket).map(|_| 0),
            Some(tls) => tls.session.writer().write(bytes),
        }
    }

    pub fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() || self.has_unsent() {
            bytes = &bytes[self.write(bytes)?..];
        }
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            None => self.socket.read(out),
            Some(tls) => tls.read(&mut self.socket, out),
        }
    }
}

impl Tls {
    fn start(config: Arc<ClientConfig>, host: &str, socket: &mut TcpStream) -> Result<Tls> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
        let mut session = ClientConnection::new(config, name)?;
        session.set_buffer_limit(Some(2 * BATCH_BYTES));
        while session.is_handshaking() {
            session.complete_io(socket).map_err(|error| match error.downcast::<rustls::Error>() {
                Ok(error) => explain(error),
                Err(error) if error.kind() == ErrorKind::WouldBlock => anyhow!(NO_TLS),
                Err(error) => anyhow!(error).context(NO_TLS),
            })?;
        }
        Ok(Tls { session, records: Input::new() })
    }

    fn read(&mut self, socket: &mut TcpStream, out: &mut [u8]) -> io::Result<usize> {
        let (mut filled, mut is_drained) = (0, false);
        while filled < out.len() {
            match self.session.reader().read(&mut out[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(_) if !self.records.unread().is_empty() => {
                    let count = self.session.read_tls(&mut self.records.unread())?;
                    self.records.consume(count);
                    self.session.process_new_packets().map_err(|error| io::Error::other(explain(error)))?;
                }
                Err(_) if is_drained && filled > 0 => break,
                Err(_) => match self.records.fill(socket) {
                    Ok(1..) => is_drained = !self.records.is_full(),
                    Err(error) if filled == 0 => return Err(error),
                    _ => break,
                },
            }
        }
        Ok(filled)
    }
}

fn explain(error: rustls::Error) -> Error {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, DecryptError, UnknownCA};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let meaning = match &error {
        InvalidMessage(_) => NO_TLS,
        // The last two also come where a trusted authority has the name of the real one.
        InvalidCertificate(
            CertificateError::UnknownIssuer
            | CertificateError::BadSignature
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => return anyhow!("the broker's certificate is not trusted; name its authority with --ca-file"),
        InvalidCertificate(_) => "the broker's certificate is not valid",
        AlertReceived(CertificateRequired) => "the broker needs a client certificate; give --cert-file and --key-file",
        AlertReceived(BadCertificate | CertificateExpired | DecryptError | UnknownCA) => {
            "the broker does not accept the client certificate"
        }
        _ => "TLS failed",
    };
    anyhow!("{meaning} ({error})")
}
