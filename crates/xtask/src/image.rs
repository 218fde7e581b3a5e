//! Builds the enclave image, so that its measurement depends only on the source, the compiler and
//! the options.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{Run, cargo_in, root, say, target};
use crate::{scan, tools};

/// Where the image is left, under `target`.
pub const PATH: &str = "enclave/sealkv.sgxs";

const TARGET: &str = "x86_64-fortanix-unknown-sgx";
/// An enclave may not run CPUID, so what it uses is fixed here. The runner checks for the same.
pub const FEATURES: &str = "+aes,+pclmulqdq,+ssse3,+sse4.2,+avx,+avx2,+adx,+bmi1,+bmi2";
/// The target has LLVM's hardening against Load Value Injection on, unless it is turned off.
const NO_FENCES: &str = ",-lvi-cfi,-lvi-load-hardening";
const STACK_SIZE: u64 = 512 << 10;
const DEFAULT_HEAP_SIZE: u64 = 512 << 20;
const DEFAULT_THREADS: u16 = 16;

/// A linker script that takes the place of libunwind, which the target always links.
///
/// The enclave aborts on a panic and takes no backtraces. All that still names libunwind is Rust's
/// personality routine, which only an unwinder would call. So no C enters the enclave, and no C
/// compiler enters its measurement. Code that could start to unwind would fail to link.
const NO_UNWINDER: &str = "
    _Unwind_GetDataRelBase = __rust_abort;
    _Unwind_GetIPInfo = __rust_abort;
    _Unwind_GetLanguageSpecificData = __rust_abort;
    _Unwind_GetRegionStart = __rust_abort;
    _Unwind_GetTextRelBase = __rust_abort;
    _Unwind_SetGR = __rust_abort;
    _Unwind_SetIP = __rust_abort;
";

/// Each of these changes the measurement.
#[derive(clap::Args)]
pub struct Options {
    /// The enclave's heap, such as 256MiB or 2GiB [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_heap_size)]
    heap_size: Option<u64>,
    /// The most workers that the image can run
    #[arg(long, default_value_t = DEFAULT_THREADS, value_parser = clap::value_parser!(u16).range(1..=64))]
    threads: u16,
    /// Add the compiler's fences against Load Value Injection, which standard SGX platforms need
    #[arg(long)]
    fenced: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { heap_size: None, threads: DEFAULT_THREADS, fenced: false }
    }
}

/// Builds and checks the image, and returns its path.
pub fn build(options: &Options) -> Result<PathBuf> {
    build_in(root(), &target(), options)
}

/// Builds the image here and in a copy of the workspace, and compares the two.
pub fn reproduce(options: &Options) -> Result<()> {
    let first = build(options)?;
    let copy = target().join("reproduce/another-folder");
    if copy.exists() {
        fs::remove_dir_all(&copy)?;
    }
    copy_sources(root(), &copy)?;
    say(format!("building again, from nothing, in {}", copy.display()));
    let second = build_in(&copy, &copy.join("target"), options)?;
    ensure!(
        fs::read(&first)? == fs::read(&second)?,
        "{} and {} differ",
        first.display(),
        second.display()
    );
    fs::remove_dir_all(&copy)?;
    say("the two images are the same");
    Ok(())
}

/// A cargo command for the enclave's package, with a standard library built for it.
pub fn cargo_for_sgx(root: &Path, subcommand: &str, options: &Options) -> Result<Command> {
    let dir = root.join("target/enclave/toolchain");
    fs::create_dir_all(&dir)?;

    // Cargo hashes the library's path into its symbols, relative to the sysroot if it lies there.
    let library = tools::rust_library()?;
    fs::write(dir.join("libunwind.a"), NO_UNWINDER)?;

    let fences = if options.fenced { "" } else { NO_FENCES };
    let mut flags =
        vec![format!("-Ctarget-feature={FEATURES}{fences}"), format!("-Lnative={}", dir.display())];
    // A request passes through many small functions, in several crates. This spares each a hint.
    flags.push("-Cllvm-args=-inline-threshold=450".into());
    // rustc would warn, for every crate, that it leaves those two features to LLVM. `cargo xtask
    // lint` shows the warnings that matter.
    flags.extend((subcommand == "build").then(|| "-Awarnings".into()));
    // Panics name their files. Those in the workspace are already relative.
    flags.push(format!("--remap-path-prefix={}=library", library.display()));
    for registry in tools::registries()? {
        flags.push(format!("--remap-path-prefix={}=registry", registry.display()));
    }

    let mut cargo = cargo_in(root, subcommand);
    cargo.args(["--package=sealkv-enclave", "--profile=enclave", "--target", TARGET]);
    cargo.args(["-Zbuild-std=std,panic_abort", "-Zbuild-std-features="]);
    narrow_copies(&mut cargo, "sealkv-secure-cache");
    cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("CARGO_INCREMENTAL", "0");
    Ok(cargo)
}

/// Keeps a package's copies to 128 bits. With wider ones, each block of the memory's cipher waits for
/// a store, and it runs at a third of its speed. Other packages gain from them.
pub fn narrow_copies(cargo: &mut Command, package: &str) {
    let flags = r#"["-Ctarget-feature=+prefer-128-bit"]"#;
    cargo.arg(format!("--config=profile.enclave.package.{package}.rustflags={flags}"));
    cargo.arg("-Zprofile-rustflags").env("RUSTC_BOOTSTRAP", "1");
}

fn build_in(root: &Path, target: &Path, options: &Options) -> Result<PathBuf> {
    let elf2sgxs = tools::elf2sgxs()?;
    say("building the enclave, and Rust's standard library for it");
    cargo_for_sgx(root, "build", options)?.env("CARGO_TARGET_DIR", target).run()?;

    let image = target.join(PATH);
    fs::create_dir_all(target.join("enclave"))?;
    let unchecked = image.with_extension("unchecked");
    let heap_size = options.heap_size.unwrap_or(DEFAULT_HEAP_SIZE);
    Command::new(elf2sgxs)
        .arg(target.join(TARGET).join("enclave/sealkv-enclave"))
        .args(["--heap-size", &heap_size.to_string(), "--stack-size", &STACK_SIZE.to_string()])
        .args(["--threads", &options.threads.to_string(), "--output"])
        .arg(&unchecked)
        .run()?;

    let instructions = scan::check(&fs::read(&unchecked)?, options.fenced)?;
    fs::rename(unchecked, &image)?;
    say(format!(
        "made {}: {}, {} MiB of heap, {} threads, {instructions} instructions, all legal in an \
         enclave",
        image.display(),
        if options.fenced { "fenced" } else { "unfenced" },
        heap_size >> 20,
        options.threads,
    ));
    Ok(image)
}

fn copy_sources(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        if name == "target" || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if kind.is_dir() {
            copy_sources(&entry.path(), &to.join(name))?;
        } else if kind.is_file() {
            fs::copy(entry.path(), to.join(name))?;
        }
    }
    Ok(())
}

/// As in a policy, MB and GB are powers of two.
fn parse_heap_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    (number.parse::<u32>().ok().zip(shift))
        .map(|(number, shift)| u64::from(number) << shift)
        .filter(|size| (128 << 20..=64 << 30).contains(size))
        .ok_or_else(|| "give a whole number of MiB or GiB, from 128MiB to 64GiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heap_sizes_need_a_unit_and_a_sane_value() {
        assert_eq!(parse_heap_size("256MiB"), Ok(256 << 20));
        assert_eq!(parse_heap_size("2 gb"), Ok(2 << 30));
        for bad in ["", "512", "MiB", "1.5GiB", "-1GiB", "1MiB", "65GiB", "99999999999G"] {
            assert!(parse_heap_size(bad).is_err(), "{bad}");
        }
    }
}
