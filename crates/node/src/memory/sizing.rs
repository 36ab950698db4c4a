//! The miss-ratio curve, in terms of `maxmemory`.

use keyspace::{Curve, Order, Policy, Question};

use super::spill_target_bytes;
use crate::{Node, Settings};

/// The limits that the curve has a point for, in eighths of the present one.
const EIGHTHS: [u64; 8] = [1, 2, 4, 6, 8, 12, 16, 32];

/// That of `allkeys-lru`, and of spilling. It is also assumed where nothing gives way.
const USUAL_POLICY: Policy = Policy { order: Order::Usage, is_volatile: false };

pub(crate) struct Point {
    /// Against the present limit.
    pub scale: f64,
    pub limit_bytes: u64,
    pub miss_ratio: f64,
}

impl Node {
    pub(super) fn sizing_question(&self, settings: &Settings) -> Option<Question> {
        let limit_bytes = Some(settings.maxmemory.0).filter(|&limit| limit != 0)?;
        let keyspace = &self.group.keyspace;
        let mut budgets = limits(limit_bytes).map(|limit| self.memory.budget_under(limit));
        let mut policy = settings.maxmemory_policy.eviction().unwrap_or(USUAL_POLICY);
        if keyspace.is_tiered() {
            // Values have what the keys leave.
            let staying_bytes =
                keyspace.last_used_bytes().saturating_sub(keyspace.spillable_bytes());
            budgets = budgets.map(|budget| {
                spill_target_bytes(budget as usize, settings).saturating_sub(staying_bytes) as u64
            });
            policy = USUAL_POLICY;
        }
        Some(Question { limit_bytes, policy, budgets_bytes: budgets.into() })
    }

    /// None without a limit. There are no points until there have been reads.
    pub(crate) fn miss_ratio_curve(&self) -> Option<(Curve, Vec<Point>)> {
        let curve = self.group.keyspace.sizing.curve()?;
        let sizes = EIGHTHS.into_iter().zip(limits(self.settings().maxmemory.0));
        let points = sizes.zip(&curve.miss_ratios).map(|((eighths, limit_bytes), &miss_ratio)| {
            Point { scale: eighths as f64 / 8.0, limit_bytes, miss_ratio }
        });
        let points = points.filter(|_| curve.reads > 0).collect();
        Some((curve, points))
    }
}

fn limits(limit_bytes: u64) -> [u64; EIGHTHS.len()] {
    EIGHTHS.map(|eighths| limit_bytes.saturating_mul(eighths) / 8)
}
