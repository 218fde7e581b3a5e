//! The end of `docs/commands.md` is made from the command table.

use std::{env, fs};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");
const MARKER: &str = "<!-- The rest is generated from the command table. -->\n";

#[test]
fn the_reference_is_current() {
    let text = fs::read_to_string(FILE).expect("the page is there");
    let (written, _) = text.split_once(MARKER).expect("the page has its marker");
    let current = [written, MARKER, &sealkv_server::reference()].concat();
    if env::var_os("SEALKV_WRITE_DOCS").is_some() {
        return fs::write(FILE, current).expect("the page is writable");
    }
    assert!(
        text == current,
        "docs/commands.md is stale: run `SEALKV_WRITE_DOCS=1 cargo test -p sealkv --test compat reference`"
    );
}
