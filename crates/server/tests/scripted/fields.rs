//! The deadlines of hashes' fields, on a clock that the test turns.

use sealkv_policy::Durability::Strict;
use sealkv_testkit::Value;

use crate::host::{Host, Id, storing_policy};

/// Fields `0`, `1` and so on, of which the even ones expire in ten seconds.
fn fill(host: &mut Host, client: Id, key: &str, count: usize) {
    let pairs = String::from_iter((0..count).map(|field| format!(" {field} {field:0200}")));
    let even = String::from_iter((0..count).step_by(2).map(|field| format!(" {field}")));
    host.run(client, &format!("HSET {key}{pairs}"));
    assert_eq!(
        host.run(client, &format!("HEXPIRE {key} 10 FIELDS {}{even}", count.div_ceil(2)))
            .error_word(),
        None
    );
}

#[test]
fn fields_expire_unasked_wherever_their_hash_has_gone_and_after_any_start() {
    for saves in [false, true] {
        let mut host = Host::serving(2, storing_policy(Strict));
        let client = host.connect();
        [("small", 4), ("large", 3000), ("lone", 1)]
            .into_iter()
            .for_each(|(key, count)| fill(&mut host, client, key, count));
        for line in [
            "COPY large copy",
            "RENAME small renamed",
            "HPERSIST copy FIELDS 1 0",
            "HSET copy 2 new",
            "HINCRBY copy none 1",
        ] {
            assert_eq!(host.run(client, line).error_word(), None, "{line}");
        }
        saves.then(|| host.run(client, "BGSAVE"));
        host.wait(1000);
        assert_eq!(host.info(client, "rdb_saves"), usize::from(saves));

        let mut host = host.start_again(host.files(), storing_policy(Strict));
        let client = host.connect();
        host.wait(15_000);
        assert_eq!(host.info(client, "expired_fields"), 2 + 1500 + 1 + 1498);
        assert_eq!(host.run(client, "DBSIZE"), Value::Integer(3));
        let lens = ["renamed", "large", "copy"]
            .map(|key| host.run(client, &format!("HLEN {key}")).integer());
        assert_eq!(lens, [2, 1500, 1503]);
    }
}

#[test]
fn no_reply_shows_a_field_past_its_deadline_however_many_expire_at_once() {
    for request in ["HLEN key", "EVAL return(redis.call('HLEN',KEYS[1])) 1 key"] {
        let mut host = Host::serving(1, storing_policy(Strict));
        let client = host.connect();
        fill(&mut host, client, "key", 10_000);
        host.wait(9_900);
        (host.clock, host.keeper.time) = (host.clock + 200, host.keeper.time + 200);
        let request = sealkv_testkit::encode(&Vec::from_iter(request.split(' ')));
        assert_eq!(host.exchange_patiently(client, &request), [Value::Integer(5000)]);
    }
}

#[test]
fn a_transaction_that_is_taken_back_leaves_deadlines_as_they_were() {
    let mut host = Host::serving(1, storing_policy(Strict));
    let client = host.connect();
    fill(&mut host, client, "timed", 300);
    host.run(client, &format!("HSET plain 0 {}", "v".repeat(5000)));
    let times = |host: &mut Host| {
        ["timed", "plain"]
            .map(|key| host.run(client, &format!("HPEXPIRETIME {key} FIELDS 4 0 1 2 4")))
    };
    let before = times(&mut host);
    for line in [
        "MULTI",
        "HDEL timed 0",
        "HEXPIRE timed 99 FIELDS 2 1 2",
        "HSET timed 4 v",
        "HEXPIRE plain 5 FIELDS 1 0",
        "RENAME plain other",
        "SETBIT k 600000000 1",
    ] {
        host.run(client, line);
    }
    assert_eq!(host.run(client, "EXEC").error_word(), Some("EXECABORT"));
    assert_eq!(times(&mut host), before);
    host.wait(11_000);
    assert_eq!(
        ["timed", "plain"].map(|key| host.run(client, &format!("HLEN {key}")).integer()),
        [150, 1]
    );
}
