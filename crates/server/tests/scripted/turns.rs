//! Costly work is cut into turns, so that a client who asks for little gets it soon.

use sealkv_policy::Durability::Durable;
use sealkv_testkit::{Value, encode};

use crate::host::{Host, open_policy, storing_policy, tls};

#[test]
fn a_crowd_of_handshakes_holds_no_client_up_and_all_of_them_end() {
    let mut host = Host::serving(1, open_policy());
    let client = host.connect();
    let crowd = [(); 40].map(|()| host.open(tls(None), "localhost"));
    host.peers[client].write(b"PING\r\n");
    host.sent.clear();
    host.round();
    assert_eq!(host.peers[client].replies().len(), 1);
    let greeted =
        crowd.iter().filter(|&&id| host.sent.iter().any(|&(to, len)| to == id && len > 0));
    assert!(greeted.count() <= 2);
    crowd.into_iter().for_each(|id| assert_eq!(host.refusal(id, "PING"), ""));
}

#[test]
fn a_subscriber_gets_a_burst_of_messages_in_few_writes() {
    let mut host = Host::serving(1, open_policy());
    let (publisher, subscribers) = (host.connect(), [(); 200].map(|()| host.connect()));
    subscribers.into_iter().for_each(|id| _ = host.run(id, "SUBSCRIBE c"));
    host.sent.clear();
    host.exchange(publisher, &b"PUBLISH c news\r\n".repeat(100));
    assert!(host.sent.len() < 3 * subscribers.len(), "{}", host.sent.len());
    subscribers.into_iter().for_each(|id| assert_eq!(host.peers[id].replies().len(), 100));
}

#[test]
fn a_checkpoint_does_not_run_ahead_of_a_client_that_waits_for_a_commit() {
    let mut host = Host::serving(1, storing_policy(Durable));
    let (client, value) = (host.connect(), "v".repeat(1_000));
    let sets = (0..4_000).flat_map(|key| encode(&["SET", &key.to_string(), &value]));
    host.exchange(client, &Vec::from_iter(sets));
    let stored = |host: &Host| host.files().values().map(Vec::len).sum::<usize>();
    let before = stored(&host);
    host.peers[client].write(b"BGSAVE\r\n");
    host.round();
    host.round();
    host.peers[client].replies();
    host.keeper.records_nothing = true;
    assert_eq!(host.exchange(client, b"SET k v\r\n"), []);
    assert!(stored(&host) < before + (512 << 10), "{}", stored(&host) - before);
    host.keeper.records_nothing = false;
    assert_eq!(host.exchange(client, b"").last(), Some(&Value::ok()));
    assert_eq!(host.info(client, "rdb_bgsave_in_progress"), 0);
}
