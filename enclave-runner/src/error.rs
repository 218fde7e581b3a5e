//! Why a server did not start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use sealkv_server::MAX_WORKERS;

/// Why a server did not start. Each message is one line, with the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StartError {
    #[error(transparent)]
    Machine(#[from] Lack),

    #[error("cannot run {asked} workers: choose from 1 to {MAX_WORKERS}")]
    Workers { asked: usize },

    #[error(
        "cannot run {asked} workers in an image with {threads} threads: run fewer, or rebuild it \
         with `cargo xtask build --threads {asked}`"
    )]
    Threads { asked: usize, threads: usize },

    #[error("cannot listen on {address}: {cause}: {}", listen_fix(.cause))]
    Listen { address: SocketAddr, cause: io::Error },

    #[error("cannot use the image {path:?}: {cause}: `cargo xtask build` makes one")]
    Image { path: PathBuf, cause: String },

    #[error("cannot use the signature {path:?}: {cause}: `sealkv sign` makes one")]
    Signature { path: PathBuf, cause: String },

    #[error("cannot keep memory in {path:?}: {cause}: name a folder that this user may write to")]
    MemoryDir { path: PathBuf, cause: io::Error },

    #[error("another server keeps its memory in {path:?}: stop it, or name another folder")]
    MemoryDirInUse { path: PathBuf },

    #[error("cannot keep data in {path:?}: {cause}: name a folder that this user may write to")]
    DataDir { path: PathBuf, cause: io::Error },

    #[error("another server keeps its data in {path:?}: stop it, or name another folder")]
    DataDirInUse { path: PathBuf },

    #[error("cannot {action}: {cause}: check this process's limits with `ulimit -a`")]
    System { action: &'static str, cause: io::Error },

    #[error("{0}")]
    Enclave(String),
}

/// Something that this machine does not offer.
#[derive(Debug, thiserror::Error)]
#[error("{cause}: {fix}")]
pub struct Lack {
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub fix: &'static str,
}

pub(crate) fn lack(cause: impl Into<String>, fix: &'static str) -> Lack {
    Lack { cause: cause.into(), fix }
}

impl StartError {
    pub(crate) fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }
}

fn listen_fix(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "stop the program that uses the port, or choose another port",
        io::ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => "choose an address that this machine has",
    }
}
