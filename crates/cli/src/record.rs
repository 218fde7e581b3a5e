//! `sealkv record`: shows the keeper's record, moves it to etcd, or has it accept a policy.

use std::collections::BTreeSet;
use std::path::PathBuf;

use sealkv_keeper::record::{EtcdConfig, Placement};
use sealkv_keeper::{Store, accept_policy};
use sealkv_policy::slots::SlotMap;
use sealkv_protocol::record::Record;
use sealkv_server::is_command;

use crate::failure::Failure;
use crate::flags;
use sealkv_archive::{date, describe};

const EXAMPLES: &str = "\
Examples:
  sealkv record --dir store
  sealkv record --dir store --accept-policy
  sealkv record --dir store --to-etcd https://etcd.example.com:2379 \\
    --etcd-ca etcd.crt --etcd-cert keeper.crt --etcd-key keeper.key";

/// Show the keeper's record, or move it to etcd for standby keepers. Stop the keeper first
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The store's folder, from `sealkv init`
    #[arg(long)]
    dir: PathBuf,
    /// Make this folder's policy the newest, even if that brings back what was revoked since
    #[arg(long, conflicts_with = "to_etcd")]
    accept_policy: bool,
    /// A member of the etcd cluster to move it to; may be repeated
    #[arg(long, value_name = "URL", value_parser = EtcdConfig::parse_endpoint)]
    to_etcd: Vec<String>,
    /// The certificate that etcd is verified against [default: the public web's]
    #[arg(long, value_name = "FILE", requires = "to_etcd")]
    etcd_ca: Option<PathBuf>,
    /// The certificate that the keeper shows to etcd
    #[arg(long, value_name = "FILE", requires_all = ["to_etcd", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// The keeper's user in etcd
    #[arg(long, value_name = "NAME", requires_all = ["to_etcd", "etcd_password_file"])]
    etcd_user: Option<String>,
    /// The file that holds its password. The keeper reads it at each login
    #[arg(long, value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
    /// Compact etcd's history, of all its keys, after this many commits. With 0, never
    #[arg(long, value_name = "N", requires = "to_etcd", default_value_t = EtcdConfig::DEFAULT_HISTORY)]
    etcd_history: u32,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let store = Store::open(&args.dir.join(flags::OWNER))?;
    let (_lock, mut client) = (store.lock()?, store.open_record()?);
    if !args.to_etcd.is_empty() {
        let absolute = |path: PathBuf| std::path::absolute(&path).unwrap_or(path);
        let [ca, cert, key, password] =
            [args.etcd_ca, args.etcd_cert, args.etcd_key, args.etcd_password_file]
                .map(|it| it.map(absolute));
        let config = EtcdConfig {
            endpoints: args.to_etcd,
            ca,
            client: cert.zip(key),
            login: args.etcd_user.zip(password),
            history: args.etcd_history,
        };
        client = store.move_record_to_etcd(client, &config)?;
    }
    if args.accept_policy {
        accept_policy(&store, &mut client, is_command)?;
    }
    let mut lines = vec![format!("place: {}", client.name())];
    let map = client.layout()?.map.clone();
    for partition in BTreeSet::from_iter(map.runs().map(|(_, owner)| owner).chain([0])) {
        if map != SlotMap::default() {
            lines.push(format!("partition {partition}: slots {}", map.slots_of(partition)));
        }
        let Record { term, head, stopped, .. } = client.read(partition)?;
        let state = if stopped { "not running" } else { "running, or ended without notice" };
        lines.push(format!(
            "lineage: begun {}\nepoch: {}, {state}",
            date(term.begun()),
            term.epoch
        ));
        lines.push(format!("data: {}", head.as_ref().map_or("none".into(), describe)));
        if let Some(Placement { primary, holders, .. }) = client.placement(partition)? {
            let holders = if holders.is_empty() { "none".into() } else { holders.join(", ") };
            lines.push(format!("primary: {primary}\nalso held by: {holders}"));
        }
    }
    let policy =
        client.policy()?.map_or("none yet".into(), |it| format!("changed {}", date(it.number)));
    crate::print(&format!("{}\npolicy: {policy}", lines.join("\n")))
}
