//! The TLS connection to an enclave, before and after its evidence is checked.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme};

use crate::{Evidence, Refusal, Verifier};
use sealkv_attest::{EVIDENCE_NAME, tls_provider};

/// For connecting, for the whole handshake, and for each write.
const TIMEOUT: Duration = Duration::from_secs(10);
/// rustls reads a few KiB at a time. After this many bytes, more may be waiting.
const LONG_READ: usize = 1024;
/// So one busy peer cannot hold up the others.
const MOST_READS: usize = 256;

/// What carries a connection's bytes.
pub trait Socket: Read + Write + Send {
    /// Has reads fail with `WouldBlock` or `TimedOut` once they have waited this long.
    fn set_patience(&mut self, wait: Duration) -> io::Result<()>;
}

/// A connection whose peer has proved nothing yet.
pub struct Handshake {
    link: Link,
    began: Instant,
}

/// A connection whose peer holds the key of the certificate that it showed. No more is known.
pub struct Presented {
    link: Link,
    certificate: Vec<u8>,
}

/// A connection that ends inside an enclave whose evidence passed.
pub struct Channel {
    link: Link,
    evidence: Evidence,
}

impl Handshake {
    /// Asks for the evidence. A keeper passes its own certificate.
    pub fn begin(
        socket: Box<dyn Socket>,
        client: Option<Arc<CertifiedKey>>,
        now: Instant,
    ) -> io::Result<Self> {
        let name = ServerName::try_from(EVIDENCE_NAME).expect("a valid name");
        let mut tls = ClientConnection::new(config(client), name).map_err(io::Error::other)?;
        tls.set_buffer_limit(None);
        let mut link = Link { tls, socket };
        link.flush()?;
        Ok(Self { link, began: now })
    }

    /// Takes in what arrives within `wait`, which may end the handshake.
    pub fn advance(
        mut self,
        now: Instant,
        wait: Duration,
    ) -> io::Result<ControlFlow<Presented, Self>> {
        let Some(left) = TIMEOUT.checked_sub(now - self.began) else {
            return Err(io::Error::new(ErrorKind::TimedOut, "the TLS handshake timed out"));
        };
        self.link.fill(wait.min(left))?;
        if self.link.tls.is_handshaking() {
            return Ok(ControlFlow::Continue(self));
        }
        let certificate = self.link.tls.peer_certificates().and_then(<[_]>::first);
        let certificate = certificate.ok_or(io::Error::other("it showed no certificate"))?.to_vec();
        Ok(ControlFlow::Break(Presented { link: self.link, certificate }))
    }
}

impl Presented {
    /// Connects to `HOST:PORT`, and goes through a whole [`Handshake`].
    pub fn dial(address: &str, client: Option<Arc<CertifiedKey>>) -> io::Result<Self> {
        let mut handshake = Handshake::begin(connect(address)?, client, Instant::now())?;
        loop {
            match handshake.advance(Instant::now(), TIMEOUT)? {
                ControlFlow::Break(presented) => return Ok(presented),
                ControlFlow::Continue(unfinished) => handshake = unfinished,
            }
        }
    }

    /// Checks the evidence as of `now`. A refusal closes the connection.
    pub fn verify(self, verifier: &Verifier, now: SystemTime) -> Result<Channel, Refusal> {
        Ok(Channel { evidence: verifier.verify(&self.certificate, now)?, link: self.link })
    }
}

impl Channel {
    /// What is known about the peer.
    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// Sends all of `bytes`.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.link.tls.writer().write_all(bytes)?;
        self.link.flush()
    }

    /// Appends what arrives within `wait`, which may be nothing. A closed connection is an error.
    pub fn receive(&mut self, into: &mut Vec<u8>, mut wait: Duration) -> io::Result<()> {
        for _ in 0..MOST_READS {
            let len = if self.link.tls.wants_read() { self.link.fill(wait)? } else { 0 };
            match self.link.tls.reader().read_to_end(into) {
                Ok(0) => return Err(closed()),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ if len < LONG_READ => break,
                _ => wait = Duration::ZERO,
            }
        }
        Ok(())
    }
}

struct Link {
    tls: ClientConnection,
    socket: Box<dyn Socket>,
}

impl Link {
    /// Reads from the socket once, and returns how many bytes came.
    fn fill(&mut self, wait: Duration) -> io::Result<usize> {
        self.socket.set_patience(wait)?;
        let len = match self.tls.read_tls(&mut self.socket) {
            Ok(0) => return Err(closed()),
            Ok(len) => len,
            Err(error) if is_transient(&error) => return Ok(0),
            Err(error) => return Err(error),
        };
        self.tls
            .process_new_packets()
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, format!("TLS: {error}")))?;
        self.flush().map(|()| len)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            match self.tls.write_tls(&mut self.socket) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection")
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

/// Opens a socket to `HOST:PORT`.
pub fn connect(address: &str) -> io::Result<Box<dyn Socket>> {
    let mut result = Err(io::Error::other("the name has no address"));
    for address in address.to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    let socket = result?;
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    Ok(Box::new(socket))
}

impl Socket for TcpStream {
    fn set_patience(&mut self, wait: Duration) -> io::Result<()> {
        self.set_read_timeout(Some(wait.max(Duration::from_millis(1))))
    }
}

fn config(client: Option<Arc<CertifiedKey>>) -> Arc<ClientConfig> {
    let provider = tls_provider();
    let verifier = Arc::new(ProofOfKey(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the provider has TLS 1.3 suites")
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match client {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    };
    // A resumed handshake would show no evidence.
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

/// Checks only that the peer holds its certificate's key. [`Presented::verify`] does the rest.
#[derive(Debug)]
struct ProofOfKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for ProofOfKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
