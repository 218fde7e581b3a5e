//! Installs, builds and lints the programs in `tests/clients` and `tests/applications`, which use
//! real client libraries.
//!
//! Each language has a folder under `target/tools/SUITE`, and the versions of its libraries are
//! pinned beside its programs.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, find_in, root, say, together};
use crate::tools;

/// A language's tools.
struct Language {
    name: &'static str,
    /// Commands that print a version, each with the least that will do.
    needs: &'static [(&'static str, [u32; 2])],
    /// What to take from conda-forge if the machine's tools will not do.
    packages: &'static [&'static str],
}

const PYTHON: Language = Language {
    name: "python",
    needs: &[("python3 --version", [3, 11]), ("python3 -m pip --version", [22, 3])],
    packages: &["python=3.11", "pip"],
};
const NODE: Language = Language {
    name: "node",
    needs: &[("node --version", [20, 19]), ("npm --version", [9, 0])],
    packages: &["nodejs=22"],
};
const GO: Language =
    Language { name: "go", needs: &[("go version", [1, 26])], packages: &["go=1.26"] };
const JAVA: Language = Language {
    name: "java",
    needs: &[("javac --version", [17, 0]), ("mvn --batch-mode --version", [3, 8])],
    packages: &["openjdk=17", "maven=3"],
};

/// A language whose tools are there.
struct Kit {
    sources: PathBuf,
    dir: PathBuf,
    path: OsString,
}

/// The name of a folder of `tests` that has a folder of programs for each language.
#[derive(Clone, Copy)]
pub struct Suite(pub &'static str);

const CLIENTS: Suite = Suite("clients");

impl Suite {
    pub fn sources(self) -> PathBuf {
        root().join("tests").join(self.0)
    }

    pub fn dir(self) -> PathBuf {
        tools::dir().join(self.0)
    }

    /// This builds the programs too. TypeScript's types and Java's lints are checked as it does.
    pub fn lint(self) -> Result<()> {
        together(&[&|| lint_python(self), &|| lint_node(self), &|| lint_go(self), &|| java(self)])
    }

    /// Builds the programs that `go.mod` names as tools.
    pub fn build_go_tools(self) -> Result<()> {
        let kit = Kit::of(self, &GO)?;
        go_command(&kit, "go build -o").arg(&kit.dir).arg("tool").run()
    }
}

/// The folder that the tests look in.
pub fn dir() -> PathBuf {
    CLIENTS.dir()
}

/// Makes every program ready to run.
pub fn build() -> Result<()> {
    together(&[
        &|| python(CLIENTS).map(drop),
        &|| node(CLIENTS).map(drop),
        &|| go(CLIENTS).map(drop),
        &|| java(CLIENTS),
    ])
}

pub fn lint() -> Result<()> {
    CLIENTS.lint()
}

fn python(suite: Suite) -> Result<Kit> {
    let kit = Kit::of(suite, &PYTHON)?;
    kit.install(&["requirements.txt"], || {
        kit.command("python3 -m venv --without-pip .").run()?;
        let mut pip = kit.command("python3 -m pip --python=bin/python install --quiet");
        pip.args(["--no-deps", "--no-compile", "--requirement=requirements.txt"]).run()
    })?;
    Ok(kit)
}

fn lint_python(suite: Suite) -> Result<()> {
    let kit = python(suite)?;
    let tool = |name| {
        let mut tool = Command::new(kit.dir.join("bin").join(name));
        tool.current_dir(&kit.sources);
        tool
    };
    tool("ruff").args(["format", "--check", "--no-cache"]).run()?;
    tool("ruff").args(["check", "--no-cache"]).run()?;
    tool("mypy").arg("--cache-dir").arg(kit.dir.join("mypy")).arg(".").run()
}

fn node(suite: Suite) -> Result<Kit> {
    let kit = Kit::of(suite, &NODE)?;
    kit.install(&["package.json", "package-lock.json"], || {
        kit.command("npm ci --ignore-scripts --no-audit --no-fund --loglevel=error").run()
    })?;
    kit.link("node")?;
    // Imports are looked for in the folders above a file, so the sources must come here.
    let copy = kit.dir.join("programs");
    if copy.exists() {
        fs::remove_dir_all(&copy)?;
    }
    fs::create_dir(&copy)?;
    for file in fs::read_dir(&kit.sources)? {
        let file = file?;
        if file.file_type()?.is_file() {
            fs::copy(file.path(), copy.join(file.file_name()))?;
        }
    }
    kit.command("node node_modules/.bin/tsc --project programs").run()?;
    Ok(kit)
}

fn lint_node(suite: Suite) -> Result<()> {
    let kit = node(suite)?;
    kit.command("node node_modules/.bin/oxlint --deny=correctness --deny=suspicious")
        .arg(&kit.sources)
        .run()
}

fn go(suite: Suite) -> Result<Kit> {
    let kit = Kit::of(suite, &GO)?;
    go_command(&kit, "go build -o").arg(&kit.dir).arg("./...").run()?;
    Ok(kit)
}

fn lint_go(suite: Suite) -> Result<()> {
    let kit = go(suite)?;
    let unformatted = go_command(&kit, "gofmt -l .").read()?;
    ensure!(unformatted.is_empty(), "run gofmt on {unformatted}");
    go_command(&kit, "go vet ./...").run()
}

/// Go compiles its standard library too, so it is spared optimising, and much garbage collection.
fn go_command(kit: &Kit, line: &str) -> Command {
    let mut go = kit.command(line);
    go.current_dir(&kit.sources).env("GOMODCACHE", kit.dir.join("modules")).env("CGO_ENABLED", "0");
    go.env("GOFLAGS", "-modcacherw -buildvcs=false '-gcflags=all=-N -l -dwarf=false'");
    go.env("GOGC", "400");
    go
}

fn java(suite: Suite) -> Result<()> {
    let kit = Kit::of(suite, &JAVA)?;
    kit.install(&["pom.xml"], || {
        let mut maven = kit.command("mvn --batch-mode --quiet -Dmaven.repo.local=repository");
        // It ends too soon for the optimising compiler to pay off.
        let options = env::var("MAVEN_OPTS").unwrap_or_default() + " -XX:TieredStopAtLevel=1";
        maven.env("MAVEN_OPTS", options).arg("dependency:copy-dependencies").run()
    })?;
    kit.link("java")?;
    let mut javac = kit.command("javac -Xlint -Werror --class-path lib/* -d classes");
    for file in fs::read_dir(&kit.sources)? {
        let file = file?.path();
        if file.extension().is_some_and(|it| it == "java") {
            javac.arg(file);
        }
    }
    javac.run()
}

impl Kit {
    fn of(suite: Suite, language: &Language) -> Result<Self> {
        let (sources, dir) = (suite.sources().join(language.name), suite.dir().join(language.name));
        fs::create_dir_all(&dir)?;
        let mut kit = Self { sources, dir, path: env::var_os("PATH").unwrap_or_default() };
        let will_do = |&(line, least): &(&str, _)| {
            let output = kit.command(line).output();
            output.is_ok_and(|it| version(&String::from_utf8_lossy(&it.stdout)) >= Some(least))
        };
        if !language.needs.iter().all(will_do) {
            let ours = tools::conda(language.name, language.packages)?.join("bin");
            kit.path = env::join_paths([ours].into_iter().chain(env::split_paths(&kit.path)))?;
        }
        Ok(kit)
    }

    /// `line` is split into words at its spaces.
    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(&self.dir).env("PATH", &self.path);
        command
    }

    /// Installs into an empty folder that has copies of `pins`, unless that has been done for these.
    fn install(&self, pins: &[&str], install: impl FnOnce() -> Result<()>) -> Result<()> {
        let texts = pins.iter().map(|pin| fs::read(self.sources.join(pin)));
        let (texts, stamp) = (texts.collect::<Result<Vec<_>, _>>()?, self.dir.join("installed"));
        if fs::read(&stamp).is_ok_and(|installed| installed == texts.concat()) {
            return Ok(());
        }
        say(format!("installing what {} lists", self.sources.join(pins[0]).display()));
        fs::remove_dir_all(&self.dir)?;
        fs::create_dir(&self.dir)?;
        pins.iter().zip(&texts).try_for_each(|(pin, text)| fs::write(self.dir.join(pin), text))?;
        install()?;
        Ok(fs::write(stamp, texts.concat())?)
    }

    /// Leaves a link to `program`, so that the tests run the one that was chosen here.
    fn link(&self, program: &str) -> Result<()> {
        let found = find_in(&self.path, program).with_context(|| format!("found no {program}"))?;
        let _absent_at_first = fs::remove_file(self.dir.join(program));
        Ok(symlink(found, self.dir.join(program))?)
    }
}

/// The first two numbers of the first version in `text`.
fn version(text: &str) -> Option<[u32; 2]> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
        let mut numbers = word.split('.').map(str::parse);
        Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_among_words_and_colours() {
        assert_eq!(version("go version go1.26.8 linux/amd64"), Some([1, 26]));
        assert_eq!(version("\x1b[1mApache Maven 3.8.7\x1b[m"), Some([3, 8]));
        assert_eq!(version("python3: No module named pip"), None);
    }
}
