//! The binary that `cargo fuzz` builds. `SEALKV_FUZZ_TARGET` names its target, and
//! `SEALKV_FUZZ_CORPUS` a folder that it adds the target's seeds to.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use sealkv_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("SEALKV_FUZZ_TARGET").unwrap_or_default();
    let names: Vec<_> = TARGETS.iter().map(|target| target.name).collect();
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| panic!("there is no target {name:?}; choose from {names:?}"))
});

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    (TARGET.check)(input);
});

fn plant_seeds() {
    let Some(corpus) = env::var_os("SEALKV_FUZZ_CORPUS") else { return };
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        let file = Path::new(&corpus).join(format!("seed-{number}"));
        fs::write(file, seed).expect("the corpus can be written");
    }
}
