//! `DUMP` and `RESTORE`. Each seeded run ends by swapping all its payloads, and these are the rest.

use sealkv_testkit::Value;

use crate::command::Command;
use crate::pair::Pair;

#[test]
fn options_and_times_are_the_peers() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 2);
    link.run("SET k v; DUMP none; RESTORE k 0 x; RESTORE r -1 x; RESTORE r x x; RESTORE r 0 x; RESTORE r 0 x FOO");
    link.run("RESTORE r 0 x IDLETIME -1; RESTORE r 0 x FREQ 256; RESTORE r 0 x FREQ 1 IDLETIME 1");
    let payload = link.ours.run("DUMP k");
    for (millis, options) in
        [("5000000", "FREQ 5"), ("0", ""), ("0", "REPLACE IDLETIME 9"), ("5", "REPLACE ABSTTL")]
    {
        let start = Command::of(&[b"RESTORE", b"r", millis.as_bytes(), payload.bytes()]);
        link.check(&Command([start.0, Command::parse(options).0].concat()));
        link.run("GET r; TTL r");
    }
}

#[test]
fn entries_whose_lengths_are_at_the_edges_of_a_listpack_go_both_ways() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 2);
    for (id, len) in
        (1..).zip([63, 64, 122, 123, 126, 4095, 4096, 16_377, 16_378, 16_379, 2_097_146])
    {
        link.run(&format!("XADD s {id} f {}", "v".repeat(len)));
    }
    link.swap_payloads();
    link.run("XRANGE s - +; XREVRANGE s + -; XADD s 99 f v; XRANGE s 11 +");
}

#[test]
fn a_damaged_payload_changes_nothing() {
    let Some(pair) = Pair::start(1) else { return };
    let (mut link, mut random) = (pair.link('a', 2), fastrand::Rng::with_seed(1));
    link.run("XADD x 1 a b; XGROUP CREATE x g 0; XREADGROUP GROUP g c STREAMS x >; ZADD z 1 a 2.5 b; SADD s 1 2; RPUSH l a 7");
    link.run("HSETEX h EX 9000 FIELDS 2 a 1 b 2");
    let mut refused = 0;
    for key in ["x", "z", "s", "l", "h"].repeat(200) {
        let mut payload = link.theirs.call(&["DUMP", key]).bytes().to_vec();
        payload.truncate(payload.len() - 8);
        *random.choice(&mut payload).unwrap() = random.u8(..) >> random.u8(..8);
        payload.extend(crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&payload).to_le_bytes());
        link.ours.run("SET target kept");
        match link.ours.call(&[&b"RESTORE"[..], b"target", b"0", &payload, b"REPLACE"]) {
            Value::Error(text) => {
                assert_eq!(
                    (&*text, link.ours.run("GET target")),
                    ("ERR Bad data format", Value::bulk("kept"))
                );
                refused += 1;
            }
            _ => assert_eq!(link.ours.run("DUMP target").error_word(), None),
        }
    }
    assert!(refused > 300, "{refused}");
}

#[test]
fn the_longest_string_and_a_request_of_four_long_values_are_taken() {
    let Some(pair) = Pair::start(2) else { return };
    let mut link = pair.link('a', 2);
    link.run("SETBIT bloom 536870911 1; SETBIT bloom 536870912 1; BITOP NOT other bloom; BITCOUNT other; DEL other bloom");
    let value = vec![b'v'; 32 << 20];
    assert_eq!(
        link.ours.call(&[&b"RPUSH"[..], b"list", &value, &value, &value, &value]),
        Value::Integer(4)
    );
    let refusal = link.ours.call(&[&b"RPUSH"[..], b"list", &value, &value, &value, &value, &value]);
    let limit = link.ours.run("CONFIG GET client-query-buffer-limit").items()[1]
        .text()
        .parse::<usize>()
        .unwrap();
    assert_eq!(
        refusal,
        Value::Error(format!("ERR request has more than 1048576 arguments or {} MiB", limit >> 20))
    );
}
