//! `cargo xtask dist`: an archive with all that a host or an owner needs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, cargo, root, say, target};
use crate::{Built, HARDWARE, image};

const NAME: &str = concat!("sealkv-", env!("CARGO_PKG_VERSION"), "-x86_64-linux");
/// What goes in as it is.
const SOURCES: [&str; 8] = [
    "charts",
    "README.md",
    "CONTRIBUTING.md",
    "SECURITY.md",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "config",
    "docs",
];
/// Each shell, and the name under which it looks for completions.
const SHELLS: [(&str, &str); 3] = [("bash", "sealkv"), ("fish", "sealkv.fish"), ("zsh", "_sealkv")];

pub fn run(options: &image::Options) -> Result<()> {
    let archive = pack(&crate::build(options)?, &target().join("dist"))?;
    say(format!("made {}", archive.display()));
    Ok(())
}

/// Leaves the archive in `out`, and beside it, its SHA-256 hash.
fn pack(built: &Built, out: &Path) -> Result<PathBuf> {
    fs::create_dir_all(out)?;
    let stage = tempfile::tempdir_in(out)?;
    let dir = stage.path().join(NAME);
    fs::create_dir_all(dir.join("completions"))?;
    fs::copy(&built.program, dir.join("sealkv"))?;
    fs::copy(&built.image, dir.join("sealkv.sgxs"))?;
    Command::new("cp").arg("-R").args(SOURCES).arg(&dir).current_dir(root()).run()?;

    let sealkv = || Command::new(&built.program);
    fs::write(
        dir.join("sealkv.mrenclave"),
        sealkv().arg("measure").arg(&built.image).read()? + "\n",
    )?;
    // With the same source and this, anybody can build the same image.
    fs::write(dir.join("rustc-version"), Command::new("rustc").arg("--version").read()? + "\n")?;
    for (shell, name) in SHELLS {
        fs::write(
            dir.join("completions").join(name),
            sealkv().args(["completions", shell]).read()? + "\n",
        )?;
    }
    sealkv().arg("man").arg(dir.join("man/man1")).run()?;

    fs::write(dir.join("third-party.txt"), third_party()?)?;

    let name = format!("{NAME}.tar.gz");
    let mut tar = Command::new("tar");
    tar.args(
        "--create --gzip --sort=name --owner=0 --group=0 --mode=u=rwX,go=rX --file".split(' '),
    );
    tar.arg(out.join(&name)).arg("--directory").arg(stage.path()).arg(NAME).run()?;
    let hash = Command::new("sha256sum").arg(&name).current_dir(out).read()?;
    fs::write(out.join(format!("{name}.sha256")), hash + "\n")?;
    Ok(out.join(name))
}

/// Each crate of others in the program or the image, with its licence and the place of its source.
fn third_party() -> Result<String> {
    let mut tree = cargo("tree");
    tree.args(
        "--package=sealkv --package=sealkv-enclave --edges=normal --prefix=none --no-dedupe"
            .split(' '),
    );
    let tree = tree.args([HARDWARE, "--format={p}: {l}, {r}"]).read()?;
    // Only this repository's packages have a folder.
    let others = tree.lines().filter(|line| !line.is_empty() && !line.contains("(/"));
    Ok(Vec::from_iter(BTreeSet::from_iter(others)).join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use sealkv_testkit::{Process, binary, image, is_installed, skip};

    use super::*;

    #[test]
    fn unpacked_elsewhere_it_serves_redis_cli_from_its_image() {
        let Some(image) = image() else { return skip("SEALKV_TEST_IMAGE is not set") };
        if !is_installed("redis-cli", "redis-tools") {
            return;
        }
        let [out, home] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        // Symbols would take most of the time.
        let program = out.path().join("stripped");
        Process::output(Command::new("strip").arg("-o").arg(&program).arg(binary()));
        let archive = pack(&Built { program, image }, out.path()).unwrap();
        let shell = |script: &str| {
            let mut bash = Command::new("bash");
            bash.args(["-euc", script])
                .current_dir(&home)
                .env("HOME", home.path())
                .env("ARCHIVE", &archive);
            bash
        };
        Process::output(&shell(
            r#"(cd "${ARCHIVE%/*}" && sha256sum --check "$ARCHIVE.sha256")
            tar -xzf "$ARCHIVE" && cd sealkv-*
            [ "$(sha256sum < sealkv.sgxs)" = "$(cat sealkv.mrenclave)  -" ]
            ./sealkv serve --config config/host.toml --check
            source completions/sealkv && complete -p sealkv
            grep -q memory.-limit man/man1/sealkv-dev.1
            grep -q '^sgxs .*MPL-2.0, https://' third-party.txt
            # Each unit's flags are the program's.
            export SEALKV_HOST=localhost:1
            for unit in config/*.service; do eval "./$(sed -n 's,^ExecStart=/opt/sealkv/,,p' "$unit") --help"; done"#,
        ));
        let server = Process::spawn(&shell("exec sealkv-*/sealkv dev --port 0"));
        assert!(server.wait_for("is ready").contains("in sim mode"));
        let cli = server.wait_for("redis-cli");
        assert_eq!(Process::output(&shell(&format!("{cli} SET a b; {cli} GET a"))), "OK\nb\n");
    }
}
