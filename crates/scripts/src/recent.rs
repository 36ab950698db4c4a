//! The scripts that a cluster's node has seen lately, in whichever group.
//!
//! Clients expect one cache of scripts for each node, but `EVAL` stores a script in one group.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::store::Sha;

const MOST_SCRIPTS: usize = 500;
const MOST_BYTES: usize = 8 << 20;

/// The oldest first.
#[derive(Default)]
pub struct RecentScripts(Mutex<VecDeque<(Sha, Arc<[u8]>)>>);

impl RecentScripts {
    pub fn add(&self, body: &[u8]) {
        if body.len() > MOST_BYTES {
            return;
        }
        let (sha, body) = (Sha::of(body), Arc::from(body));
        let mut scripts = self.0.lock();
        scripts.retain(|(other, _)| *other != sha);
        scripts.push_back((sha, body));
        let mut bytes: usize = scripts.iter().map(|(_, body)| body.len()).sum();
        while (scripts.len() > MOST_SCRIPTS || bytes > MOST_BYTES)
            && let Some((_, oldest)) = scripts.pop_front()
        {
            bytes -= oldest.len();
        }
    }

    pub(crate) fn get(&self, sha: Sha) -> Option<Arc<[u8]>> {
        self.0.lock().iter().rfind(|(other, _)| *other == sha).map(|(_, body)| body.clone())
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
