//! `cargo xtask applications`: lints the programs in `tests/applications`, and runs them against the
//! image. They take too long to install to be part of `cargo xtask test`.

use std::process::Command;

use anyhow::Result;

use crate::clients::Suite;
use crate::shell::{Run, say, together};
use crate::{image, test, tools};

const SUITE: Suite = Suite("applications");

pub fn run() -> Result<()> {
    together(&[&|| SUITE.lint(), &ruby, &tools::protoc])?;
    SUITE.build_go_tools()?;
    let image = image::build(&image::Options::default())?;
    say("running the applications, with servers on the image");
    let mut test = test::cargo_test();
    test.env("SEALKV_TEST_IMAGE", image).env("SEALKV_TEST_APPLICATIONS", SUITE.dir());
    test.args(["--test=clients", "--", "--ignored", "applications::"]).run()
}

/// Debian's release fixes the versions.
fn ruby() -> Result<()> {
    tools::debian_all(&[("sidekiq", "ruby-sidekiq"), ("rubocop", "rubocop")])?;
    let mut rubocop = Command::new("rubocop");
    rubocop.args(["--cache=false", "--enable-pending-cops"]);
    rubocop.current_dir(SUITE.sources().join("ruby")).run()
}
