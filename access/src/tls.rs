//! TLS from PEM files, for those who listen and those who dial.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;

use crate::read_ahead::ReadAhead;

const HANDSHAKE_RECORD: u8 = 0x16;

pub type Stream = Either<TcpStream, Box<TlsStream<ReadAhead>>>;

/// Never holds any of a file's content.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

fn problem_with(path: &Path, problem: impl Display) -> TlsError {
    TlsError(format!("{}: {problem}", path.display()))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerTlsFiles {
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub client_ca_file: Option<PathBuf>,
    pub require_client_cert: bool,
    pub allow_plaintext: bool,
}

#[derive(Clone)]
pub struct ServerTls {
    acceptor: TlsAcceptor,
    pub(crate) allows_plaintext: bool,
}

impl ServerTlsFiles {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.cert_file, &self.key_file, &self.client_ca_file].into_iter().flatten()
    }

    /// `None` where nothing asks for TLS. Blocks.
    pub fn load(&self) -> Result<Option<ServerTls>, TlsError> {
        let (cert_file, key_file) = match (&self.cert_file, &self.key_file) {
            (Some(cert_file), Some(key_file)) => (cert_file, key_file),
            _ if *self == ServerTlsFiles::default() => return Ok(None),
            _ => return Err(TlsError("[tls] needs both cert-file and key-file".into())),
        };
        if self.require_client_cert && (self.client_ca_file.is_none() || self.allow_plaintext) {
            return Err(TlsError("tls.require-client-cert needs client-ca-file, and rules out allow-plaintext".into()));
        }
        let verifier = match &self.client_ca_file {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(authorities(path)?), provider());
                let builder = if self.require_client_cert { builder } else { builder.allow_unauthenticated() };
                builder.build().map_err(|error| problem_with(path, error))?
            }
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config = (builder.expect("ring has the default versions").with_client_cert_verifier(verifier))
            .with_single_cert(certificates(cert_file)?, key(key_file)?)
            .map_err(|error| mismatch(cert_file, key_file, error))?;
        config.ignore_client_order = true;
        Ok(Some(ServerTls { acceptor: Arc::new(config).into(), allows_plaintext: self.allow_plaintext }))
    }
}

impl ServerTls {
    /// Also returns the common name of the client's certificate.
    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Option<String>)> {
        let stream = self.acceptor.accept(ReadAhead::new(socket)).await?;
        let name = stream.get_ref().1.peer_certificates().and_then(|chain| common_name(chain.first()?));
        Ok((Either::Right(Box::new(stream.into())), name))
    }
}

/// Without `ca_file`, it trusts what the system trusts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientTls {
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl ClientTls {
    /// Blocks.
    pub fn load(&self) -> Result<Arc<ClientConfig>, TlsError> {
        let roots = self.ca_file.as_deref().map_or_else(|| Ok(system_authorities()), authorities)?;
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("ring has the default versions").with_root_certificates(roots);
        Ok(Arc::new(match (&self.cert_file, &self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert_file), Some(key_file)) => builder
                .with_client_auth_cert(certificates(cert_file)?, key(key_file)?)
                .map_err(|error| mismatch(cert_file, key_file, error))?,
            _ => return Err(TlsError("a client certificate needs both its cert file and its key file".into())),
        }))
    }

    /// Reads the files each time, so a renewed certificate needs no restart. `target` is `host:port`.
    pub async fn connect(&self, socket: TcpStream, target: &str) -> io::Result<Stream> {
        let host = target.rsplit_once(':').map_or(target, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let files = self.clone();
        let config = tokio::task::spawn_blocking(move || files.load()).await?.map_err(io::Error::other)?;
        let stream = TlsConnector::from(config).connect(name, ReadAhead::new(socket)).await?;
        Ok(Either::Right(Box::new(stream.into())))
    }
}

pub(crate) async fn starts_tls(socket: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    socket.peek(&mut first).await.map(|_| first == [HANDSHAKE_RECORD])
}

/// Copies the first bytes that have come, and leaves them to be read.
pub async fn peek(stream: &mut Stream, start: &mut [u8]) -> io::Result<usize> {
    match stream {
        Either::Left(socket) => socket.peek(start).await,
        Either::Right(tls) => io::Read::read(&mut tls.fill_buf().await?, start),
    }
}

/// AES-128 comes first: processors do it a third faster than AES-256.
fn provider() -> Arc<CryptoProvider> {
    use rustls::CipherSuite::*;
    let fastest =
        [TLS13_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256];
    #[allow(deprecated, reason = "the other provider makes the build need more than a C compiler")]
    let mut provider = ring::default_provider();
    provider.cipher_suites.sort_by_key(|suite| !fastest.contains(&suite.suite()));
    Arc::new(provider)
}

fn read(path: &Path) -> Result<String, TlsError> {
    let text =
        std::fs::read_to_string(path).map_err(|error| problem_with(path, format!("cannot read it as PEM: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect();
    (found.ok().filter(|found| !found.is_empty()))
        .ok_or_else(|| problem_with(path, "expected PEM certificates, each from a line -----BEGIN CERTIFICATE-----"))
}

fn key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_slice(read(path)?.as_bytes())
        .map_err(|_| problem_with(path, "expected a PEM private key without a passphrase"))
}

fn mismatch(cert_file: &Path, key_file: &Path, error: rustls::Error) -> TlsError {
    problem_with(key_file, format!("cannot be used with the first certificate in {}: {error}", cert_file.display()))
}

fn authorities(path: &Path) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|one| roots.add(one)).map_err(|error| problem_with(path, error))?;
    Ok(roots)
}

fn system_authorities() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// A subject with several names nobody.
fn common_name(certificate: &CertificateDer) -> Option<String> {
    let subject = x509_cert::Certificate::from_der(certificate).ok()?.tbs_certificate.subject;
    let mut names = subject.0.iter().flat_map(|part| part.0.iter()).filter(|part| part.oid == COMMON_NAME);
    let only = names.next().filter(|_| names.next().is_none())?;
    str::from_utf8(only.value.value()).ok().map(str::to_owned)
}
