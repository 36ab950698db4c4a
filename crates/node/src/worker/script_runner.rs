//! The thread that runs scripts, and what the others see of it.
//!
//! A script holds every lock, for any time. On a worker it would also keep that worker's connections
//! from being told BUSY, and from killing it. So orders with scripts come here instead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use commands::{Error, Result};
use consensus::{Bell, Mailbox, Moment, NodeId};
use keyspace::{Access, Db, Scratch, StripeSet};
use parking_lot::Mutex;
use scripts::{Directory, Engine, RecentScripts, Watchdog};
use wire::Reply;

use super::conditions::Conditions;
use super::orders::WaitingOrder;
use super::run_queue::RunQueue;
use super::runner::Runner;
use crate::Node;
use crate::peer::Order;
use crate::recorder::Work;

/// Once a script has run this long, workers stop waiting for its locks and turn to other work.
const SLOW_AFTER: Duration = Duration::from_millis(5);
/// While scripts keep coming, answers are passed on and new orders are looked at this often.
const ANSWER_PERIOD: Duration = Duration::from_millis(1);

const BUSY_SCRIPT: Error = Error::new(
    "BUSY Valkey is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
);
const BUSY_FUNCTION: Error = Error::new(
    "BUSY Valkey is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE.",
);

/// Which of the two commands kills a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScriptKind {
    Eval,
    Function,
}

impl ScriptKind {
    pub fn busy_error(self) -> Error {
        match self {
            ScriptKind::Eval => BUSY_SCRIPT,
            ScriptKind::Function => BUSY_FUNCTION,
        }
    }
}

pub(crate) struct ScriptWatch {
    watchdog: Arc<Watchdog>,
    /// The [`Moment`] at which the order that is running began.
    since: AtomicU64,
    /// Whose that is, or was.
    work: Mutex<Option<Work>>,
    pub orders: Mailbox<(NodeId, Order)>,
    /// Whether it holds answers that [`Node::notify`] could move on.
    pub is_waiting: AtomicBool,
}

impl Default for ScriptWatch {
    fn default() -> ScriptWatch {
        ScriptWatch {
            watchdog: Arc::default(),
            since: AtomicU64::new(Moment::NEVER.0),
            work: Mutex::default(),
            orders: Mailbox::default(),
            is_waiting: AtomicBool::new(false),
        }
    }
}

impl ScriptWatch {
    pub fn running(&self) -> Option<ScriptKind> {
        let is_function = self.watchdog.is_running_function();
        let kind = if is_function { ScriptKind::Function } else { ScriptKind::Eval };
        self.watchdog.is_running().then_some(kind)
    }

    /// The order that is running, and since when.
    pub fn at_work(&self) -> Option<(Moment, Work)> {
        let (work, since) = (self.work.lock(), Moment(self.since.load(SeqCst)));
        work.clone().filter(|_| since != Moment::NEVER).map(|work| (since, work))
    }

    /// Whether its locks are not worth waiting for.
    pub fn is_slow(&self, node: &Node) -> bool {
        self.age(node).is_some_and(|age| age > SLOW_AFTER)
    }

    /// What has run for so long that other commands are refused.
    pub fn busy_with(&self, node: &Node) -> Option<ScriptKind> {
        let age = self.age(node)?;
        let threshold = Duration::from_millis(node.settings().busy_reply_millis.into());
        self.running().filter(|_| !threshold.is_zero() && age > threshold)
    }

    pub fn kill(&self, kind: ScriptKind) -> Result {
        match self.running() {
            Some(running) if running != kind => Err(running.busy_error()),
            _ => self.watchdog.kill().map_err(|refusal| refusal.to_string().into()),
        }
    }

    /// Answers `FUNCTION STATS` for the function that is running. False if none is.
    pub fn describe(&self, node: &Node, out: &mut Reply<'_>) -> Result<bool> {
        match (self.running(), self.age(node), self.busy_with(node)) {
            (Some(ScriptKind::Function), Some(age), _) => Ok(self.watchdog.describe(age, out)),
            (.., Some(kind)) => Err(kind.busy_error()),
            _ => Ok(false),
        }
    }

    #[inline]
    fn age(&self, node: &Node) -> Option<Duration> {
        let since = Moment(self.since.load(SeqCst));
        (since != Moment::NEVER).then(|| node.host.now().since(since))
    }
}

/// Nothing that holds the directory's locks takes a data group's, so this order is safe.
struct RootOf(Arc<Node>);

impl Directory for RootOf {
    fn consult(&self, read: &mut dyn FnMut(&mut Db<'_>)) {
        let (root, mut scratch) = (self.0.root(), Scratch::new(0));
        let mut db = root.group.keyspace.lock(StripeSet::ALL, Access::UPKEEP, &mut scratch);
        if root.is_loaded() && !root.group.is_reloading.load(SeqCst) {
            read(&mut db);
        }
    }

    fn recent_scripts(&self) -> &RecentScripts {
        &self.0.cluster.as_ref().expect("only a cluster has a directory").recent_scripts
    }
}

/// Its thread needs a stack of [`ScriptRunner::STACK_BYTES`].
///
/// A stop does not wait for it: a script that has not ended has logged nothing.
pub struct ScriptRunner {
    runner: Runner,
    queue: RunQueue<Box<WaitingOrder>>,
    /// When the last step began, if it left work undone.
    busy_since: Option<Moment>,
    next_settling: Moment,
}

impl ScriptRunner {
    pub const STACK_BYTES: usize = scripts::STACK_BYTES;

    pub fn new(node: Arc<Node>) -> ScriptRunner {
        let (mut engine, index) = (Engine::new(node.scripts.watchdog.clone()), node.workers());
        if !node.is_root() {
            engine.set_directory(Box::new(RootOf(node.clone())));
        }
        let mut runner = Runner::new(node, index);
        runner.engine = Some(Box::new(engine));
        let queue = RunQueue::new(runner.conditions.settings.clone());
        ScriptRunner { runner, queue, busy_since: None, next_settling: Moment::PAST }
    }

    pub fn bell(&self) -> &Bell {
        &self.runner.node.scripts.orders.bell
    }

    /// Gives the time to wait for the bell before the next step.
    pub fn step(&mut self) -> Duration {
        let node = self.runner.node.clone();
        let orders = node.scripts.orders.take();
        let ScriptRunner { runner, queue, busy_since, next_settling } = self;
        let events = node.events.load(SeqCst);
        runner.conditions = Conditions::of(&node);
        runner.commits.look(&node, &runner.conditions);
        let started = runner.conditions.now;
        queue.go_by(&runner.conditions.settings, started);
        runner.logbook.begin_step(&node, started);
        for (origin, order) in orders {
            let waiting =
                WaitingOrder::new(node.seat, origin, order, busy_since.unwrap_or(started));
            runner.queue_order(waiting, queue);
        }
        let mut now = started;
        while now.since(started) < ANSWER_PERIOD
            && let Some((order, ticket)) = queue.begin_turn()
        {
            let began = now;
            node.group.keyspace.advance_clock(node.wall_clock());
            *node.scripts.work.lock() = Some(order.work(runner));
            node.scripts.since.store(began.0, SeqCst);
            now = runner.give_order_turn(*order, ticket, queue, began);
            node.scripts.since.store(Moment::NEVER.0, SeqCst);
            if node.host.now().since(began) > SLOW_AFTER {
                node.notify();
            }
        }
        queue.settle(now);
        *busy_since = (!queue.is_empty()).then_some(started);
        runner.end_step();
        runner.logbook.end_step(&node, (started, now), (started, now), Duration::MAX);
        // No tick comes to this thread, and what it waits behind is on its own timeline.
        if runner.logbook.settles_at != Moment::NEVER || now >= *next_settling {
            runner.logbook.settle(&node, now);
            *next_settling = now + super::TICK;
        }
        let is_waiting = runner.holds_answers();
        node.scripts.is_waiting.store(is_waiting, SeqCst);
        // What happened before the flag was set rang no bell.
        if self.busy_since.is_some() || (is_waiting && node.events.load(SeqCst) != events) {
            Duration::ZERO
        } else {
            Duration::MAX
        }
    }
}
