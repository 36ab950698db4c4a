//! Which pages hold something that is due to expire.
//!
//! Pages are filed by their earliest deadline, in buckets of a quarter of a second. A key therefore
//! costs nothing here, and putting its deadline off needs no update: the page is then looked at once
//! in vain, and filed anew.

use std::collections::BTreeSet;

use crate::UnixMillis;

const BUCKET_MILLIS: u64 = 256;
const NEVER: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Deadlines {
    bucket_of_page: Vec<u64>,
    pages_by_bucket: BTreeSet<(u64, usize)>,
}

impl Deadlines {
    /// Makes sure that `page` comes due soon after `deadline`, at the latest.
    #[inline]
    pub fn note(&mut self, page: usize, deadline: UnixMillis) {
        if self.bucket_of_page.len() <= page {
            self.bucket_of_page.resize(page + 1, NEVER);
        }
        let bucket = deadline.0 / BUCKET_MILLIS;
        let filed = &mut self.bucket_of_page[page];
        if bucket < *filed {
            self.pages_by_bucket.remove(&(*filed, page));
            self.pages_by_bucket.insert((bucket, page));
            *filed = bucket;
        }
    }

    /// False if nothing in `page` has a deadline.
    pub fn has(&self, page: usize) -> bool {
        self.bucket_of_page.get(page).is_some_and(|&bucket| bucket != NEVER)
    }

    /// Takes out a page whose bucket is wholly in the past.
    pub fn pop_due(&mut self, now: UnixMillis) -> Option<usize> {
        self.pages_by_bucket.first().filter(|(bucket, _)| *bucket < now.0 / BUCKET_MILLIS)?;
        let (_, page) = self.pages_by_bucket.pop_first()?;
        self.bucket_of_page[page] = NEVER;
        Some(page)
    }
}
