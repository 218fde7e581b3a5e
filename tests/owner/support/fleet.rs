//! A store with replicas, on loopback.

use sealkv_testkit::replicas::{find_primary, fixed_port};
use sealkv_testkit::{Client, Process, Value};

use super::{Owner, user};

/// Three places for a host, of which the policy may list fewer. The first has the folder `data`.
pub struct Fleet {
    pub keeper: Process,
    pub hosts: [Option<Process>; 3],
    pub ports: [u16; 3],
    pub owner: Owner,
}

impl Fleet {
    /// Lists the first `count` hosts, starts them, and waits until each write needs its copies.
    /// With none, the first host serves alone.
    pub fn start(owner: Owner, count: usize) -> Self {
        let ports = [(); 3].map(|()| fixed_port());
        owner.append(&user("all", "secret", r#"~*", "&*", "+@all"#));
        let mut keeper = owner.command(&["keeper", "--monitor=127.0.0.1:0", "--dir", "."]);
        match count {
            0 => _ = keeper.arg(format!("127.0.0.1:{}", ports[0])),
            _ => owner.edit(|policy| listing(&policy, &ports[..count])),
        }
        let mut fleet =
            Self { keeper: Process::spawn(&keeper), hosts: [const { None }; 3], ports, owner };
        (0..count.max(1)).for_each(|host| fleet.serve(host));
        fleet.settle(count);
        fleet
    }

    pub fn address(&self, host: usize) -> String {
        format!("127.0.0.1:{}", self.ports[host])
    }

    pub fn folder(host: usize) -> &'static str {
        ["data", "data-1", "data-2"][host]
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
        find_primary(&[0, 1, 2], |host| self.try_client(host))
    }
}

fn listing(policy: &str, ports: &[u16]) -> String {
    let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
    let rest = policy.lines().filter(|line| !line.starts_with("replication.hosts"));
    format!("replication.hosts = {hosts:?}\n{}\n", Vec::from_iter(rest).join("\n"))
}
