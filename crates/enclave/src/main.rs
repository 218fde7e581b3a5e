//! The enclave's `main`: it joins the server to the usercalls, and does nothing else.
//!
//! All that it writes for the host is why it cannot start, or where it panicked.
#![forbid(unsafe_code)]

#[cfg(target_env = "sgx")]
mod sgx;

fn main() -> std::process::ExitCode {
    #[cfg(target_env = "sgx")]
    let Err(cause) = sgx::run();
    #[cfg(not(target_env = "sgx"))]
    let cause = "this program only runs as an enclave image: make one with `cargo xtask build`";
    eprintln!("{cause}");
    std::process::ExitCode::FAILURE
}
