//! Three hosts in network namespaces, on a bridge in a fourth, where all else runs.
//!
//! Each host has one address for the keeper and the other hosts, and one for clients. So it can be cut
//! off from the former, and still be asked by the latter.

use std::net::SocketAddr;
use std::process::Command;
use std::{env, fs, thread};

use sealkv_testkit::{Process, eventually, is_installed, skip};

const INSIDE: &str = "SEALKV_TEST_IN_NAMESPACE";
/// Where the keepers' connections come from.
pub const HUB: &str = "10.9.0.1";

/// A process that does nothing but keep each host's namespace alive.
pub struct Network([Process; 3]);

impl Network {
    /// Runs the calling test again in a namespace of its own. Only that run gets a network.
    pub fn enter() -> Option<Self> {
        if env::var_os(INSIDE).is_some() {
            return Some(Self::build());
        } else if !is_installed("ip", "iproute2") {
            return None;
        }
        let unshare = || {
            let mut unshare = Command::new("setpriv");
            unshare.args(["--pdeathsig", "KILL", "unshare", "--map-root-user", "--net"]);
            unshare
        };
        if !unshare().arg("true").status().unwrap().success() {
            skip("this user cannot make a network namespace");
            return None;
        }
        let (program, test) = (env::current_exe().unwrap(), thread::current());
        let arguments = ["--exact", test.name().unwrap()];
        let run = unshare().arg(program).args(arguments).env(INSIDE, "1").output().unwrap();
        let printed = String::from_utf8_lossy(&run.stdout) + String::from_utf8_lossy(&run.stderr);
        assert!(run.status.success() && printed.contains("1 passed"), "{printed}");
        None
    }

    fn build() -> Self {
        let ip = |line: &str| Process::output(Command::new("ip").args(line.split(' ')));
        ip("link set lo up");
        ip("link add name hub up type bridge");
        ip(&format!("address add {HUB}/24 dev hub"));
        ip("address add 10.9.1.1/24 dev hub");
        let holder =
            || Process::spawn(Command::new("unshare").args(["--net", "sleep", "infinity"]));
        let network = Self([(); 3].map(|()| holder()));
        for (host, id) in network.0.iter().map(Process::id).enumerate() {
            let namespace = |id: &str| fs::read_link(format!("/proc/{id}/ns/net")).unwrap();
            eventually("a namespace", || {
                (namespace(&id.to_string()) != namespace("self")).then_some(())
            });
            ip(&format!(
                "link add name to{host} master hub up type veth peer name wire netns {id}"
            ));
            network.ip(host, "link set lo up");
            network.ip(host, &format!("address add {}/24 dev wire", Self::inner(host)));
            network.ip(host, &format!("address add {}/24 dev wire", Self::outer(host).ip()));
            network.ip(host, "link set wire up");
        }
        network
    }

    /// The IP address that the policy lists.
    pub fn inner(host: usize) -> String {
        format!("10.9.0.{}", 10 + host)
    }

    /// What clients dial.
    pub fn outer(host: usize) -> SocketAddr {
        ([10, 9, 1, 10 + host as u8], 6379).into()
    }

    /// `command`, to be run on that host.
    pub fn on(&self, host: usize, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.arg(format!("--net=/proc/{}/ns/net", self.0[host].id()));
        entered.arg(command.get_program()).args(command.get_args());
        entered.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        entered
    }

    /// While `meanwhile` runs, nothing that the host sends reaches these addresses.
    pub fn cut(&self, host: usize, from: &[String], meanwhile: impl FnOnce()) {
        from.iter().for_each(|peer| self.ip(host, &format!("route add blackhole {peer}")));
        meanwhile();
        from.iter().for_each(|peer| self.ip(host, &format!("route delete blackhole {peer}")));
    }

    fn ip(&self, host: usize, line: &str) {
        Process::output(&self.on(host, Command::new("ip").args(line.split(' '))));
    }
}
