//! Users and certificates for tests.

use std::fs;
use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::amqp::*;
use super::{Broker, Client, Folder, Frame, PATIENCE, run, spillway, wait_until};

/// That of every user whom [`user`] declares.
pub const PASSWORD: &str = "correct horse";
/// For the files that [`Authority::install`] writes. Further keys of `[tls]` may follow it.
pub const TLS: &str = "[tls]\ncert-file = 'server.pem'\nkey-file = 'server.key'\nclient-ca-file = 'ca.pem'\n";

pub fn hash_of(password: &str) -> String {
    run(spillway().args(["user", "hash"]), password).success().trim().to_owned()
}

/// The table of one user.
pub fn user(name: &str, roles: &[&str]) -> String {
    static HASH: LazyLock<String> = LazyLock::new(|| hash_of(PASSWORD));
    format!("[users.{name}]\npassword-hash = '{}'\nroles = {roles:?}\n", *HASH)
}

/// The table that gives one role everything on a match.
pub fn grant_all(pattern: &str, role: &str) -> String {
    let lines = ["send", "consume", "browse", "create", "delete"].map(|name| format!("{name} = ['{role}']\n"));
    format!("[security-settings.'{pattern}']\n{}", lines.concat())
}

impl Broker {
    pub fn connect_as(&self, user: &str) -> Client {
        self.connect_with("1.2", &[("login", user), ("passcode", PASSWORD), ("client-id", "test")])
    }

    /// The AMQP handshake up to the outcome of SASL, and that outcome.
    pub fn try_sasl(&self, mechanism: &str, response: &[u8]) -> (Peer, u8) {
        let mut peer = Peer::connect(&self.amqp);
        let init = SaslInit { mechanism: Symbol(mechanism), initial_response: Some(response), hostname: None };
        assert_eq!(&peer.write_raw(SASL_HEADER).write(&init).read_header(), SASL_HEADER);
        next!(peer, SaslMechanisms);
        let code = next!(peer, SaslOutcome).code;
        (peer, code)
    }

    /// As [`peer`](Self::peer).
    #[track_caller]
    pub fn peer_as(&self, user: &str) -> Peer {
        let (mut peer, code) = self.try_sasl("PLAIN", format!("\0{user}\0{PASSWORD}").as_bytes());
        assert_eq!(code, 0);
        peer.write_raw(AMQP_HEADER).write(&Open { container_id: "test", ..Open::default() }).read_header();
        next!(peer, Open);
        peer.begin(0, WIDE);
        peer
    }

    /// Returns once the broker has taken over this configuration. It needs no login.
    pub fn reload(&self, config: &str) {
        let reloads = || self.log().matches("reloaded the address settings").count();
        let before = reloads();
        fs::write(self.folder.path("next.toml"), config).unwrap();
        fs::rename(self.folder.path("next.toml"), self.folder.path("spillway.toml")).unwrap();
        self.signal(Signal::HUP);
        wait_until("the reload", || reloads() > before);
    }

    /// Starts with a certificate of this authority, for a configuration that has [`TLS`] in it.
    pub fn start_with_tls(authority: &Authority, config: &str) -> Broker {
        let folder = Folder::new(config);
        authority.install(&folder);
        Broker::start_command(folder.serve(), folder)
    }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Identity {
    /// Writes `NAME.pem` and `NAME.key`.
    pub fn save(&self, folder: &Folder, name: &str) {
        fs::write(folder.path(&format!("{name}.pem")), &self.cert).unwrap();
        fs::write(folder.path(&format!("{name}.key")), &self.key).unwrap();
    }
}

impl Authority {
    pub fn generate() -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// It is good for a client with this name, and for a server on this machine.
    pub fn issue(&self, common_name: &str) -> Identity {
        let mut params = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, common_name);
        let key = KeyPair::generate().unwrap();
        Identity { cert: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// Writes `ca.pem`, `server.pem` and `server.key`.
    pub fn install(&self, folder: &Folder) {
        fs::write(folder.path("ca.pem"), self.pem()).unwrap();
        self.issue("server").save(folder, "server");
    }

    /// A socket that trusts only this authority. The handshake comes with the first write.
    pub fn dial(&self, address: &str, identity: Option<&Identity>) -> TlsSocket {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[allow(deprecated, reason = "there is only one provider")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(Identity { cert, key }) => {
                let chain = vec![CertificateDer::from_pem_slice(cert.as_bytes()).unwrap()];
                builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap()).unwrap()
            }
        };
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let connection = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        TlsSocket(BufReader::new(StreamOwned::new(connection, socket)))
    }
}

pub struct TlsSocket(pub BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl TlsSocket {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes).and_then(|()| self.0.get_mut().flush())
    }

    /// Writes a STOMP frame, and reads one.
    pub fn ask(&mut self, frame: Frame) -> io::Result<Frame> {
        self.write(&frame.encode("1.2"))?;
        Frame::read(&mut self.0, "1.2")
    }
}
