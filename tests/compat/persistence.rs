//! The commands about stored data, against a peer with an append-only file.

use sealkv_testkit::{Value, eventually};

use crate::pair::Pair;

#[test]
fn saving_and_waiting() {
    let Some(pair) = Pair::start(1) else { return };
    let mut link = pair.link('a', 2);
    let is_idle = |info: Value| !info.text().contains("_in_progress:1");
    assert_eq!(link.theirs.run("CONFIG SET appendonly yes appendfsync always"), Value::ok());
    for line in [
        "CONFIG GET appendonly; SET key value; WAIT 0 0; WAIT 1 10; WAIT x 0; WAIT 0 -1; WAIT 0 x",
        "WAITAOF 1 0 0; WAITAOF 0 1 10; WAITAOF 2 0 0; WAITAOF 0 -1 0; WAITAOF x 0 0; WAITAOF 1 0 -1",
        "SAVE; SAVE now; MULTI; SAVE; EXEC; BGSAVE a b",
        "BGSAVE",
        "BGSAVE SCHEDULE",
        "BGREWRITEAOF",
        "SHUTDOWN x; SHUTDOWN SAVE NOSAVE; SHUTDOWN ABORT; SHUTDOWN ABORT NOW; MULTI; SHUTDOWN; EXEC",
    ] {
        eventually("the peer to be idle", || {
            is_idle(link.theirs.run("INFO persistence")).then_some(())
        });
        link.run(line);
    }
    let [ours, theirs] = [&mut link.ours, &mut link.theirs].map(|it| it.run("LASTSAVE"));
    let (Value::Integer(ours), Value::Integer(theirs)) = (ours, theirs) else { panic!("no times") };
    assert!(ours.abs_diff(theirs) < 600, "{ours} and {theirs}");
}
