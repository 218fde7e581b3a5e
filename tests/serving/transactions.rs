//! Atomicity across shards, with several workers and clients at once.

use std::thread;

use sealkv_testkit::{Client, Server, Value};

const ACCOUNTS: usize = 24;
const CLIENTS: usize = 4;

fn numbers(reply: &Value) -> Vec<i64> {
    reply.items().iter().map(|item| item.text().parse().unwrap()).collect()
}

/// Runs `write` on several connections, and `check` on another for as long as they run.
fn race(server: &Server, write: impl Fn(usize, &mut Client) + Sync, check: impl Fn(&mut Client)) {
    thread::scope(|scope| {
        let write = &write;
        let writers: [_; CLIENTS] =
            std::array::from_fn(|number| scope.spawn(move || write(number, &mut server.client())));
        let mut reader = server.client();
        while !writers.iter().all(|writer| writer.is_finished()) {
            check(&mut reader);
        }
        check(&mut reader);
    });
}

fn for_accounts(word: impl Fn(usize) -> String) -> String {
    (0..ACCOUNTS).map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn nobody_sees_half_a_transaction() {
    let server = Server::builder().workers(4).start();
    assert!(crate::info(&mut server.client(), "shards") > 1.0);
    server.client().run(&format!("MSET {}", for_accounts(|account| format!("{account} 0"))));
    let read_all = format!("MGET {}", for_accounts(|account| account.to_string()));
    let transfer = |number: usize, client: &mut Client| {
        for step in 0..1_000 {
            let (from, to) = ((step + number) % ACCOUNTS, step * 7 % ACCOUNTS);
            let lines = format!("MULTI\r\nDECRBY {from} {step}\r\nINCRBY {to} {step}\r\nEXEC\r\n");
            client.send_raw(lines.as_bytes());
            let [.., result] = [(); 4].map(|()| client.receive());
            assert!(matches!(result.items(), [Value::Integer(_), Value::Integer(_)]));
        }
    };
    race(&server, transfer, |client| {
        assert_eq!(numbers(&client.run(&read_all)).iter().sum::<i64>(), 0);
    });
}

#[test]
fn nobody_sees_half_an_mset() {
    let server = Server::builder().workers(4).start();
    let set_all = |value: usize| format!("MSET {}", for_accounts(|key| format!("{key} {value}")));
    server.client().run(&set_all(0));
    let read_all = format!("MGET {}", for_accounts(|account| account.to_string()));
    let write = |number: usize, client: &mut Client| {
        (0..500).for_each(|step| {
            assert_eq!(client.run(&set_all(step * CLIENTS + number)), Value::ok())
        });
    };
    race(&server, write, |client| {
        let values = numbers(&client.run(&read_all));
        assert_eq!(values, [values[0]; ACCOUNTS]);
    });
}

#[test]
fn watch_loses_no_update() {
    const STEPS: usize = 200;
    let server = Server::builder().workers(4).start();
    server.client().run("MSET a 0 b 0 c 0");
    let increment = |_, client: &mut Client| {
        let mut done = 0;
        while done < STEPS {
            client.run("WATCH a");
            let next = numbers(&client.run("MGET a"))[0] + 1;
            client.run("MULTI");
            client.run(&format!("MSET b {next} c {next}"));
            client.run(&format!("SET a {next}"));
            done += usize::from(client.run("EXEC") != Value::NullArray);
        }
    };
    race(&server, increment, |client| {
        let values = numbers(&client.run("MGET a b c"));
        assert_eq!(values, [values[0]; 3]);
    });
    assert_eq!(numbers(&server.client().run("MGET a")), [(CLIENTS * STEPS) as i64]);
}
