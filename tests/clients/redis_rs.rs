//! redis-rs, in both versions of the protocol.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;

use redis::{Script, TypedCommands};

use crate::Store;

fn connect(url: &str, ca: &Path) -> Result<redis::Connection, Box<dyn Error>> {
    let tls = redis::TlsCertificates { root_cert: Some(std::fs::read(ca)?), client_tls: None };
    Ok(redis::Client::build_with_tls(url, tls)?.get_connection()?)
}

#[test]
fn redis_rs() -> Result<(), Box<dyn Error>> {
    rustls_graviola::default_provider().install_default().expect("nothing else installs one");
    let store = Store::start();
    for protocol in [2, 3] {
        let url = format!("{}/{protocol}?protocol=resp{protocol}", store.url());
        let (mut client, mut other) =
            (connect(&url, &store.0.ca())?, connect(&url, &store.0.ca())?);

        client.set_ex("greeting", "hello", 60)?;
        assert_eq!(client.get("greeting")?.as_deref(), Some("hello"));
        let mut transaction = redis::pipe();
        transaction.atomic().hset("user", "visits", 3).ignore().hgetall("user");
        let (user,): (HashMap<String, u32>,) = transaction.query(&mut client)?;
        assert_eq!(user, [("visits".into(), 3)].into());

        let script = Script::new("return redis.call('RPUSH', KEYS[1], ARGV[1])");
        assert_eq!(script.key("queue").arg("job").invoke::<u32>(&mut client)?, 1);
        assert_eq!(client.blpop("queue", 60.0)?, Some(["queue".into(), "job".into()]));

        let (mut subscriber, channel) = (other.as_pubsub(), format!("news.{protocol}"));
        subscriber.subscribe(&channel)?;
        assert_eq!(client.publish(&channel, "rain")?, 1);
        assert_eq!(subscriber.get_message()?.get_payload::<String>()?, "rain");
    }
    Ok(())
}
