//! An oblivious database, through a kill, a larger shape and `sealkv export`.

use std::process::Command;

use sealkv_testkit::{Client, Process, Server, Value, binary};

use super::quick_owner;
use crate::support::{assert_has, when_unlocked};

const SETTINGS: &str =
    "databases.2 = { index = 'oblivious', capacity = 3000, max_key = 8, max_words = 3 }";

#[track_caller]
fn assert_sample(mut client: Client) {
    client.run("SELECT 2");
    assert_eq!(when_unlocked(&mut client, "DBSIZE"), Value::Integer(3));
    assert_eq!(client.run("MGET early much-later"), Value::bulks(["1", "2"]));
    assert_eq!(client.run("PEXPIRETIME early"), Value::Integer(99_999_999_999_000));
    let found = [Value::Integer(1), Value::bulk("doc"), Value::bulks(["text", "red,fox"])];
    assert_eq!(client.run("FT.SEARCH docs fox").items(), found);
}

#[test]
fn its_entries_and_indexes_survive_and_are_exported() {
    let mut store = quick_owner().with(SETTINGS).deploy();
    let sample = "SELECT 2; SET early 1 PXAT 99999999999000; SET gone 1; HSET doc text red,hen; SAVE; \
                  FT.CREATE docs SCHEMA text TEXT; HSET doc text red,fox; DEL gone";
    let mut client = store.admin();
    sample.split("; ").for_each(|line| assert_eq!(client.run(line).error_word(), None, "{line}"));
    store.apply(|policy| policy.replace("max_key = 8", "max_key = 20"));
    store.host.process.signal("KILL");
    store.host.process.exit_code();
    store.start_again();
    let mut client = store.admin();
    client.run("SELECT 2");
    assert_eq!(when_unlocked(&mut client, "SET much-later 2"), Value::ok());
    assert_sample(client);

    let other = Server::builder().setting(&SETTINGS.replace("= 8", "= 30")).start();
    let mut shell = Command::new("sh");
    shell.args(["-c", "\"$0\" backup copy >&2 && \"$0\" export --dir . copy"]).arg(binary());
    let commands = Process::output(shell.current_dir(store.owner.path("")));
    assert_has(&commands, &["FT.CREATE"]);
    let mut client = other.client();
    client.send_raw(commands.as_bytes());
    client.send(&["ECHO", "end"]);
    while client.receive() != Value::bulk("end") {}
    assert_sample(other.client());
}
