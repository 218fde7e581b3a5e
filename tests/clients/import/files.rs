//! RDB files that real servers write.

use std::fs;

use super::*;

/// Each type in each of its encodings, with every width of number and of length.
fn every_encoding() -> String {
    let numbers =
        "0 12 13 -1 127 128 -4096 4095 32767 -32769 8388607 2147483647 -9223372036854775808";
    let texts = [1, 63, 64, 300, 4096, 20_000].map(|len| "t".repeat(len)).join(" ");
    let mut lines = format!(
        "RPUSH mixed {numbers} {texts}\nSADD short 1 2\nSADD wide {numbers}\nSADD words a b 3\nHSET small a 1 b two\n\
         ZADD ranks 1 a 2.5 b -inf c 1e300 d\nMSET one 1 more 300 most 70000 text plain packed {}\nEXPIRE text 9000\n\
         SETRANGE long 3000000 x\nXADD empty MAXLEN 0 5 a b\nSELECT 3\n",
        "ab".repeat(500)
    );
    for number in 1..3000 {
        lines += &format!(
            "RPUSH list {number}\nSADD set m{number}\nHSET hash {number} v\nZADD zset {number}.5 m{number}\n"
        );
        lines +=
            &format!("XADD stream {number} {} {number}\n", ["same", "same", "other"][number % 3]);
    }
    lines
        + "XGROUP CREATE stream g 0\nXREADGROUP GROUP g c COUNT 5 STREAMS stream >\nXREADGROUP GROUP g d COUNT 2 STREAMS stream >\nXDEL stream 2 900"
}

/// What only later servers have.
const LATER: [&str; 4] = [
    "HEXPIRE hash 9000 FIELDS 1 2999",
    "HSETEX timed EX 9000 FIELDS 1 a 1",
    "HSET timed b 2",
    "XADD once IDMP producer first * a b",
];

fn saved(source: &mut Client) -> PathBuf {
    assert_eq!(source.run("SAVE"), Value::ok());
    PathBuf::from(source.run("CONFIG GET dir").items()[1].text()).join("dump.rdb")
}

#[test]
fn files_of_redis_and_valkey_import_and_compare_equal() {
    let Some(others) = std::env::var_os("SEALKV_TEST_REDIS") else {
        return sealkv_testkit::skip(
            "SEALKV_TEST_REDIS is not set; `cargo xtask test` installs the servers",
        );
    };
    for program in std::env::split_paths(&others).chain(source_program()) {
        let (valkey, store) = (Valkey::start_program(&program), Store::start());
        let mut pair = Pair { from: valkey.client(), to: store.client(), valkey, store };
        pair.fill(&every_encoding());
        LATER.iter().for_each(|line| drop(pair.from.run(line)));
        let has_functions = pair
            .from
            .call(&[
                "FUNCTION",
                "LOAD",
                "#!lua name=l\nredis.register_function('f', function() return 7 end)",
            ])
            .error_word()
            .is_none();
        let file = saved(&mut pair.from);
        assert_named(&named(&Process::run(&import(file.to_str().unwrap(), &pair.store))), &[]);
        // An import from the server itself finds nothing to change.
        assert!(
            Process::output(&pair.command(&["--prune", "--replace"]))
                .contains("copied 0, and deleted 0"),
            "{program:?}"
        );
        if has_functions {
            assert_eq!(pair.to.run("FCALL f 0"), Value::Integer(7));
            assert_eq!(contents(&mut pair.to).len(), contents(&mut pair.from).len());
        }
    }
}

#[test]
fn a_damaged_file_is_named_and_changes_nothing() {
    let Some(mut pair) = Pair::start() else { return };
    pair.fill(&every_encoding());
    pair.to.run("SET kept 1");
    let file = saved(&mut pair.from);
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 12] ^= 1;
    let huge = [&b"REDIS0011\0\x01k\x81"[..], &[0x7f; 8]].concat();
    for (bytes, why) in [
        (&whole[..whole.len() / 2], "cut short"),
        (&flipped, "cannot import"),
        (&huge, "cut short"),
        (b"*2\r\n$6\r\nSELECT", "no RDB file"),
    ] {
        fs::write(&file, bytes).unwrap();
        let import = Process::run(import(file.to_str().unwrap(), &pair.store).arg("--prune"));
        assert!(import.exit_code() == 2 && import.log().contains(why), "{}", import.log());
        assert_eq!(contents(&mut pair.to).len(), 1);
    }
}
