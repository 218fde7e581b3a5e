//! What `cargo xtask fuzz` checks of each parser: that no bytes panic it, and that what it accepts
//! is right. `docs/testing.md` says how to run it.

mod evidence;
mod exchange;
mod glob;
mod journal;
mod keeper;
mod lua;
mod pattern;
mod rdb;
mod resp;

/// One parser.
pub struct Target {
    /// Its name on the command line.
    pub name: &'static str,
    /// Panics on a finding. Returns whether the parser accepted the input.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that it accepts, for the fuzzer to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: &[Target] = &[
    Target { name: "resp", check: resp::check, seeds: resp::seeds },
    Target { name: "exchange", check: exchange::check, seeds: exchange::seeds },
    Target { name: "journal", check: journal::check, seeds: journal::seeds },
    Target { name: "evidence", check: evidence::check, seeds: evidence::seeds },
    Target { name: "keeper", check: keeper::check, seeds: keeper::seeds },
    Target { name: "glob", check: glob::check, seeds: glob::seeds },
    Target { name: "lua", check: lua::check, seeds: lua::seeds },
    Target { name: "pattern", check: pattern::check, seeds: pattern::seeds },
    Target { name: "rdb", check: rdb::check, seeds: rdb::seeds },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_accepts_its_seeds_and_refuses_some_changes_to_them() {
        for Target { name, check, seeds } in TARGETS {
            let (seeds, mut random, mut refused) = (seeds(), fastrand::Rng::with_seed(1), 0);
            assert!(seeds.iter().all(|seed| check(seed)), "{name}");
            for _ in 0..300 {
                let mut input = random.choice(&seeds).unwrap().clone();
                for _ in 0..random.usize(1..4) {
                    *random.choice(&mut input).unwrap() = random.u8(..);
                }
                input.truncate(random.usize(..3 * input.len()));
                refused += usize::from(!check(&input));
            }
            assert!(refused > 0, "{name}");
        }
    }
}
