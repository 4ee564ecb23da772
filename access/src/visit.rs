//! The way of one connection from its socket, through TLS, to its login.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout_at;
use tokio_util::either::Either;

use crate::forwarding::Visitor;
use crate::gate::{Denied, Gate, Password, Seat, User};
use crate::tls::{Stream, starts_tls};

/// One connection, for as long as it is open.
pub struct Visit {
    gate: Arc<Gate>,
    pub source: IpAddr,
    /// By when it must have logged in.
    pub deadline: Instant,
    pub is_tls: bool,
    /// The common name of its client certificate.
    certified: Option<String>,
    /// Why it cannot log in, whoever it is. It is let that far so that it can be told in its own protocol.
    pub obstacle: Option<Denied>,
    /// Its part of `limits.connections`.
    pub(crate) place: Option<OwnedSemaphorePermit>,
}

impl Visit {
    pub(crate) fn new(gate: Arc<Gate>, source: IpAddr) -> Visit {
        let deadline = Instant::now() + gate.limits().handshake_timeout;
        Visit { gate, source, deadline, is_tls: false, certified: None, obstacle: None, place: None }
    }

    /// Does the TLS handshake, if the broker has a certificate and the client begins one.
    pub async fn secure(&mut self, socket: TcpStream) -> io::Result<Stream> {
        let Some(tls) = self.gate.tls() else { return Ok(Either::Left(socket)) };
        let deadline = self.deadline.into();
        if !timeout_at(deadline, starts_tls(&socket)).await?? {
            self.obstacle = (!tls.allows_plaintext).then_some(Denied::NeedsTls).or(self.obstacle.take());
            return Ok(Either::Left(socket));
        }
        let (stream, certified) = timeout_at(deadline, tls.accept(socket)).await??;
        (self.is_tls, self.certified) = (true, certified);
        Ok(stream)
    }

    /// What another node needs to know to go on with it.
    pub fn visitor(&self, peer: SocketAddr) -> Visitor {
        Visitor { peer, is_tls: self.is_tls, certified: self.certified.clone() }
    }

    /// Goes on with a visit that has begun at another node.
    pub fn resuming(self, visitor: Visitor) -> Visit {
        Visit { is_tls: visitor.is_tls, certified: visitor.certified, ..self }
    }

    /// Where AMQP clients can reach the cluster's nodes.
    pub fn alternatives(&self) -> Vec<String> {
        self.gate.advertised()
    }

    /// It speaks plaintext on a port that takes only TLS.
    pub fn lacks_tls(&self) -> bool {
        matches!(self.obstacle, Some(Denied::NeedsTls))
    }

    pub fn has_users(&self) -> bool {
        self.gate.has_users()
    }

    pub fn knows(&self, user: &str) -> bool {
        self.gate.user(user).is_some()
    }

    /// The user that its client certificate names.
    pub fn certified_user(&self) -> Option<Arc<User>> {
        self.gate.user(self.certified.as_ref()?)
    }

    /// Goes by the password, or without one by the certificate. A broker without users takes anybody, as nobody.
    pub fn identify(
        &self,
        password: Option<Password>,
    ) -> impl Future<Output = Result<Option<Arc<User>>, Denied>> + Send + use<> {
        let (gate, source) = (self.gate.clone(), self.source);
        let (obstacle, certified) = (self.obstacle.clone(), self.certified_user());
        async move {
            match (obstacle, password) {
                (Some(obstacle), _) => Err(obstacle),
                _ if !gate.has_users() => Ok(None),
                (_, Some(password)) => gate.check(source, password).await.map(Some),
                (_, None) => certified.map(Some).ok_or(Denied::NoLogin),
            }
        }
    }

    /// As [`identify`](Self::identify), and counts the connection as one of its user's.
    pub fn log_in(&self, password: Option<Password>) -> impl Future<Output = Result<Seat, Denied>> + Send + use<> {
        let (gate, identified) = (self.gate.clone(), self.identify(password));
        async move { gate.seat(identified.await?) }
    }
}
