//! What the generator leaves out of searches for places: their order, their extremes, and stored distances.

use crate::command::Command;
use crate::pair::Pair;

#[test]
fn places_come_in_order_from_all_over_the_earth() {
    let Some(pair) = Pair::start(1) else { return };
    let (mut link, mut random) = (pair.link('a', 3), fastrand::Rng::with_seed(1));
    for number in 0..300 {
        link.run(&format!(
            "GEOADD all {} {} {number}",
            random.f64() * 360.0 - 180.0,
            random.f64() * 170.0 - 85.0
        ));
    }
    for (area, options) in
        [("BYRADIUS 30000", "ASC"), ("BYRADIUS 2000", "DESC"), ("BYBOX 9000 5000", "COUNT 4")]
    {
        let (ours, theirs) = link.exchange(&Command::parse(&format!(
            "GEOSEARCH all FROMLONLAT 179 10 {area} KM WITHDIST {options}"
        )));
        assert!(ours == theirs && ours.items().len() > 1, "{area}: {ours:?} and {theirs:?}");
    }
    assert_eq!(
        link.ours.run("GEOSEARCH all FROMMEMBER 7 BYRADIUS 30000 KM COUNT 5 ANY").items().len(),
        5
    );
    link.run("GEOSEARCHSTORE near all FROMMEMBER 7 BYRADIUS 5000 KM STOREDIST; ZRANGE near 0 -1; ZCOUNT near 1 3000");
    link.run("GEOADD all 180 85.05112878 corner; GEOPOS all corner; GEOHASH all corner");
}
