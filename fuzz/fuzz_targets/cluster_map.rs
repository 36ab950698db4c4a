//! Whatever decodes as a map is stored as records that decode the same, and can be planned for.
#![no_main]

use cluster::{Coordinator, Facts, Map, Presence, Report};
use keyspace::codec::Reader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut reader, mut coordinator) = (Reader(bytes), Coordinator::default());
    let records = reader.list::<_, Vec<_>>(|reader| Ok((reader.bytes()?, reader.bytes()?)));
    let Ok(map) = records.and_then(Map::from_records) else { return };
    let records = map.to_records();
    let again = Map::from_records(records.iter().map(|(key, value)| (&key[..], &value[..])));
    assert_eq!(again.as_ref(), Ok(&map));

    for &node in map.nodes.keys() {
        let Ok(presence) = Presence::decode(&mut reader) else { break };
        coordinator.handle_presence(node, presence);
    }
    while let Ok(report) = Report::decode(&mut reader) {
        coordinator.handle_report(report);
    }
    let members = map.nodes.keys().map(|&node| (node, true)).collect();
    let facts = Facts { now: Default::default(), members, rebuild_after: Default::default() };
    coordinator.advance(&map, &facts);
});
