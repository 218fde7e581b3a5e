//! HyperLogLog: large counts, and strings that no `PFADD` made.

use fastrand::Rng;

use crate::command::Command;
use crate::pair::{Link, Pair};

fn add(link: &mut Link<'_>, key: &str, numbers: std::ops::Range<u32>) {
    let elements: Vec<_> = numbers.map(|number| number.to_string()).collect();
    link.run(&format!("PFADD {key} {}", elements.join(" ")));
}

#[test]
fn bytes_and_counts_are_the_peers_at_every_size() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 2);
    for power in 0..18 {
        add(&mut link, "k", 1 << power..2 << power);
        let (count, real) = (link.run("GET k; PFCOUNT k").integer(), (2 << power) - 1);
        assert!((count - real).abs() <= real / 30, "{count} for {real}");
    }
}

#[test]
fn a_damaged_string_gets_the_peers_answer() {
    let Some(pair) = Pair::start(1) else { return };
    let (mut link, mut random, mut refusals) = (pair.link('a', 2), Rng::with_seed(1), 0);
    add(&mut link, "sparse", 0..40);
    add(&mut link, "dense", 0..5000);
    for round in 0..300 {
        let mut bytes =
            link.run(if round % 4 == 0 { "GET dense" } else { "GET sparse" }).bytes().to_vec();
        let at = random.usize(..bytes.len());
        match random.u8(..4) {
            0 => bytes.truncate(at),
            1 => bytes.extend([0x7f, 0xff].repeat(random.usize(1..100))),
            2 => bytes[at] = random.u8(..),
            _ => random.fill(&mut bytes[at.max(16)..]),
        }
        // Redis would read past the end, for the second byte of such a run.
        if let Some(last @ 0x40..0x80) = bytes.last_mut() {
            *last = 0;
        }
        link.check(&Command::of(&[b"SET", b"k", &bytes]));
        refusals += usize::from(link.run("PFCOUNT k").error_word() == Some("INVALIDOBJ"));
        link.run(&format!("PFCOUNT sparse k; DEL m; PFMERGE m k; GET m; PFADD k {round}; GET k"));
    }
    assert!(refusals > 50, "{refusals}");
}
