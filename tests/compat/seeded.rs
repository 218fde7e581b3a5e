//! Random commands from two clients in turn, and then a comparison of all that is stored.

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;

use crate::command::Command;
use crate::generator::Generator;
use crate::pair::{Link, Pair};
use crate::rules::{COMMON, THEMES};
use crate::words::Words;

/// Each seed runs this many rounds. Collections tend to another size in each.
const ROUNDS: usize = 6;
const COMMANDS_PER_ROUND: usize = 400;
/// A hash database and the ordered one of `sealkv dev`.
const DATABASES: [u8; 2] = [0, 14];

/// For each name, how often it succeeded and how often it failed.
type Tally = BTreeMap<String, [usize; 2]>;

#[test]
fn one_worker() {
    run(1, 0);
}

#[test]
fn several_workers() {
    run(3, 1000);
}

fn run(workers: usize, first_seed: u64) {
    let Some(pair) = Pair::start(workers) else { return };
    let (chosen, mut tally) = (chosen_seeds(), Tally::new());
    // Enough for each theme alone and for all together, in both protocols and both databases.
    let usual = first_seed..first_seed + 4 * (THEMES.len() as u64 + 1);
    for seed in chosen.clone().unwrap_or(usual) {
        pair.context.replace(format!("To run this again, set SEALKV_TEST_SEEDS={seed}."));
        run_seed(&pair, seed, &mut tally);
    }

    let total = |column: usize| tally.values().map(|counts| counts[column]).sum::<usize>();
    println!("{} commands succeeded and {} were refused alike", total(0), total(1));
    if chosen.is_none() {
        assert!(total(0) > 3 * total(1), "too few commands are valid: {tally:?}");
        for name in crate::table::generated_names().iter().filter(|&name| name != "NOSUCH") {
            assert!(tally.get(name).is_some_and(|counts| counts[0] > 0), "{name} never succeeded");
        }
    }
}

pub fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("SEALKV_TEST_SEEDS").ok()?;
    let number = |text: &str| text.parse().expect("SEALKV_TEST_SEEDS is like 7 or 100..200");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

fn run_seed(pair: &Pair, seed: u64, tally: &mut Tally) {
    let protocol = 2 + (seed % 2) as u8;
    let mut databases = DATABASES;
    databases.rotate_left(seed as usize / 2 % 2);
    let theme = seed as usize / 4 % (THEMES.len() + 1);
    let themes = THEMES.get(theme..=theme).unwrap_or(THEMES);
    let families = themes.iter().flat_map(|theme| theme.families).copied().collect();
    let rules = themes.iter().flat_map(|theme| theme.rules).chain(COMMON).copied();
    let mut generator = Generator::new(Words::new(seed, families, databases), rules);

    let mut links = ['a', 'b'].map(|name| pair.link(name, protocol));
    let go_home = format!("SELECT {}", databases[0]);
    for link in &mut links {
        link.run(&format!("FLUSHALL; {go_home}"));
    }
    let mut inspector = pair.link('i', protocol);
    for _ in 0..ROUNDS {
        generator.words.change_scale();
        for _ in 0..COMMANDS_PER_ROUND {
            let link = &mut links[usize::from(generator.words.rng.bool())];
            let command = next_for(link, &mut generator);
            let reply = link.check(&command);
            tally.entry(command.name()).or_default()[usize::from(reply.error_word().is_some())] +=
                1;
            match reply.error_word() {
                None if command.is("RESET") => {
                    link.run("GET string:0; GET missing");
                    link.speak(protocol);
                    link.run(&go_home);
                }
                // Otherwise keys of the wrong kind would pile up.
                Some("WRONGTYPE") if generator.words.rng.bool() => {
                    link.check(&Command([vec![b"DEL".into()], keys_of(&command)].concat()));
                }
                _ => {}
            }
        }
        for db in databases {
            inspector.run(&format!("SELECT {db}"));
            inspector.check_database();
        }
    }
    inspector.run(&go_home);
    inspector.swap_payloads();
    inspector.check_database();
}

fn next_for(link: &mut Link<'_>, generator: &mut Generator) -> Command {
    loop {
        let command = generator.next();
        let is_idle = command.is("EXEC DISCARD") && !link.is_in_transaction();
        if link.can_check(&command) && (!is_idle || generator.words.one_in(20)) {
            return command;
        }
    }
}

/// Its first argument, and any other that looks like a key.
fn keys_of(command: &Command) -> Vec<Vec<u8>> {
    let others = command.0[2..].iter().filter(|word| word.len() < 12 && word.contains(&b':'));
    [&command.0[1]].into_iter().chain(others).cloned().collect()
}
