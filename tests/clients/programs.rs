//! Runs the programs in the folders beside this file. Each makes its own assertions.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use sealkv_testkit::{Process, skip};

use crate::Store;

/// A test for each program, some with the Python arguments of a worker, and a list of them all.
macro_rules! programs {
    ($($test:ident: $source:literal $(beside $worker:literal)?,)*) => {
        $(#[test]
        fn $test() {
            run($source, &[$($worker)?]);
        })*
    };
}

programs! {
    django_cache: "python/django_cache.py",
    flask_session: "python/flask_sessions.py",
}

fn run(source: &str, workers: &[&str]) {
    let Some(built) = env::var_os("SEALKV_TEST_CLIENTS").map(PathBuf::from) else {
        return skip("SEALKV_TEST_CLIENTS is not set; `cargo xtask test` installs the clients");
    };
    let store = Store::start();
    let start =
        |line: &&str| Process::spawn(store.equip(python(&built).args(line.split_whitespace())));
    let _workers: Vec<_> = workers.iter().map(start).collect();
    Process::output(store.equip(&mut command(&built, source)));
}

/// Runs `source` as `cargo xtask test` has built it.
fn command(built: &Path, source: &str) -> Command {
    let (language, file) = source.split_once('/').unwrap();
    let (folder, name) = (built.join(language), file.split('.').next().unwrap());
    let mut command = match language {
        "python" => python(built),
        "go" => return Command::new(folder.join("go_redis")),
        _ => Command::new(folder.join(language)),
    };
    match language {
        "python" => command.arg(sources().join(source)),
        "node" => command.arg(folder.join(format!("programs/{name}.js"))),
        _ => command.arg("-cp").arg(format!("{0}/classes:{0}/lib/*", folder.display())).arg(name),
    };
    command
}

fn python(built: &Path) -> Command {
    let mut python = Command::new(built.join("python/bin/python"));
    python.env("PYTHONPATH", sources().join("python"));
    // Compiled files stay out of the sources, and assertions stay on.
    python.env("PYTHONPYCACHEPREFIX", built.join("python/cache")).env_remove("PYTHONOPTIMIZE");
    python
}

fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clients")
}
