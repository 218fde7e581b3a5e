//! The checker allows what each durability documents, and no more.

use sealkv_policy::Durability::{self, Durable, EverySecond, Strict};
use sealkv_policy::Policy;

use super::*;
use crate::timeline::Timeline;

/// Whether a history passes. Its events are `start`, `wait`, and `ENCLAVE COMMAND = REPLY`, where
/// a reply of `?` never comes. An enclave's lease covers four requests.
fn passes(durability: Durability, events: &str) -> bool {
    let lease = Lease { requests: 8, ..Policy::with_users(Vec::new()).lease };
    let (mut history, mut time) =
        (History::new(durability, lease), Timeline::new(0, "".into(), false));
    let checked = events.split(", ").try_for_each(|event| {
        let Some((line, reply)) = event.split_once(" = ") else {
            if event == "start" {
                history.enclaves.push(Life::default());
                history.begin_term(0, Some(history.enclaves.len() - 1), time.moment());
            } else {
                time.now += lease.millis + 2;
            }
            return Ok(());
        };
        let line = line.replace("SOON", &(EPOCH + time.now + 1).to_string());
        let (enclave, command) = (line[..1].parse().unwrap(), line[2..].split(' ').map(Into::into));
        let form = if line.contains("SAVE") || line.contains("WAIT") {
            Form::Storage
        } else {
            Form::Single
        };
        let request = Request { db: 0, form, commands: vec![command.collect()] };
        let number = history.begin(enclave, enclave, request, time.moment());
        let reply = match reply {
            "?" => return Ok(()),
            "OK" => Value::ok(),
            "nil" => Value::NullBulk,
            text => text.parse().map_or(Value::bulk(text), Value::Integer),
        };
        history.finish(number, Answer::Given(vec![Some(reply)]), time.moment(), None)
    });
    checked.and_then(|()| history.check()).is_ok()
}

#[test]
fn each_history_passes_under_exactly_the_settings_that_allow_it() {
    let (all, lossy) =
        ([Strict, Durable, EverySecond, Durability::None], [EverySecond, Durability::None]);
    let stale = "start, 0 SET k a = OK, 0 SAVE = OK, start, 1 SET k b = OK, 0 GET k = a";
    let cases: [(&[Durability], &str); _] = [
        (&all, "start, 0 SET k a = OK, 0 GET k = a"),
        (&[], "start, 0 SET k a = OK, 0 GET k = nil"),
        (&[], "start, 0 SET k a = OK, 0 SET k b = OK, 0 GET k = a"),
        (&all, "start, 0 SET k a = ?, start, 1 GET k = nil"),
        (&all[..3], "start, 0 SET k a = ?, start, 1 GET k = a"),
        (&lossy, "start, 0 SET k a = OK, start, 1 GET k = nil"),
        (&lossy, "start, 0 SET k a = ?, 0 GET k = a, start, 1 GET k = nil"),
        (&lossy, "start, start, 0 SET k a = OK, 1 GET k = nil"),
        (&all[3..], "start, 0 SET k a = OK, 0 SAVE = OK, start, 1 GET k = nil"),
        (&all[3..], "start, 0 APPEND k a = 1, 0 WAITAOF = 1, start, 1 GET k = nil"),
        (&[], "start, 0 SET k a = OK, 0 SET j b = OK, start, 1 GET k = nil, 1 GET j = b"),
        (&all[1..], stale),
        (&lossy, "start, start, 1 SET k a = OK, 0 DEL k = 0"),
        (&[], "start, start, 1 SET k a = OK, 0 DEL k = 0, 0 WAITAOF = 1"),
        (&[], &format!("{stale}{}", ", 0 GET k = a".repeat(4))),
        (&[], &format!("{stale}, wait, 0 GET k = a")),
        (&all, "start, 0 SET k a PXAT SOON = OK, 0 GET k = a, wait, 0 GET k = nil"),
        (&[], "start, 0 SET k a PXAT SOON = OK, 0 GET k = nil"),
        (&[], "start, 0 SET k a PXAT SOON = OK, wait, 0 GET k = a"),
    ];
    for (allowed, events) in cases {
        let passing: Vec<_> = all.into_iter().filter(|&it| passes(it, events)).collect();
        assert_eq!(passing, allowed, "{events}");
    }
}
