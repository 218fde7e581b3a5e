//! Stored data, through real processes and real files.

mod backups;
mod crashes;
mod etcd;
mod faults;
pub mod formats;
mod freshness;
mod full;
mod oblivious;
mod refusals;
mod standby;
mod streams;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sealkv_testkit::{Client, Value};

use crate::support::{Deployment, Host, Owner};

/// A folder's files, by name.
pub type Files = BTreeMap<OsString, Vec<u8>>;

/// A store that is quick to serve again after a kill, which takes its `clock_cap`.
pub fn quick_owner() -> Owner {
    Owner::new().with("lease = { heartbeat = '100ms', clock_cap = '100ms' }")
}

pub fn read_folder(folder: &Path) -> Files {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

pub fn replace_folder(folder: &Path, files: &Files) {
    let _maybe_absent = fs::remove_dir_all(folder);
    fs::create_dir(folder).unwrap();
    for (name, bytes) in files {
        fs::write(folder.join(name), bytes).unwrap();
        fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o600)).unwrap();
    }
}

/// The name of the newest segment.
fn last_segment(files: &Files) -> OsString {
    files.keys().rfind(|name| *name != "receipt").unwrap().clone()
}

#[track_caller]
pub fn set(client: &mut Client, key: &str, value: &str) {
    assert_eq!(client.call(&["SET", key, value]), Value::ok());
}

impl Deployment {
    /// Stops the host in good order, and returns its files.
    #[track_caller]
    fn stop(&self) -> Files {
        self.host.process.signal("TERM");
        assert_eq!(self.host.process.exit_code(), 0);
        read_folder(&self.owner.path("data"))
    }

    /// Points the keeper at another host, without waiting for it to serve.
    fn offer(&self, host: &Host) {
        self.relay.cut();
        self.relay.connect(host.port);
    }

    /// Starts the host again, once it has ended.
    #[track_caller]
    fn start_again(&mut self) {
        self.host.process.exit_code();
        self.host = self.owner.serve();
        self.offer(&self.host);
        self.host.process.wait_for("serving");
    }
}
