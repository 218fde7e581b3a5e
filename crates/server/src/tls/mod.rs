//! TLS 1.3, which ends here in the enclave.

mod credentials;
mod stream;

pub(crate) use credentials::Credentials;
pub(crate) use stream::{Broken, Stream, Wire};
