//! A store with several hosts, on loopback.

use sealkv_testkit::replicas::{find_primary, fixed_port};
use sealkv_testkit::{Client, Process, Router, Value};

use super::{Owner, user};

/// Four places for a host, of which the policy may list fewer. The first has the folder `data`.
pub struct Fleet {
    pub keeper: Process,
    pub hosts: [Option<Process>; 4],
    pub ports: [u16; 4],
    pub owner: Owner,
}

impl Fleet {
    /// Lists the first `count` hosts, starts them, and waits until each write needs its copies.
    /// With none, the first host serves alone.
    pub fn start(owner: Owner, count: usize) -> Self {
        let ports = [(); 4].map(|()| fixed_port());
        owner.append(&user("all", "secret", r#"~*", "&*", "+@all"#));
        let mut keeper = owner.command(&["keeper", "--monitor=127.0.0.1:0", "--dir", "."]);
        match count {
            0 => _ = keeper.arg(format!("127.0.0.1:{}", ports[0])),
            _ => owner.edit(|policy| listing(&policy, &ports[..count])),
        }
        let mut fleet =
            Self { keeper: Process::spawn(&keeper), hosts: [const { None }; 4], ports, owner };
        (0..count.max(1)).for_each(|host| fleet.serve(host));
        fleet.settle(count);
        fleet
    }

    pub fn address(&self, host: usize) -> String {
        format!("127.0.0.1:{}", self.ports[host])
    }

    pub fn folder(host: usize) -> &'static str {
        ["data", "data-1", "data-2", "data-3"][host]
    }

    pub fn serve(&mut self, host: usize) {
        let mut serve = self.owner.serve_command_at(&self.address(host), "2");
        serve.args(["--monitor=off", "--data-dir", Self::folder(host)]);
        self.hosts[host].insert(Process::spawn(&serve)).wait_for("listening on");
    }

    pub fn kill(&mut self, host: usize) {
        self.hosts[host] = None;
    }

    /// Has the policy list these hosts.
    pub fn list(&self, hosts: &[usize]) {
        let ports = Vec::from_iter(hosts.iter().map(|&host| self.ports[host]));
        self.owner.edit(|policy| listing(&policy, &ports));
    }

    /// Has it list these partitions, and waits until the keeper has read that. One with `true` drains.
    pub fn divide(&self, partitions: &[(&[usize], bool)]) {
        let table = |(number, (hosts, drain)): (usize, &(&[usize], bool))| {
            let hosts = Vec::from_iter(hosts.iter().map(|&host| self.address(host)));
            format!("partitions.{number} = {{ hosts = {hosts:?}, drain = {drain} }}\n")
        };
        self.owner.edit(|policy| {
            String::from_iter(partitions.iter().enumerate().map(table)) + &unlisted(&policy)
        });
        self.owner.status(".", |status| {
            let listed = status["cluster"]["partitions"].as_array().into_iter().flatten();
            listed.map(|it| it["draining"] == true).eq(partitions.iter().map(|it| it.1))
        });
    }

    /// Follows redirections, from the first host.
    pub fn router(&self) -> Router<impl Fn(u16) -> Option<Client>> {
        Router::new(self.ports[0], |port| {
            let host = self.ports.iter().position(|&it| it == port)?;
            Some(sealkv_testkit::eventually("the host to take a client", || self.try_client(host)))
        })
    }

    /// Runs `sealkv rebalance`, and returns what it printed.
    #[track_caller]
    pub fn rebalance(&self) -> String {
        Process::output(&self.owner.command(&["rebalance", "--dir", "."]))
    }

    pub fn restart_keeper(&mut self) {
        if self.keeper.is_running() {
            self.keeper.signal("KILL");
        }
        self.keeper.exit_code();
        self.keeper =
            Process::spawn(&self.owner.command(&["keeper", "--monitor=off", "--dir", "."]));
    }

    /// Waits until the store serves from exactly `count` listed hosts, with the policy's copies.
    #[track_caller]
    pub fn settle(&self, count: usize) {
        self.owner.status(".", |status| {
            let hosts = status["hosts"].as_array().into_iter().flatten();
            let up = hosts.filter(|host| host["role"] == "primary" || host["role"] == "replica");
            status["state"] == "serving"
                && up.count() == count
                && (count == 0 || status["copies"]["in_force"] == status["copies"]["wanted"])
        });
    }

    pub fn try_client(&self, host: usize) -> Option<Client> {
        let mut client = Client::tls(self.ports[host], &self.owner.tls()).ok()?;
        (client.try_call(&["AUTH", "all", "secret"]).ok()? == Value::ok()).then_some(client)
    }

    /// A client of that host, once it has the data.
    #[track_caller]
    pub fn client(&self, host: usize) -> Client {
        sealkv_testkit::eventually("the host to serve", || {
            let mut client = self.try_client(host)?;
            client.try_call(&["DBSIZE"]).ok()?.error_word().is_none().then_some(client)
        })
    }

    #[track_caller]
    pub fn primary(&self) -> (usize, Client) {
        find_primary(&[0, 1, 2, 3], |host| self.try_client(host))
    }
}

fn listing(policy: &str, ports: &[u16]) -> String {
    let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
    format!("replication.hosts = {hosts:?}\n{}", unlisted(policy))
}

fn unlisted(policy: &str) -> String {
    let lists_hosts =
        |line: &&str| line.starts_with("replication.hosts") || line.starts_with("partitions.");
    policy.split_inclusive('\n').filter(|line| !lists_hosts(line)).collect()
}
