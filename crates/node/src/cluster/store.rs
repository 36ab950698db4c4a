//! The map as replicated state: strings in the directory's system database.
//!
//! | key | value |
//! |---|---|
//! | `map:<name>` | one of [`Map::to_records`] |
//! | `map-epoch` | the map's epoch |

use std::collections::BTreeMap;

use cluster::Map;
use consensus::{Error, Result};
use keyspace::codec::{Put, Reader};
use keyspace::{Db, DbIndex};

use crate::Node;

/// What all its keys begin with.
pub(crate) const MAP_KEYS: &[u8] = b"map";
const RECORDS: &[u8] = b"map:";
const EPOCH: &[u8] = b"map-epoch";

/// Needs all stripes, as do the others.
pub(super) fn epoch(db: &mut Db<'_>) -> u64 {
    let stored = |db: &mut Db<'_>| Reader(db.peek(db.key(EPOCH))?.value.as_string()?).number().ok();
    db.within(DbIndex::SYSTEM, stored).unwrap_or(0)
}

fn records(db: &Db<'_>) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut found = BTreeMap::new();
    db.visit_stored(DbIndex::SYSTEM, |entry| {
        let pair = entry.key.strip_prefix(RECORDS).zip(entry.value.as_string());
        found.extend(pair.map(|(name, value)| (name.to_vec(), value.to_vec())));
    });
    found
}

/// Logs only the records that change.
pub(super) fn write(db: &mut Db<'_>, map: &Map) {
    let (old, new, mut epoch) = (records(db), map.to_records(), Vec::new());
    epoch.put_number(map.epoch);
    db.within(DbIndex::SYSTEM, |db| {
        for name in old.keys().filter(|name| !new.contains_key(*name)) {
            db.delete(db.key(&[RECORDS, name].concat()));
        }
        for (name, value) in new.iter().filter(|&(name, value)| old.get(name) != Some(value)) {
            db.put_string(db.key(&[RECORDS, name].concat()), value, None);
        }
        db.put_string(db.key(EPOCH), &epoch, None);
    });
}

impl Node {
    /// Renews the process's copy from committed state. After an error the node must stop.
    pub(crate) fn refresh_map(&self, db: &mut Db<'_>) -> Result {
        if !self.is_root() || epoch(db) <= self.map().map_or(0, |map| map.epoch) {
            return Ok(());
        }
        let records = records(db);
        let map = Map::from_records(records.iter().map(|(name, value)| (&name[..], &value[..])))
            .or(Err(Error::Unreadable("the cluster's map".to_owned())))?;
        match &self.cluster {
            Some(cluster) => cluster.adopt(self, map),
            None if map.groups.len() > 1 => return Err(Error::InCluster),
            // The others are being restarted as a cluster, and wait for this one.
            None => {}
        }
        Ok(())
    }
}
