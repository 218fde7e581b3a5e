//! Collections and replies that are larger than the enclave's heap.

use sealkv_testkit::{Client, Server, Value};

use crate::info;

/// A server's heap, and how many items of `len` bytes exceed it.
fn start(len: usize) -> (Server, f64, usize) {
    let server = Server::start();
    let heap = info(&mut server.client(), "enclave_memory_limit");
    (server, heap, heap as usize / len + 8)
}

fn item(number: usize, len: usize) -> Vec<u8> {
    format!("{number:08}").repeat(len / 8).into_bytes()
}

fn load(client: &mut Client, count: usize, command: impl Fn(usize) -> Vec<Vec<u8>>) {
    let replies = client.pipeline((0..count).map(command));
    assert!(replies.iter().all(|reply| reply.error_word().is_none()));
}

/// Sends `line`, and reads the header of its reply. The command has then run.
fn begin(client: &mut Client, line: &str, items: usize) {
    client.send(&line.split(' ').collect::<Vec<_>>());
    let header = format!("*{items}\r\n");
    assert_eq!(client.receive_raw(header.len()), header.as_bytes());
}

#[test]
fn hgetall_and_lrange_arrive_whole_though_the_key_is_removed_meanwhile() {
    const LEN: usize = 1 << 20;
    let (server, heap, count) = start(LEN);
    let (mut reader, mut writer) = (server.client(), server.client());

    load(&mut writer, count, |n| vec!["HSET".into(), "k".into(), item(n, 8), item(n, LEN)]);
    begin(&mut reader, "HGETALL k", 2 * count);
    assert_eq!(writer.run("DEL k"), Value::Integer(1));
    let mut fields: Vec<usize> = Vec::new();
    for _ in 0..count {
        fields.push(reader.receive().text().parse().unwrap());
        assert!(reader.receive().bytes() == item(fields[fields.len() - 1], LEN));
    }
    fields.sort_unstable();
    assert!(fields.into_iter().eq(0..count));

    load(&mut writer, count, |n| vec!["RPUSH".into(), "k".into(), item(n, LEN)]);
    begin(&mut reader, "LRANGE k 0 -1", count);
    assert_eq!(writer.run("LSET k -1 changed"), Value::ok());
    assert!((0..count).all(|n| reader.receive().bytes() == item(n, LEN)));
    assert!(info(&mut writer, "enclave_memory_peak") < heap / 2.0);
}

#[test]
fn range_and_keys_arrive_whole_though_the_database_is_flushed_meanwhile() {
    const LEN: usize = 60_000;
    let (server, heap, count) = start(LEN);
    let mut clients = [(); 3].map(|()| server.client());
    clients.iter_mut().for_each(|client| assert_eq!(client.run("SELECT 14"), Value::ok()));
    let [mut writer, mut range, mut keys] = clients;

    load(&mut writer, count, |n| vec!["SET".into(), item(n, LEN), "v".into()]);
    begin(&mut range, "RANGE - + REV", count);
    begin(&mut keys, "KEYS *", count);
    assert_eq!(writer.run("FLUSHDB"), Value::ok());
    assert!((0..count).rev().all(|n| range.receive().bytes() == item(n, LEN)));
    assert!((0..count).all(|n| keys.receive().bytes() == item(n, LEN)));
    assert!(info(&mut writer, "enclave_memory_peak") < heap / 2.0);
}
