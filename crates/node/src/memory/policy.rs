//! The setting `maxmemory-policy`.

use keyspace::{Order, Policy};

use crate::settings::value::{Value, choice};

choice! {
    MemoryPolicy {
        VolatileLru = "volatile-lru",
        VolatileLfu = "volatile-lfu",
        VolatileRandom = "volatile-random",
        VolatileTtl = "volatile-ttl",
        AllKeysLru = "allkeys-lru",
        AllKeysLfu = "allkeys-lfu",
        AllKeysRandom = "allkeys-random",
        NoEviction = "noeviction",
    }
}

impl MemoryPolicy {
    /// Which keys may be deleted to make room, if any.
    #[inline]
    pub(crate) fn eviction(self) -> Option<Policy> {
        let (order, is_volatile) = match self {
            Self::VolatileLru | Self::VolatileLfu => (Order::Usage, true),
            Self::VolatileRandom => (Order::Random, true),
            Self::VolatileTtl => (Order::Deadline, true),
            Self::AllKeysLru | Self::AllKeysLfu => (Order::Usage, false),
            Self::AllKeysRandom => (Order::Random, false),
            Self::NoEviction => return None,
        };
        Some(Policy { order, is_volatile })
    }

    pub(crate) fn is_lfu(self) -> bool {
        matches!(self, Self::VolatileLfu | Self::AllKeysLfu)
    }

    pub(crate) fn goes_by_usage(self) -> bool {
        self.eviction().is_some_and(|policy| policy.order == Order::Usage)
    }
}
