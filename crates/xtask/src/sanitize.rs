//! `cargo xtask sanitize`: the tests that reach `unsafe` code, under AddressSanitizer.

use anyhow::Result;

use crate::shell::{Run, cargo, say, target};

/// The three crates with `unsafe` code at run time, and the one that drives untrusted memory hardest.
const PACKAGES: [&str; 4] =
    ["sealkv-boundary", "sealkv-bytes", "sealkv-runner", "sealkv-secure-cache"];

pub fn run() -> Result<()> {
    say("building and running tests under AddressSanitizer");
    let mut test = cargo("test");
    // With a target named, build scripts and macros are left alone.
    test.args(["--target=x86_64-unknown-linux-gnu", "--lib", "--tests"]);
    test.args(PACKAGES.map(|package| format!("--package={package}")));
    test.env("CARGO_TARGET_DIR", target().join("sanitize"));
    // The flag is unstable, but its runtime comes with the stable compiler.
    test.env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", "-Zsanitizer=address -Ctarget-feature=+aes")
        .run()
}
