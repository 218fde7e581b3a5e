//! What is copied, and what is named instead.

use std::net::TcpListener;

use sealkv_testkit::{Process, Value};

use super::{Pair, Store, assert_named, fill, import, named};

const MIB: usize = 1 << 20;

#[test]
fn every_type_arrives_in_its_database_with_its_expiry() {
    let Some(mut pair) = Pair::start() else { return };
    let values = "
        SET string text
        PFADD visitors ann bob
        RPUSH list c a b a
        SADD set 3 1 x
        HSET hash name ann age 7
        ZADD zset 0.1 a -inf b inf c 1e300 d -0 e 5e-324 f 9007199254740993 g";
    pair.fill(values);
    pair.fill(&format!("SELECT 15\n{values}"));
    for (index, key) in ["string", "visitors", "list", "set", "hash", "zset"].iter().enumerate() {
        pair.fill(&format!("PEXPIRE {key} {}", 3_600_000 + index));
    }
    pair.from.call(&[&b"SET"[..], b"", b""]);
    pair.from.call(&[&b"HSET"[..], b"\r\n\0\xff", b"", b"\r\n\0\xff"]);
    pair.from.call(&["RPUSH", &"k".repeat(64 << 10), "the longest key"]);
    pair.fill(&(0..1500).map(|n| format!("SET many:{n} {n}\n")).collect::<String>());

    let import = Process::run(&pair.command(&[]));
    assert_eq!(
        import.stdout(),
        "all 1515 keys and libraries match; it copied 1515, and deleted 0\n"
    );
    import.wait_for("round 1: 0 matched, 1515 copied");
    pair.assert_same();
}

#[test]
fn large_values_arrive_in_chunks() {
    let Some(mut pair) = Pair::start() else { return };
    let row = |n| format!("RPUSH list {n}\nSADD set {n}\nHSET hash f{n} {n}\nZADD zset {n} m{n}\n");
    pair.fill(&(0..2500).map(row).collect::<String>());
    let long: String = (0..500_000).map(|n| n.to_string()).collect();
    pair.from.call(&["SET", "string", &long, "EX", "3600"]);
    pair.from.call(&["SET", "exact", &long[..2 * MIB]]);
    pair.from.call(&["HSET", "wide", "a", &long, "b", "short", "c", &long[1..]]);
    pair.fill("EXPIRE zset 3600");
    assert_named(&pair.import(&[]), &[]);
    pair.assert_same();

    // The comparison reads to the end of each.
    let damage =
        "LSET list 2499 x\nHSET hash f7 x\nZINCRBY zset 0.5 m2499\nSETRANGE exact 2097151 x";
    fill(&mut pair.to, &format!("{damage}\nSREM set 9\nSADD set x\nEXPIRE string 3500"));
    let keys = ["exact", "hash", "list", "set", "string", "zset"];
    let expected = keys.map(|key| format!("db 0 \"{key}\": exists"));
    assert_named(&pair.import(&[]), &expected.each_ref().map(String::as_str));
}

#[test]
fn what_cannot_be_copied_is_named_and_leaves_no_trace() {
    let Some(mut pair) = Pair::start() else { return };
    pair.fill("SET fine 1\nSETRANGE string 67108864 x");
    pair.from.call(&["SET", &"k".repeat((64 << 10) + 1), "1"]);
    // The store has most of this list by the time that its end proves too long.
    let list = b"list\n\x1b[2J\"\xff";
    pair.from.pipeline((0..2000).map(|_| [&b"RPUSH"[..], list, b"short"]));
    pair.from.call(&[&b"RPUSH"[..], list, &vec![0; 32 * MIB + 1]]);

    let long_key = format!("db 0 \"{}\"... (65537 bytes): too large", "k".repeat(256));
    let list = r#"db 0 "list\n\x1b[2J\"\xff": too large"#;
    assert_named(&pair.import(&[]), &[&long_key, list, "db 0 \"string\": too large"]);
    assert_eq!(pair.to.run("KEYS *"), Value::bulks(["fine"]));
}

#[test]
fn fields_keep_their_deadlines() {
    let Some(mut pair) = Pair::start() else { return };
    pair.fill("HSET plain a 1\nHSET small a 1 b 2");
    pair.fill(&(0..3000).map(|n| format!("HSET large {n} 1\n")).collect::<String>());
    if pair.from.run("HEXPIRE small 3600 FIELDS 1 b").error_word().is_some() {
        return sealkv_testkit::skip("this source has no field expiry");
    }
    pair.fill("HEXPIRE large 3600 FIELDS 1 2999");
    assert_named(&pair.import(&[]), &[]);
    pair.assert_same();
}

/// No module comes with Valkey, so this source is a mock.
#[test]
fn a_modules_type_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!("redis://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().map(Result::unwrap) {
            let mut requests = std::io::BufReader::new(socket.try_clone().unwrap());
            while let Ok(request) = Value::read(&mut requests) {
                let reply = match request.items()[0].text() {
                    "PING" => "+PONG\r\n",
                    "INFO" => "+db0:keys=1,expires=0\r\n",
                    "SCAN" => "*2\r\n+0\r\n*1\r\n+document\r\n",
                    "TYPE" => "+ReJSON-RL\r\n",
                    _ => "-ERR unknown command\r\n",
                };
                std::io::Write::write_all(&mut socket, reply.as_bytes()).unwrap();
            }
        }
    });
    let lines = named(&Process::run(&import(&source, &Store::start())));
    assert_eq!(lines, [r#"db 0 "document": module type: sealkv has no "ReJSON-RL""#]);
}

#[test]
fn what_the_store_refuses_is_named_and_leaves_no_trace() {
    let rules = r#""~app:*", "+@all", "-sadd", "-append""#;
    let Some(mut pair) = Pair::with(|| Store::with_rules(rules)) else { return };
    pair.fill("RPUSH app:list a\nSADD app:set a\nSET other secret\nSETRANGE app:long 2000000 x");
    let refused = ["app:long", "app:set", "other"]
        .map(|key| format!("db 0 \"{key}\": refused: the store said NOPERM"));
    assert_named(&pair.import(&[]), &refused.each_ref().map(String::as_str));
    assert_eq!(pair.to.run("DBSIZE"), Value::Integer(1));
    assert_eq!(pair.to.run("LRANGE app:list 0 -1"), Value::bulks(["a"]));
}

#[test]
fn the_stores_own_keys_are_kept_unless_told_otherwise() {
    let Some(mut pair) = Pair::start() else { return };
    pair.fill("SET same 1\nSET value 1\nSADD type 1\nRPUSH order a b\nSET new 1");
    fill(&mut pair.to, "SET same 1\nSET value 2\nSET type 1\nRPUSH order b a\nSET extra 1");
    fill(&mut pair.to, "SELECT 3\nSET elsewhere 1\nSELECT 0");

    let exists = ["db 0 \"order\": exists", "db 0 \"type\": exists", "db 0 \"value\": exists"];
    assert_named(&pair.import(&[]), &exists);
    assert_eq!(pair.to.run("MGET value type new extra"), Value::bulks(["2", "1", "1", "1"]));

    assert_named(&pair.import(&["--replace"]), &[]);
    assert_eq!(pair.to.run("MGET value extra"), Value::bulks(["1", "1"]));
    assert_named(&pair.import(&["--prune"]), &[]);
    pair.assert_same();
}

#[test]
fn function_libraries_follow_the_same_rules() {
    let Some(mut pair) = Pair::start() else { return };
    let code = |name: &str, result: u32| {
        format!(
            "#!lua name={name}\nredis.register_function('{name}', function() return {result} end)"
        )
    };
    for name in ["new", "both"] {
        pair.from.call(&["FUNCTION", "LOAD", &code(name, 1)]);
    }
    for name in ["both", "extra"] {
        pair.to.call(&["FUNCTION", "LOAD", &code(name, 2)]);
    }
    let results = |pair: &mut Pair| {
        ["new", "both", "extra"].map(|name| format!("{:?}", pair.to.call(&["FCALL", name, "0"])))
    };
    assert_named(&pair.import(&[]), &["library \"both\": exists"]);
    assert_eq!(results(&mut pair), [":1", ":2", ":2"]);
    assert_named(&pair.import(&["--replace", "--prune"]), &[]);
    assert_eq!(results(&mut pair), [":1", ":1", "-ERR Function not found"]);
}
