//! The digest by which the keeper's record names a policy.

use sealkv_attest::sha256;
use sealkv_policy::Digest;

use super::sharing::OWN_KEYS;
use crate::{Document, FileError};

/// The same for all files that say the same, whatever their comments, layout and order of keys.
///
/// It leaves out where collateral comes from: Intel signs that, and each keeper may have its own.
pub fn digest(policy: &Document) -> Result<Digest, FileError> {
    let mut table = policy.table()?;
    if let Some(toml::Value::Table(attestation)) = table.get_mut("attestation") {
        attestation.retain(|key, _| !OWN_KEYS.contains(&key));
    }
    let mut json = serde_json::to_value(table).expect("TOML's keys are strings");
    json.sort_all_objects();
    Ok(sha256(json.to_string().as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_digest_follows_what_a_policy_says_and_not_how() {
        let of = |text| digest(&Document::new(Path::new("policy.toml"), text)).unwrap();
        let stored = sha256(br#"{"attestation":{},"users":{"a":{"databases":[0]}},"version":1}"#);
        assert_eq!(
            of("version = 1\nattestation.collateral = 'a'\nusers.a.databases = [0]"),
            stored
        );
        let retyped = "\u{feff}version=1 # one\r\n[users.a]\r\ndatabases = [ 0, ]\r\n[attestation]";
        assert_eq!(of(retyped), stored);
        assert_ne!(of("version = 1\nattestation = {}\nusers.a.databases = [1]"), stored);
    }
}
