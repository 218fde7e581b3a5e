//! Stops and kills.

use std::thread;
use std::time::Duration;

use sealkv_testkit::{Client, Process, Value};

use super::{quick_owner, set};
use crate::support::{Host, MEASUREMENT, Owner};

const WRITERS: usize = 3;

/// Counts in two keys at once until the connection breaks. Returns the last count acknowledged.
fn count(mut client: Client, writer: usize, mut acknowledged: i64) -> i64 {
    let filler = "x".repeat(16 << 10);
    let transaction = format!(
        "MULTI\r\nINCR a:{writer}\r\nSET filler:{writer} {filler}\r\nINCR b:{writer}\r\nEXEC\r\n"
    );
    loop {
        let sent = client.try_send_raw(transaction.as_bytes());
        match (0..5).try_fold(Value::ok(), |_, _| client.try_receive()) {
            Ok(Value::Array(replies)) if sent.is_ok() => {
                acknowledged += 1;
                assert_eq!(replies[0], Value::Integer(acknowledged));
            }
            Ok(other) => panic!("EXEC got {other:?}"),
            Err(_) => return acknowledged,
        }
    }
}

#[test]
fn two_hundred_kills_under_load_lose_no_acknowledged_write() {
    let mut store = quick_owner().with("checkpoint_after = '1MB'").deploy();
    let (mut random, mut counts) = (fastrand::Rng::with_seed(5), [0; WRITERS]);
    let mut checkpoints = 0;
    for round in 1..=200 {
        let writers: [_; WRITERS] = std::array::from_fn(|writer| {
            let (client, from) = (store.admin(), counts[writer]);
            thread::spawn(move || count(client, writer, from))
        });
        if round % 25 == 0 {
            Process::output(&store.owner.command(&["rotate", "--dir", "."]));
        }
        thread::sleep(Duration::from_millis(random.u64(..120)));
        if round % 2 == 0 {
            store.keeper.signal("KILL");
            store.keeper.exit_code();
            store.keeper = store.owner.keeper(store.relay.port());
            thread::sleep(Duration::from_millis(random.u64(..60)));
        }
        store.host.process.signal("KILL");
        let acknowledged = writers.map(|writer| writer.join().unwrap());
        checkpoints += store.host.process.lines_with("wrote a checkpoint").len();

        store.start_again();
        let mut client = store.admin();
        for (writer, count) in counts.iter_mut().enumerate() {
            let mut read = |name| match client.run(&format!("GET {name}:{writer}")) {
                Value::NullBulk => 0,
                value => value.text().parse().unwrap(),
            };
            *count = read("a");
            assert_eq!(read("b"), *count, "half a transaction, in round {round}");
            let possible = acknowledged[writer]..=acknowledged[writer] + 1;
            assert!(possible.contains(count), "{count} is not in {possible:?}, in round {round}");
        }
    }
    assert!(checkpoints > 0 && counts.iter().all(|&count| count > 0));
}

#[test]
fn sigterm_and_shutdown_store_what_everysec_has_answered() {
    let mut store = Owner::new().with("durability = 'everysec'").deploy();
    set(&mut store.admin(), "first", "1");
    store.stop();
    store.keeper.wait_for("stopped in good order");

    store.start_again();
    let mut client = store.admin();
    set(&mut client, "second", "2");
    client.send(&["SHUTDOWN"]);
    assert!(client.is_closed());
    assert_eq!(store.host.process.exit_code(), 0);

    store.start_again();
    assert_eq!(store.admin().run("EXISTS first second"), Value::Integer(2));
}

#[test]
fn waitaof_and_save_make_everysec_writes_survive_a_kill() {
    let mut store = quick_owner().with("durability = 'everysec'").deploy();
    let stored = Value::Array(vec![Value::Integer(1), Value::Integer(0)]);
    for (wait, reply) in [("WAITAOF 1 0 0", stored), ("SAVE", Value::ok())] {
        let mut client = store.admin();
        set(&mut client, "key", wait);
        assert_eq!(client.run(wait), reply);
        store.host.process.signal("KILL");
        store.start_again();
        assert_eq!(store.admin().run("GET key"), Value::bulk(wait));
    }
}

#[test]
fn another_image_opens_the_data_once_the_policy_allows_it() {
    let Some(image) = sealkv_testkit::image() else {
        return sealkv_testkit::skip("it needs the image: run `cargo xtask test`");
    };
    let mut store = Owner::new().deploy();
    set(&mut store.admin(), "key", "from the old image");
    store.stop();

    // The file cuts the enclave's bytes into pieces, so not every message is there whole.
    let mut bytes = std::fs::read(image).unwrap();
    let find = |text: &str| bytes.windows(text.len()).position(|it| it == text.as_bytes());
    let message = ["shutdown in progress", "no room for a checkpoint"].into_iter().find_map(find);
    bytes[message.unwrap()].make_ascii_uppercase();
    let other = store.owner.path("other.sgxs");
    std::fs::write(&other, bytes).unwrap();
    let serve = ["serve", "--listen", "127.0.0.1:0", "--mode", "sim", "--image", "other.sgxs"];
    store.host = Host::start(&store.owner.command(&serve));
    store.offer(&store.host);
    store.keeper.wait_for("MRENCLAVE");

    let measurement = hex::encode(sealkv_runner::measure(&other).unwrap());
    store.owner.edit(|policy| policy.replace(&*MEASUREMENT, &measurement));
    store.host.process.wait_for("serving");
    assert_eq!(store.admin().run("GET key"), Value::bulk("from the old image"));
}
