//! What is decided for all stripes together: where to search next, and among which keys.

use super::{Field, Findings, Order, Policy, Scope, Search, Tenure};
use crate::UnixMillis;

/// The bounds of the newcomers' share of the keys.
const LEAST_SHARE: f64 = 0.05;
const MOST_SHARE: f64 = 0.9;
/// By how many keys a victim that comes back moves that share, at the least and at the most.
const LEAST_SHIFT_KEYS: f64 = 4.0;
const MOST_SHIFT_KEYS: f64 = 64.0;
/// Eviction moves it this many times as far, to keep up with LRU when the hot set moves. Spilling
/// does not, since a scan of stored data brings many victims back.
const EVICTION_HASTE: f64 = 4.0;
/// About how many keys one search judges.
const JUDGED_KEYS: f32 = 32.0;
/// A round of the stripes judges no more than this share of the keys, so that none is far ahead.
const MOST_PACE: f32 = 1.0 / 16.0;
/// By [`Order::Deadline`], victims are among the soonest sixteenth of a sample of this size.
const SAMPLED_DEADLINES: usize = 128;

pub(crate) struct Balance {
    /// Each stripe as it was last seen.
    fields: Box<[Field]>,
    total: Field,
    next_stripe: usize,
    /// S3-FIFO fixes this at a tenth, which is slow to let go of a hot set that has moved. So it
    /// follows, as in ARC, whichever part's victims are the likelier to come back.
    newcomer_share: f64,
    /// The share of late victims that were settled.
    settled_victims: f64,
    /// The cells passed since the hand last met a key that it could judge.
    vain_steps: usize,
    deadlines: Vec<UnixMillis>,
    latest_deadline: Option<UnixMillis>,
    random: fastrand::Rng,
}

impl Balance {
    pub fn new(stripes: usize, random_seed: u64) -> Balance {
        Balance {
            fields: vec![Field::default(); stripes].into(),
            total: Field::default(),
            next_stripe: stripes,
            newcomer_share: LEAST_SHARE,
            settled_victims: 0.5,
            vain_steps: 0,
            deadlines: Vec::new(),
            latest_deadline: None,
            random: fastrand::Rng::with_seed(random_seed),
        }
    }

    /// None if no key may go. `survey` looks at a stripe, unless it is in use.
    pub fn plan(
        &mut self,
        (policy, scope): (Policy, Scope),
        survey: impl Fn(usize) -> Option<Field>,
    ) -> Option<Search> {
        let (stripe, among) = self.next_visit(policy).or_else(|| {
            for stripe in 0..self.fields.len() {
                // One that cannot be seen must not pass for empty.
                let unseen = Field { contenders: 1, ..Field::default() };
                let last = Some(self.fields[stripe]).filter(|field| field.contenders > 0);
                self.set_field(stripe, survey(stripe).or(last).unwrap_or(unseen));
            }
            self.next_stripe = 0;
            self.next_visit(policy)
        })?;
        self.next_stripe = stripe + 1;
        let pace = JUDGED_KEYS * self.fields.len() as f32 / self.total.weight(among) as f32;
        Some(Search {
            stripe,
            policy,
            scope,
            among,
            pace: pace.min(MOST_PACE),
            latest_deadline: self.latest_deadline,
            random: self.random.fork(),
            steps_left: Search::STEPS,
            findings: Findings::default(),
        })
    }

    pub fn learn(&mut self, search: Search) {
        let steps = search.steps();
        let Findings { field, judged, victims, returns, deadlines, .. } = search.findings;
        field.into_iter().for_each(|field| self.set_field(search.stripe, field));
        self.vain_steps = if judged == 0 { self.vain_steps + steps } else { 0 };

        let keys = self.total.contenders.max(1) as f64;
        let were_settled = f64::from(search.among == Tenure::Settled);
        self.settled_victims +=
            (were_settled - self.settled_victims) * (victims as f64 / keys).min(0.5);
        // A part that gives few victims has few that could come back, so each counts for more.
        let odds = self.settled_victims / (1.0 - self.settled_victims);
        let shift = |tenure: Tenure, odds: f64| {
            f64::from(returns[tenure as usize])
                * (LEAST_SHIFT_KEYS * odds).clamp(LEAST_SHIFT_KEYS, MOST_SHIFT_KEYS)
        };
        let haste = if search.scope == Scope::Everything { EVICTION_HASTE } else { 1.0 };
        let shift_keys =
            haste * (shift(Tenure::Newcomer, odds) - shift(Tenure::Settled, 1.0 / odds));
        self.newcomer_share =
            (self.newcomer_share + shift_keys / keys).clamp(LEAST_SHARE, MOST_SHARE);

        self.deadlines.extend(deadlines);
        if self.deadlines.len() > SAMPLED_DEADLINES.min(4 * self.total.contenders) {
            let soonest = self.deadlines.len() / 16;
            self.latest_deadline = Some(*self.deadlines.select_nth_unstable(soonest).1);
            self.deadlines.clear();
        }
    }

    /// How many keys may go.
    pub fn contenders(&self) -> usize {
        self.total.contenders
    }

    fn next_visit(&self, policy: Policy) -> Option<(usize, Tenure)> {
        let Field { keys, contenders, newcomers } = self.total;
        let are_due = newcomers as f64 >= self.newcomer_share * contenders as f64
            || self.vain_steps > 2 * keys;
        let among = match policy.order == Order::Usage && newcomers > 0 && are_due {
            true => Tenure::Newcomer,
            false => Tenure::Settled,
        };
        let mut stripes = (self.next_stripe..self.fields.len()).filter(|_| contenders > 0);
        Some((stripes.find(|&stripe| self.fields[stripe].weight(among) > 0)?, among))
    }

    fn set_field(&mut self, stripe: usize, field: Field) {
        let (old, sum) = (std::mem::replace(&mut self.fields[stripe], field), self.total + field);
        self.total = Field {
            keys: sum.keys - old.keys,
            contenders: sum.contenders - old.contenders,
            newcomers: sum.newcomers - old.newcomers,
        };
    }
}
