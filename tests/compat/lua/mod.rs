//! Seeded Lua programs, which must log the same values and errors here and in the peer.
//!
//! A seed is a batch of programs, which `driver.lua` runs in one `EVAL`. So a million programs are
//! `SEALKV_TEST_SEEDS=0..10000`.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;

use crate::pair::Pair;
use crate::seeded::chosen_seeds;

const BATCH: usize = 100;
/// From this depth on, only the first rule of each symbol is used.
const DEPTH: usize = 6;
/// One of these may be put anywhere in a program that is only compiled.
const DAMAGE: &str = "end do then ( ) { } [ ] = , ; : . .. ... ' \" \\ [[ ]] [= --[[ 1e 0x \n \x01 \
    local function return break not for in until";

struct Grammar(BTreeMap<char, Vec<String>>);

impl Grammar {
    /// Valkey hashes strings otherwise than Redis 7.2, so with it no program depends on their order.
    fn read(is_valkey: bool) -> Self {
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for line in file("grammar.txt").lines() {
            let line = line.strip_prefix("ordered ").filter(|_| !is_valkey).unwrap_or(line);
            if let Some((Ok(symbol), choices)) =
                line.split_once(" := ").map(|(it, rest)| (it.parse(), rest))
            {
                rules.entry(symbol).or_default().extend(choices.split(" | ").map(String::from));
            }
        }
        Self(rules)
    }

    fn expand(&self, rule: &str, depth: usize, random: &mut Rng, out: &mut String) {
        let mut parts = rule.split('@');
        out.push_str(parts.next().unwrap());
        for part in parts {
            let choices = &self.0[&part.chars().next().unwrap()];
            let is_leaf = choices[0].contains('@') && depth + random.usize(..4) >= DEPTH;
            let choice = if is_leaf { 0 } else { random.usize(..choices.len()) };
            self.expand(&choices[choice], depth + 1, random, out);
            out.push_str(&part[1..]);
        }
    }

    /// A program that is damaged starts with a space, and is not run, since it might never end.
    fn program(&self, random: &mut Rng) -> String {
        let mut program = String::new();
        self.expand("@P", 0, random, &mut program);
        let mut program = program.replace('¶', "\n");
        if random.u8(..8) == 0 {
            let (at, damage) = (random.usize(..program.len()), Vec::from_iter(DAMAGE.split(' ')));
            let end = program.len().min(at + random.usize(..4));
            program.replace_range(at..end, random.choice(damage).unwrap());
            program.insert(0, ' ');
        }
        program
    }
}

fn file(name: &str) -> String {
    fs::read_to_string(format!("{}/../../tests/compat/lua/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

#[test]
fn generated_programs_give_the_peers_results() {
    let Some(pair) = Pair::start(1) else { return };
    let is_valkey = pair.peer.client().run("INFO server").text().contains("valkey_version");
    let (grammar, mut link) = (Grammar::read(is_valkey), pair.link('a', 2));
    let order = if is_valkey { "sorted" } else { "ordered" };
    let start = ["EVAL", &file("driver.lua"), "1", order].map(String::from);
    let (mut programs, mut refused, mut lines, mut errors) = (0, 0, 0, 0);
    for seed in chosen_seeds().unwrap_or(0..30) {
        let mut random = Rng::with_seed(seed);
        let mut command = start.to_vec();
        command.extend((0..BATCH).map(|_| grammar.program(&mut random)));
        link.ours.send(&command);
        link.theirs.send(&command);
        let (ours, theirs) = (link.ours.receive(), link.theirs.receive());
        assert_eq!([ours.items().len(), theirs.items().len()], [BATCH; 2]);
        for ((ours, theirs), program) in
            ours.items().iter().zip(theirs.items()).zip(&command[start.len()..])
        {
            let [ours, theirs] = [ours, theirs].map(|log| log.bytes().escape_ascii().to_string());
            let difference = ours.split("\\n").zip(theirs.split("\\n")).find(|(a, b)| a != b);
            assert!(ours == theirs, "SEALKV_TEST_SEEDS={seed}\n{program}\n{difference:#?}");
            programs += 1;
            refused += usize::from(ours.starts_with("refused"));
            lines += ours.matches("\\n").count();
            errors += ours.matches("raised").count();
        }
    }
    println!("{programs} programs, {refused} refused, {lines} lines logged, {errors} errors");
    assert!(refused > 0 && refused < programs / 6 && errors > 0 && lines > 2 * errors);
}
