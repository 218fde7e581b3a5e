//! `CONFIG`: the settings that tools ask Redis for, with the values that hold here.

use sealkv_policy::Durability;

use super::introspection::help;
use super::prelude::*;
use crate::glob;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("config", -2, 0, &[], help, ""),
    Command::new("config|get", -3, ADMIN, &[], get, "pattern..."),
    Command::new("config|set", -4, ADMIN, &[], set, "name value"),
    Command::new("config|help", 2, 0, &[], help, ""),
];

fn settings(call: &Call<'_, '_>) -> Vec<(&'static str, String)> {
    let limit = call.server.provisioned.max_memory();
    let level = call.server.vault.level();
    vec![
        (
            "appendfsync",
            if level == Durability::EverySecond { "everysec" } else { "always" }.into(),
        ),
        ("appendonly", if level == Durability::None { "no" } else { "yes" }.into()),
        ("cluster-enabled", "no".into()),
        ("databases", sealkv_engine::DATABASES.to_string()),
        ("maxclients", call.server.provisioned.max_clients().to_string()),
        ("maxmemory", limit.bytes.unwrap_or(0).to_string()),
        ("maxmemory-policy", limit.eviction.name().into()),
        ("notify-keyspace-events", String::new()),
        ("proto-max-bulk-len", sealkv_resp::MAX_VALUE_LEN.to_string()),
        ("save", String::new()),
        ("timeout", "0".into()),
        ("tls-protocols", "TLSv1.3".into()),
    ]
}

fn get(call: &mut Call<'_, '_>) -> Outcome {
    let mut matched =
        settings(call).into_iter().map(|setting| (false, setting)).collect::<Vec<_>>();
    for pattern in call.args.from(2).filter(|pattern| pattern.len() <= crate::limits::LABEL_LEN) {
        let pattern = pattern.to_ascii_lowercase();
        for (wanted, (name, _)) in &mut matched {
            *wanted |= glob::matches(&pattern, name.as_bytes())?;
        }
    }
    matched.retain(|(wanted, _)| *wanted);
    call.out.map(matched.len());
    for (_, (name, value)) in matched {
        call.out.bulk(name.as_bytes());
        call.out.bulk(value.as_bytes());
    }
    Ok(())
}

fn set(call: &mut Call<'_, '_>) -> Outcome {
    Err(quoting(
        "ERR CONFIG SET failed (possibly related to argument '",
        call.args.at(2),
        "') - settings come from the owner's policy",
    ))
}
