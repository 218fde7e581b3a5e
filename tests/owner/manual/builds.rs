//! The commands that build something, from a clean clone and an empty home folder.
//!
//! Each takes minutes, so they are ignored unless asked for. `docs/testing.md` says how.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use sealkv_testkit::manual::{blocks, root};
use sealkv_testkit::{Process, eventually};
use tempfile::TempDir;

use super::{NEEDS_HARDWARE, with};
use crate::support::{Owner, assert_has, port_in};

/// A newcomer's machine, which has Rust and the crates that it has fetched.
struct Newcomer {
    home: TempDir,
}

impl Newcomer {
    /// The last commit is in `~/source`.
    fn new() -> Self {
        let newcomer = Self { home: TempDir::new().unwrap() };
        newcomer.run(r#"git clone --quiet "$REPOSITORY" source"#);
        newcomer
    }

    fn shell(&self, script: &str) -> Command {
        let kept = |name, folder| {
            env::var_os(name).map_or(env::home_dir().unwrap().join(folder), PathBuf::from)
        };
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", &format!("PATH=~/bin:$PATH\n{script}")])
            .current_dir(&self.home);
        bash.env("CARGO_HOME", kept("CARGO_HOME", ".cargo"))
            .env("RUSTUP_HOME", kept("RUSTUP_HOME", ".rustup"));
        bash.env("HOME", self.home.path()).env("CARGO_INSTALL_ROOT", self.home.path());
        bash.env("REPOSITORY", format!("file://{}", root().display()))
            .env_remove("CARGO_TARGET_DIR");
        // There is no daemon here, and no leave to make namespaces.
        bash.env("BUILDAH_ISOLATION", "chroot")
            .env("CONTAINERS_STORAGE_CONF", self.home.path().join("storage.conf"));
        bash
    }

    /// For as long as it takes.
    #[track_caller]
    fn run(&self, script: &str) {
        assert!(self.shell(script).status().unwrap().success(), "{script}");
    }

    /// Starts what ends in `sealkv dev`, and returns all that it printed once `redis-cli` has used it.
    fn try_dev(&self, script: &str) -> String {
        let (before, dev) = script.trim_end().rsplit_once('\n').unwrap_or(("", script.trim_end()));
        let server = Process::spawn(&self.shell(&format!("{before}\nexec {dev} --port 0")));
        let cli = server.wait_for("redis-cli");
        assert_eq!(Process::output(&self.shell(&format!("{cli} SET a b; {cli} GET a"))), "OK\nb\n");
        server.stdout()
    }
}

/// The blocks of `docs/install.md` that need no hardware.
fn install_page() -> [String; 4] {
    let [install, dist, unpack, host, keeper, container, run] = blocks("docs/install.md");
    assert!([host, keeper, run].iter().all(|block| block.starts_with(NEEDS_HARDWARE)));
    [install, dist, unpack, container]
}

/// Every other line that builds, with those that would run for long cut short.
fn developers_commands() -> Vec<String> {
    let ([run_and_test, ..], [build, _, _, install]) =
        (blocks::<3>("README.md"), blocks("docs/images.md"));
    let ([ci], [bench], [fixture]) =
        (blocks("CONTRIBUTING.md"), blocks("docs/benchmarks.md"), blocks("docs/formats.md"));
    let [seeds, reference] = blocks("docs/commands.md");
    let [simulate, mutations, fuzz, _these_tests] = blocks("docs/testing.md");
    vec![
        build,
        install,
        // With 124, it was still serving when it was stopped.
        with(
            &run_and_test,
            &[("cargo xtask run", "timeout 60 cargo xtask run --port 0 || [ $? = 124 ]")],
        ),
        ci,
        with(&bench, &[("workers aria", "workers aria --quick")]),
        with(&seeds, &[("0..500", "0..2")]),
        reference,
        simulate,
        mutations,
        "cargo xtask sanitize; cargo xtask reproduce".into(),
        with(&fuzz, &[("fuzz  ", "fuzz --seconds 5 "), ("60", "5")]),
        format!("rm -r tests/fixtures/format-*\n{fixture}"),
    ]
}

/// Fails if a page has gained or lost a block.
pub fn check_counts() {
    install_page();
    developers_commands();
}

#[test]
#[ignore = "it builds the program"]
fn installed_by_cargo_it_serves_natively_and_says_how_to_get_an_image() {
    let ([block, ..], newcomer) = (install_page(), Newcomer::new());
    let (install, dev) = block.split_once('\n').unwrap();
    newcomer.run(install);
    assert_has(&newcomer.try_dev(dev), &["in native mode", "cargo xtask build"]);
}

#[test]
#[ignore = "it builds the program and the image"]
fn installed_from_the_archive_it_serves_from_the_image() {
    let ([_, dist, unpack, _], newcomer) = (install_page(), Newcomer::new());
    newcomer.run(&format!("cd source\n{dist}\nmv target/dist/* ~"));
    assert_has(&newcomer.try_dev(&format!("rm -rf source\n{unpack}")), &["in sim mode"]);
}

#[test]
#[ignore = "it builds the program and the image, and needs root, buildah and debootstrap"]
fn installed_in_a_container_it_serves_as_a_plain_user_and_passes_its_health_check() {
    let ([.., build], newcomer) = (install_page(), Newcomer::new());
    let store = newcomer.home.path().join("containers");
    let storage =
        format!("[storage]\ndriver = 'vfs'\ngraphroot = {store:?}\nrunroot = {store:?}\n");
    fs::write(newcomer.home.path().join("storage.conf"), storage).unwrap();
    // In place of the two bases: Debian, and the same with a C compiler and this machine's Rust and CAs.
    newcomer.run(
        r#"debootstrap --variant=minbase bookworm root > /dev/null
        base=$(buildah from scratch) && buildah add -q $base root / && buildah commit -q $base base
        buildah run $base apt-get install -qq --no-install-recommends gcc libc6-dev ca-certificates > /dev/null
        for part in bin lib; do buildah add -q $base "$(rustc --print sysroot)/$part" /usr/local/$part; done
        buildah add -q $base /etc/ssl/certs/ca-certificates.crt /usr/local/share/ca-certificates.pem
        buildah config --env CARGO_HTTP_CAINFO=/usr/local/share/ca-certificates.pem $base
        buildah commit -q --rm $base builder"#,
    );
    let bases = "--build-arg BASE=localhost/base --build-arg BUILD_BASE=localhost/builder --tag";
    newcomer.run(&format!("cd source\n{}", with(&build, &[("--tag", bases)])));

    newcomer.run("buildah from --name box localhost/sealkv && install -d -o 10001 volume");
    let inside = |command: &str| {
        newcomer.shell(&format!(
            "exec buildah run -v ~/volume:/var/lib/sealkv -v ~/etc:/etc/sealkv box -- {command}"
        ))
    };
    fs::create_dir(newcomer.home.path().join("etc")).unwrap();
    assert_eq!(Process::output(&inside("id -u")), "10001\n");
    let measurement = Process::output(&inside("cat /opt/sealkv/sealkv.mrenclave"));
    let owner = Owner::init(&["--allow-simulated", "--mrenclave", measurement.trim()]);
    fs::copy(owner.path("host.toml"), newcomer.home.path().join("etc/host.toml")).unwrap();

    // buildah runs no entry point and no health check, so they are read from the image.
    let setting = |path: &str| {
        let format = format!("{{{{range .Docker.Config.{path}}}}}{{{{.}}}} {{{{end}}}}");
        Process::output(
            &newcomer.shell(&format!("buildah inspect --type image --format '{format}' sealkv")),
        )
    };
    let serve =
        with(&(setting("Entrypoint") + &setting("Cmd")), &[("0.0.0.0:6379", "127.0.0.1:0")]);
    let health = with(&setting("Healthcheck.Test"), &[("CMD ", "")]);
    let server = Process::spawn(&inside(&format!("timeout 60 {serve}")));
    server.wait_for("monitoring is at");
    let port = port_in(&server.wait_for("listening on"));
    assert_eq!(Process::output(&inside(&health)), "healthy\n");
    let _keeper = owner.keeper(port);
    server.wait_for("serving");
    let cli = format!(
        "redis-cli --tls --cacert {} -p {port} --user admin --pass secret",
        owner.path("ca.crt").display()
    );
    assert_eq!(Process::output(&newcomer.shell(&format!("{cli} SET a b; {cli} GET a"))), "OK\nb\n");
    assert!(newcomer.home.path().join("volume/receipt").exists());
    newcomer.run(&format!("{cli} SHUTDOWN"));
    eventually("its end", || (!server.is_running()).then_some(()));
}

#[test]
#[ignore = "it takes hours"]
fn the_commands_for_developers_work() {
    let newcomer = Newcomer::new();
    developers_commands().iter().for_each(|block| newcomer.run(&format!("cd source\n{block}")));
}
