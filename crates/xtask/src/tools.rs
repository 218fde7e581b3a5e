//! Finds the tools that tasks need, and installs those that are missing.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, cargo, exists, say, target};

/// It lays out the image, so its version is part of the measurement.
const SGX_TOOLS: &str = "fortanix-sgx-tools@0.6.4";
const VALKEY: &str = "valkey-server=9.1.0";

/// The program that turns an ELF file into an image.
pub fn elf2sgxs() -> Result<PathBuf> {
    let program = dir().join("bin/ftxsgx-elf2sgxs");
    if !program.exists() {
        protoc()?;
        debian("pkg-config", "pkg-config")?;
        if !Command::new("pkg-config").args(["--exists", "openssl"]).status()?.success() {
            apt_install("libssl-dev")?;
        }
        say(format!("building ftxsgx-elf2sgxs from {SGX_TOOLS}, once"));
        let mut install = cargo("install");
        install.args([SGX_TOOLS, "--bin=ftxsgx-elf2sgxs", "--debug", "--root"]).arg(dir());
        install.env_remove("CARGO_TARGET_DIR").run()?;
    }
    Ok(program)
}

/// The folder that holds the source of this compiler's standard library.
pub fn rust_library() -> Result<PathBuf> {
    let library = |prefix: &Path| prefix.join("lib/rustlib/src/rust/library");
    let rustups = library(Command::new("rustc").arg("--print=sysroot").read()?.as_ref());
    let version = Command::new("rustc").arg("--version").read()?;
    let version = version.split(' ').nth(1).context("rustc gives no version")?;
    let prefix = dir().join(format!("rust-src-{version}"));

    if rustups.exists() {
        return Ok(rustups);
    }
    say("installing rust-src with rustup");
    if Command::new("rustup").args(["component", "add", "rust-src"]).run().is_ok()
        && rustups.exists()
    {
        return Ok(rustups);
    }
    if !library(&prefix).exists() {
        conda_install(&prefix, &format!("rust-src={version}"))?;
    }
    say(
        "warning: rust-src is not part of this Rust, so the measurement will depend on this folder",
    );
    Ok(library(&prefix))
}

/// The folder of `valkey-server`, `valkey-cli` and `valkey-benchmark`.
pub fn valkey() -> Result<PathBuf> {
    let prefix = dir().join("valkey");
    if !prefix.join("bin/valkey-server").exists() {
        conda_install(&prefix, VALKEY)?;
    }
    Ok(prefix.join("bin"))
}

pub fn protoc() -> Result<()> {
    debian("protoc", "protobuf-compiler")
}

/// Installs a Debian package, unless its `program` is there.
pub fn debian(program: &str, package: &str) -> Result<()> {
    if exists(program) { Ok(()) } else { apt_install(package) }
}

fn dir() -> PathBuf {
    target().join("tools")
}

fn apt_install(package: &str) -> Result<()> {
    ensure!(exists("apt-get"), "there is no apt-get: install what Debian calls {package}");
    say(format!("installing {package} with apt-get"));
    let is_root = Command::new("id").arg("-u").read()? == "0";
    let apt = |arguments: &[&str]| {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-q"]).args(arguments).run()
    };
    let install = || apt(&["install", "-y", "--no-install-recommends", package]);
    // A fresh machine has no package lists, or stale ones.
    install()
        .or_else(|_| apt(&["update"]).and_then(|()| install()))
        .with_context(|| format!("cannot install {package}: install it as root, and try again"))
}

fn conda_install(prefix: &Path, package: &str) -> Result<()> {
    ensure!(
        exists("micromamba"),
        "{package} comes from conda-forge, and micromamba is missing: install micromamba and put \
         it on the PATH, or install that package in {}",
        prefix.display()
    );
    say(format!("installing {package} from conda-forge"));
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]);
    create.arg("--prefix").arg(prefix).arg(package).run()
}
