//! Two nodes agree on a version, and prove to each other that they know the secret, which never travels.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use socket2::{SockRef, TcpKeepalive};
use spillway_access::{ClientTls, Gate, Stream};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::frames::{self, Purpose, malformed};
use crate::timing::HANDSHAKE;
use crate::types::NodeId;

/// The versions of the protocol, records included, that this program speaks. The first two frames never change.
const VERSIONS: RangeInclusive<u32> = 1..=1;
const MAGIC: [u8; 8] = *b"SPILLWAY";

type Nonce = [u8; 16];

#[derive(Serialize, Deserialize)]
struct Challenge {
    magic: [u8; 8],
    versions: RangeInclusive<u32>,
    nonce: Nonce,
}

#[derive(Serialize, Deserialize)]
struct Signed {
    version: u32,
    nonce: Nonce,
    content: Vec<u8>,
    proof: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub from: NodeId,
    /// Refused by any other node, such as one of the same name that has lost its data.
    pub to: Option<NodeId>,
    pub purpose: Purpose,
}

pub struct Trust {
    key: hmac::Key,
    /// Without it, nodes speak plaintext.
    tls: Option<ClientTls>,
    gate: Arc<Gate>,
}

/// A node that has proved itself, and awaits the verdict on its request.
pub struct Caller {
    stream: Stream,
    nonce: Nonce,
}

fn nonce() -> io::Result<Nonce> {
    Ok(generate(&SystemRandom::new()).map_err(|_| io::Error::other("the system has no randomness"))?.expose())
}

fn configure(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));
    SockRef::from(socket).set_tcp_keepalive(&keepalive)
}

fn unanswered() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "no answer; it is away, or only one of the two has cluster.ca-file")
}

fn other_secret() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "the two have different secrets in cluster.secret-file")
}

impl Trust {
    pub fn new(secret: &[u8], tls: Option<ClientTls>, gate: Arc<Gate>) -> Trust {
        Trust { key: hmac::Key::new(hmac::HMAC_SHA256, secret), tls, gate }
    }

    /// `role` keeps a proof from being sent back to the one who made it.
    fn sign(&self, role: u8, challenge: Nonce, version: u32, value: &impl Serialize) -> io::Result<Signed> {
        let (nonce, content) = (nonce()?, postcard::to_stdvec(value).map_err(io::Error::other)?);
        let mut signed = Signed { version, nonce, content, proof: Vec::new() };
        signed.proof = hmac::sign(&self.key, &signed.message(role, challenge)).as_ref().to_vec();
        Ok(signed)
    }

    fn verify<T: for<'a> Deserialize<'a>>(&self, role: u8, challenge: Nonce, signed: &Signed) -> io::Result<T> {
        hmac::verify(&self.key, &signed.message(role, challenge), &signed.proof).map_err(|_| other_secret())?;
        postcard::from_bytes(&signed.content).map_err(malformed)
    }

    /// `address` is looked up each time, since a node may come back elsewhere.
    pub async fn dial(&self, address: &str, request: Request) -> io::Result<Stream> {
        let dial = async {
            let socket = TcpStream::connect(address).await?;
            configure(&socket)?;
            let mut stream = match &self.tls {
                Some(tls) => tls.connect(socket, address).await?,
                None => Stream::Left(socket),
            };
            let challenge: Challenge = frames::read(&mut stream).await?;
            let version = *challenge.versions.end().min(VERSIONS.end());
            if challenge.magic != MAGIC || version < *challenge.versions.start().max(VERSIONS.start()) {
                let theirs = challenge.versions;
                return Err(io::Error::other(format!("it speaks the versions {theirs:?}, and this node {VERSIONS:?}")));
            }
            let signed = self.sign(0, challenge.nonce, version, &request)?;
            frames::write(&mut stream, &signed).await?;
            let verdict: Result<(), String> = self.verify(1, signed.nonce, &frames::read(&mut stream).await?)?;
            verdict.map(|()| stream).map_err(io::Error::other)
        };
        timeout(HANDSHAKE, dial).await.map_err(|_| unanswered())?
    }

    pub async fn challenge(&self, socket: TcpStream) -> io::Result<(Caller, Request)> {
        let challenge = async {
            configure(&socket)?;
            let mut visit = self.gate.visit(socket.peer_addr()?.ip());
            let mut stream = if self.tls.is_some() { visit.secure(socket).await? } else { Stream::Left(socket) };
            if visit.is_tls != self.tls.is_some() {
                return Err(io::Error::other("it does not speak TLS"));
            }
            let nonce = nonce()?;
            frames::write(&mut stream, &Challenge { magic: MAGIC, versions: VERSIONS, nonce }).await?;
            let signed: Signed = frames::read(&mut stream).await?;
            match self.verify(0, nonce, &signed) {
                Ok(request) if VERSIONS.contains(&signed.version) => {
                    Ok((Caller { stream, nonce: signed.nonce }, request))
                }
                refused => {
                    // Without a proof, which would help to guess at the secret. The caller takes it for a wrong one.
                    frames::write(&mut stream, &Signed { proof: Vec::new(), ..signed }).await?;
                    Err(refused.err().unwrap_or_else(|| malformed("its version is unknown")))
                }
            }
        };
        timeout(HANDSHAKE, challenge).await.map_err(|_| unanswered())?
    }

    pub async fn answer(&self, mut caller: Caller, verdict: Result<(), &str>) -> io::Result<Stream> {
        frames::write(&mut caller.stream, &self.sign(1, caller.nonce, *VERSIONS.end(), &verdict)?).await?;
        Ok(caller.stream)
    }
}

impl Signed {
    fn message(&self, role: u8, challenge: Nonce) -> Vec<u8> {
        [&[role][..], &challenge, &self.version.to_le_bytes(), &self.nonce, &self.content].concat()
    }
}
