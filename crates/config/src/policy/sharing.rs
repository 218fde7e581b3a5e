//! Taking over the policy that another keeper has put in force.

use toml_edit::{DocumentMut, Item};

use crate::Document;

/// The keys of `[attestation]` that each keeper may have its own way. Intel signs all collateral.
pub(super) const OWN_KEYS: [&str; 2] = ["collateral", "collateral_ca"];

/// The text of `theirs`, with the source of collateral that is in `own`.
pub fn with_own_collateral(theirs: &str, own: &Document) -> String {
    let parse = |text: &str| text.parse::<DocumentMut>().ok();
    let Some((mut new, own)) = parse(theirs).zip(parse(own.text())) else { return theirs.into() };
    let kept = OWN_KEYS.map(|key| own.get("attestation").and_then(|table| table.get(key)));
    let table = new.get_mut("attestation").and_then(Item::as_table_like_mut);
    if let Some(table) = table.filter(|_| kept[0].is_some()) {
        for (key, kept) in OWN_KEYS.into_iter().zip(kept) {
            match (kept, table.get_mut(key)) {
                (Some(kept), Some(place)) => *place = kept.clone(),
                (Some(kept), None) => _ = table.insert(key, kept.clone()),
                (None, _) => _ = table.remove(key),
            }
        }
    }
    new.to_string()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_keeper_keeps_its_own_source_of_collateral_and_takes_all_else() {
        let own = |text| Document::new(Path::new("policy.toml"), text);
        let theirs =
            "# New\n[attestation]\ncollateral = 'far'\ncollateral_ca = 'far.crt'\nppids = []\n";
        let merged = with_own_collateral(theirs, &own("attestation.collateral = 'near'"));
        assert_eq!(merged, "# New\n[attestation]\ncollateral = 'near'\nppids = []\n");
        assert_eq!(with_own_collateral(theirs, &own("version = 1")), theirs);
    }
}
