//! Streams: what the generator cannot do.

use sealkv_testkit::{Value, eventually};

use crate::command::Command;
use crate::pair::{Link, Pair};

/// Sends a command to both, and returns once `waiting` clients are blocked on each.
#[track_caller]
fn block(link: &mut Link<'_>, line: &str, onlooker: &mut Link<'_>, waiting: usize) {
    for (client, onlooker) in
        [(&mut link.ours, &mut onlooker.ours), (&mut link.theirs, &mut onlooker.theirs)]
    {
        client.send(&Command::parse(line).0);
        let blocked = format!("\nblocked_clients:{waiting}\r");
        eventually(line, || onlooker.run("INFO clients").text().contains(&blocked).then_some(()));
    }
}

/// The reply that both give next.
#[track_caller]
fn answer(link: &mut Link<'_>) -> Value {
    let ours = link.ours.receive();
    assert_eq!(ours, link.theirs.receive());
    ours
}

/// The ids in a reply.
fn ids(reply: &Value) -> Vec<String> {
    let texts = crate::compare::leaves(reply).into_iter().map(|leaf| leaf.text().to_string());
    texts.filter(|text| text.contains('-')).collect()
}

#[test]
fn blocked_readers_get_what_follows_their_own_ids() {
    let Some(pair) = Pair::start(3) else { return };
    for protocol in [2, 3] {
        let [mut writer, mut latest, mut later, mut both] =
            ['w', 'a', 'b', 'c'].map(|name| pair.link(name, protocol));
        writer.run("FLUSHALL; XADD s 1 f v");
        block(&mut later, "XREAD BLOCK 0 STREAMS s 5", &mut writer, 1);
        block(&mut latest, "XREAD COUNT 2 BLOCK 0 STREAMS s $", &mut writer, 2);
        block(&mut both, "XREAD BLOCK 0 STREAMS new s $ 9", &mut writer, 3);
        writer.run("MULTI; XADD s 2 f v; XADD s 3 f v; XADD s 4 f v; EXEC");
        assert_eq!(ids(&answer(&mut latest)), ["2-0", "3-0"]);

        // Neither a removal nor another type ends such a wait, and nor does an entry that is gone.
        writer.run("DEL s; SET s v; DEL s; MULTI; XADD s 6 f v; XDEL s 6; EXEC; XADD s 7 f v");
        assert_eq!(ids(&answer(&mut later)), ["7-0"]);
        writer.run("XADD other 1 f v; RENAME other new");
        assert_eq!(ids(&answer(&mut both)), ["1-0"]);
    }
}

#[test]
fn blocked_consumers_share_a_groups_entries_in_the_order_that_they_came() {
    let Some(pair) = Pair::start(3) else { return };
    let [mut writer, mut first, mut second, mut other] =
        ['w', 'a', 'b', 'c'].map(|name| pair.link(name, 2));
    writer.run("XGROUP CREATE s g $ MKSTREAM; XGROUP CREATE s h $");
    block(&mut first, "XREADGROUP GROUP g first BLOCK 0 STREAMS s >", &mut writer, 1);
    block(&mut second, "XREADGROUP GROUP g second BLOCK 0 STREAMS s >", &mut writer, 2);
    block(&mut other, "XREADGROUP GROUP h other NOACK BLOCK 0 STREAMS s >", &mut writer, 3);
    writer.run("XINFO CONSUMERS s g; XADD s 1 f v; XGROUP DELCONSUMER s g second; XADD s 2 f v");
    assert_eq!(
        [&mut first, &mut second, &mut other].map(|link| ids(&answer(link))),
        [["1-0"], ["2-0"], ["1-0"]]
    );
    writer.run("XINFO STREAM s FULL");
}

#[test]
fn a_blocked_consumer_is_told_when_its_key_or_group_goes() {
    let Some(pair) = Pair::start(2) else { return };
    let [mut writer, mut reader] = ['w', 'r'].map(|name| pair.link(name, 2));
    for (removal, error) in [
        ("DEL s", "NOGROUP"),
        ("XGROUP DESTROY s g", "NOGROUP"),
        ("RENAME s t", "NOGROUP"),
        ("MOVE s 1", "NOGROUP"),
        ("FLUSHALL", "NOGROUP"),
        ("SWAPDB 0 2", "NOGROUP"),
        ("PEXPIRE s 1", "NOGROUP"),
        ("SET s v", "WRONGTYPE"),
    ] {
        writer.run("FLUSHALL; XGROUP CREATE s g $ MKSTREAM");
        block(&mut reader, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >", &mut writer, 1);
        writer.run(removal);
        assert_eq!(answer(&mut reader).error_word(), Some(error), "{removal}");
    }
}

#[test]
fn a_read_waits_no_longer_than_it_is_told_and_never_in_a_transaction() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 2);
    link.run("XGROUP CREATE s g $ MKSTREAM");
    for line in ["XREAD BLOCK 1 STREAMS s $", "XREADGROUP GROUP g c BLOCK 1 STREAMS s >"] {
        assert_eq!(link.run(line), Value::NullArray);
    }
    link.run("MULTI; XREAD BLOCK 0 STREAMS s $; XREADGROUP GROUP g c BLOCK 0 STREAMS s >; EXEC");
    link.run("XREADGROUP GROUP g c BLOCK 0 STREAMS s 0");
    for timeout in ["-1", "x", "0.5", "9223372036854775807"] {
        assert_eq!(
            link.run(&format!("XREAD BLOCK {timeout} STREAMS s $")).error_word(),
            Some("ERR")
        );
    }
}

#[test]
fn options_that_look_like_others() {
    let Some(pair) = Pair::start(3) else { return };
    let mut link = pair.link('a', 2);
    link.run("XGROUP CREATE streams streams 0 MKSTREAM; XADD streams 1 f v; XADD streams 2 f v");
    link.run("XREADGROUP COUNT 1 GROUP streams streams STREAMS streams streams streams > > 0");
    link.run("XREAD GROUP g c STREAMS s 0; XREAD NOACK STREAMS s 0; XREAD STREAMS s >");
    link.run(
        "XREADGROUP COUNT 1 COUNT 1 STREAMS s >; XREADGROUP GROUP streams c STREAMS streams $",
    );
    link.run(
        "XCLAIM streams streams c 5000000 1 1 IDLE 9000000; XCLAIM streams streams c 0 1 1 2 1",
    );
    link.run(
        "XADD streams 99999999999999-5 f v; XADD streams * f v; XGROUP; XINFO; XGROUP x; XINFO x",
    );
}

#[test]
fn a_groups_lag_is_known_unless_an_entry_ahead_of_it_was_deleted() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 3);
    (1..=6).for_each(|id| _ = link.run(&format!("XADD s {id} f v")));
    let read = "XREADGROUP GROUP g c COUNT 1 STREAMS s >";
    for (change, lag) in [
        ("XGROUP CREATE s g 0", Some(6)),
        (read, Some(5)),
        ("XTRIM s MINID 3", Some(4)),
        (read, Some(3)),
        ("XDEL s 5", None),
        (read, None),
        (read, Some(0)),
        ("XADD s 7 f v", Some(1)),
        ("XTRIM s MAXLEN 0", Some(0)),
    ] {
        link.run(change);
        let Value::Map(fields) = link.run("XINFO GROUPS s").items()[0].clone() else { panic!() };
        assert_eq!(
            fields[5],
            (Value::bulk("lag"), lag.map_or(Value::Null, Value::Integer)),
            "{change}"
        );
    }
}

#[test]
fn events_are_the_peers() {
    let Some(pair) = Pair::start(2) else { return };
    let [mut link, mut listener] = ['a', 'l'].map(|name| pair.link(name, 2));
    link.run("CONFIG SET notify-keyspace-events KAnm");
    listener.run("PSUBSCRIBE *");
    link.run(
        "XADD s NOMKSTREAM 1 f v; XADD s 1 f v; XADD s 1 f v; XADD s MAXLEN 5 2 f v; XADD s MAXLEN 2 3 f v; \
         XTRIM s MAXLEN 5; XTRIM s MINID 3; XDEL s 9; XSETID s 4; XGROUP CREATE s g 0; XGROUP CREATE s g 0; \
         XGROUP CREATE t g $ MKSTREAM; XGROUP SETID s g 0; XGROUP CREATECONSUMER s g a; \
         XGROUP CREATECONSUMER s g a; XREADGROUP GROUP g b STREAMS s t > >; XCLAIM s g c 0 3; \
         XAUTOCLAIM s g d 0 0; XACK s g 3; XGROUP DELCONSUMER s g a; XGROUP DELCONSUMER s g a; \
         XGROUP DESTROY s g; XGROUP DESTROY s g; XDEL s 3; XLEN none; XRANGE none - +; XREAD STREAMS none 0; \
         XACK none g 1; XPENDING none g; XINFO STREAM none; XDEL none 1; XTRIM none MAXLEN 0; \
         PFADD h; PFADD h a; PFADD h a; PFCOUNT h; PFCOUNT h none; PFMERGE m h; PUBLISH end end",
    );
    let mut events = 0;
    while answer(&mut listener).items()[2].text() != "end" {
        events += 1;
    }
    assert!(events > 25, "{events}");
}
