//! Where a server is, how to log in, and whom to trust. No message here quotes a URL, since a URL
//! may hold a password.

use std::fmt::{self, Display};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use zeroize::Zeroizing;

use crate::error::Error;

const DEFAULT_PORT: u16 = 6379;

/// What the user says about a server.
#[derive(Default)]
pub struct Endpoint {
    /// `redis[s]://[USER[:PASSWORD]@]HOST[:PORT][/DB]`, or for a source, the path of an RDB file.
    pub url: String,
    /// Holds a password, which takes the place of the URL's.
    pub password_file: Option<PathBuf>,
    /// The CA certificates to trust, in place of the public ones.
    pub ca: Option<PathBuf>,
    /// A client certificate, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// One end of the import.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Source,
    Store,
}

/// An [`Endpoint`] whose URL is parsed and whose files are read.
#[derive(Clone)]
pub struct Server {
    pub side: Side,
    pub host: ServerName<'static>,
    pub port: u16,
    /// The database that its URL names.
    pub db: Option<u32>,
    pub user: Option<Vec<u8>>,
    pub password: Option<Zeroizing<Vec<u8>>>,
    pub tls: Option<TlsConnector>,
}

impl Side {
    /// This side's form of a flag that both have.
    pub fn flag(self, name: &str) -> String {
        match self {
            Self::Source => format!("--source-{name}"),
            Self::Store => format!("--{name}"),
        }
    }

    fn password_variable(self) -> &'static str {
        match self {
            Self::Source => "SEALKV_SOURCE_PASSWORD",
            Self::Store => "SEALKV_PASSWORD",
        }
    }
}

impl Display for Side {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Source { "the source" } else { "the store" })
    }
}

impl Server {
    /// The password is the file's, or else the URL's, or else the environment's.
    pub fn new(side: Side, endpoint: &Endpoint) -> Result<Self, Error> {
        let mut server = Self::from_url(side, &endpoint.url)
            .map_err(|why| Error::Usage(format!("{side}'s URL {why}")))?;
        if let Some(file) = &endpoint.password_file {
            let mut password = read(file)?;
            // An editor or `echo` ends the line.
            password.pop_if(|last| *last == b'\n');
            password.pop_if(|last| *last == b'\r');
            server.password = Some(password);
        } else if server.password.is_none() {
            let password = env::var_os(side.password_variable()).filter(|it| !it.is_empty());
            server.password = password.map(|password| password.into_vec().into());
        }
        if endpoint.url.starts_with("rediss://") {
            server.tls = Some(Arc::new(tls_config(side, endpoint)?).into());
        } else if endpoint.ca.is_some() || endpoint.identity.is_some() {
            let mistake = "certificates are for TLS: start the source's URL with rediss://";
            return Err(Error::Usage(mistake.into()));
        }
        Ok(server)
    }

    /// Another node of its cluster, with the same login and trust.
    pub fn at(&self, (host, port): &(String, u16)) -> Result<Self, Error> {
        let bad = |_| Error::Server(format!("{self} gives a bad name for a node of its cluster"));
        Ok(Self { host: host.clone().try_into().map_err(bad)?, port: *port, ..self.clone() })
    }

    fn from_url(side: Side, url: &str) -> Result<Self, &'static str> {
        let rest = match (url.split_once("://"), side) {
            (Some(("rediss", rest)), _) | (Some(("redis", rest)), Side::Source) => rest,
            (_, Side::Source) => return Err("must start with redis:// or rediss://"),
            (_, Side::Store) => {
                return Err("must start with rediss://, since a store has only TLS");
            }
        };
        // People paste passwords with `/`, `?` or `#` unescaped. A URL parser would end the host
        // there, and take part of the password for a host or a port. So it never sees the login.
        let (login, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decode = |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).collect());
        let (user, password) = (decode(user), decode(password).map(Zeroizing::new));

        let url = redis::parse_redis_url(&format!("redis://{address}"))
            .ok_or("has a bad port or host name (an IPv6 address goes in brackets)")?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err("must end at the port or the database: options are flags");
        }
        let db = Some(url.path().trim_matches('/')).filter(|it| !it.is_empty()).map(str::parse);
        let db = db
            .transpose()
            .map_err(|_| "must end at the port or the database, which is a number")?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let host = host.to_owned().try_into().map_err(|_| "has a bad host name")?;
        Ok(Self {
            side,
            host,
            port: url.port().unwrap_or(DEFAULT_PORT),
            db,
            user,
            password,
            tls: None,
        })
    }
}

impl Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} at {}:{}", self.side, self.host.to_str(), self.port)
    }
}

fn tls_config(side: Side, endpoint: &Endpoint) -> Result<ClientConfig, Error> {
    let mut roots = RootCertStore::empty();
    match &endpoint.ca {
        Some(file) => {
            let add = |certificate| roots.add(certificate).map_err(unusable(file));
            certificates(file)?.into_iter().try_for_each(add)?;
        }
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    let provider = match side {
        // Hosted servers often have only TLS 1.2.
        Side::Source => Arc::new(rustls_graviola::default_provider()),
        Side::Store => sealkv_attest::tls_provider(),
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("both providers have suites for TLS 1.3")
        .with_root_certificates(roots);
    let Some((certificate, key_file)) = &endpoint.identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(&read(key_file)?).map_err(unusable(key_file))?;
    builder.with_client_auth_cert(certificates(certificate)?, key).map_err(unusable(key_file))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_slice_iter(&read(file)?)
        .collect::<Result<Vec<_>, _>>()
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(unusable(file))
}

/// Text as UTF-8, with no byte order mark. Other bytes stay as they are, as a password may be binary.
fn read(file: &Path) -> Result<Zeroizing<Vec<u8>>, Error> {
    let bytes = Zeroizing::new(fs::read(file).map_err(unusable(file))?);
    Ok(sealkv_text::read_from(&bytes[..]).map_or(bytes, |text| text.into_bytes().into()))
}

fn unusable<E: Display>(file: &Path) -> impl Fn(E) -> Error {
    move |error| {
        Error::Usage(format!(
            "cannot use {}: {error}; check the path, and what the file holds",
            file.display()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(url: &str) -> String {
        let server = Server::from_url(Side::Source, url).unwrap();
        let [user, password] = [server.user.as_ref(), server.password.as_deref()]
            .map(|part| part.map_or("-".into(), |part| part.escape_ascii().to_string()));
        format!("{user} {password} {} {}", server.host.to_str(), server.port)
    }

    #[test]
    fn every_part_of_a_url_but_the_host_is_optional() {
        assert_eq!(parts("redis://kv"), "- - kv 6379");
        assert_eq!(parts("rediss://ann@[::1]"), "ann - ::1 6379");
        assert_eq!(parts("redis://:secret@[::1]:7/"), "- secret ::1 7");
        assert_eq!(parts("redis://a%3Ab:p@s/s:%ff@127.0.0.1:7"), r"a:b p@s/s:\xff 127.0.0.1 7");
        assert_eq!(parts("redis://ann:12#a?b@my_redis_1"), "ann 12#a?b my_redis_1 6379");
        assert_eq!(parts("redis://0.0.0.0:7"), "- - 0.0.0.0 7");
    }

    #[test]
    fn a_url_with_no_host_or_with_options_is_refused() {
        let why = |url| Server::from_url(Side::Source, url).err().unwrap();
        assert!(why("redis://").contains("bad host name"));
        assert!(why("redis://kv:65536").contains("bad port"));
        assert!(why("redis://::1").contains("brackets"));
        for url in ["redis://kv/two", "redis://kv?protocol=3", "rediss://kv/#insecure"] {
            assert!(why(url).contains("must end at the port"), "{url}");
        }
    }

    #[test]
    fn a_password_file_may_be_text_as_any_editor_saves_it_or_other_bytes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let password = |contents: &[u8]| {
            fs::write(&file, contents).unwrap();
            let (url, password_file) = ("redis://kv".into(), Some(file.path().into()));
            let endpoint = Endpoint { url, password_file, ..Endpoint::default() };
            Server::new(Side::Source, &endpoint).unwrap().password.unwrap().to_vec()
        };
        for contents in [&b"pw\n"[..], b"\xef\xbb\xbfpw\r\n", b"\xff\xfep\0w\0\r\0\n\0"] {
            assert_eq!(password(contents), b"pw");
        }
        assert_eq!(password(b"p\xffw\n"), b"p\xffw");
    }
}
