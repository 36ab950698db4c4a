//! What one run of a script may do, and what its builtins share.

use commands::{Error, Result};
use keyspace::Db;
use wire::Protocol;

use crate::Watchdog;
use crate::dispatch::Dispatcher;
use crate::libraries::{JsonSettings, Rand48, Registration};
use crate::locality::Locality;
use crate::shebang::ScriptFlags;
use crate::vm::{INSTRUCTIONS_PER_TICK, Outcome, Raise};

/// About Valkey's half second. It is no time, so that a library that loads on one node loads on all.
const LOAD_INSTRUCTIONS: u64 = 50_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Script,
    Function,
    /// The top level of a library, which registers its functions.
    Load,
}

pub(crate) struct Host<'a, 'd> {
    pub db: &'a mut Db<'d>,
    pub dispatcher: &'a mut Dispatcher,
    pub watchdog: &'a Watchdog,
    pub purpose: Purpose,
    /// The error for a command that needs room, before the first write.
    pub refusal: Option<&'a Error>,
    pub is_read_only: bool,
    pub has_written: bool,
    pub locality: Locality,
    /// The protocol in which the script sees replies.
    pub protocol: Protocol,
    pub random: Rand48,
    /// By instance of `cjson`, as far as any has been made or changed.
    pub json: Vec<JsonSettings>,
    pub registered: Vec<Registration>,
    /// The source and line of the error that ended the run.
    pub failed_at: Option<(String, u32)>,
    ticks_left: u64,
}

impl<'a, 'd> Host<'a, 'd> {
    pub fn new(
        db: &'a mut Db<'d>,
        dispatcher: &'a mut Dispatcher,
        watchdog: &'a Watchdog,
        purpose: Purpose,
    ) -> Self {
        let load_ticks = LOAD_INSTRUCTIONS / u64::from(INSTRUCTIONS_PER_TICK);
        Host {
            random: Rand48::new(db.random().u32(..)),
            db,
            dispatcher,
            watchdog,
            purpose,
            refusal: None,
            is_read_only: true,
            has_written: false,
            locality: Locality::default(),
            protocol: Protocol::Resp2,
            json: Vec::new(),
            registered: Vec::new(),
            failed_at: None,
            ticks_left: if purpose == Purpose::Load { load_ticks } else { u64::MAX },
        }
    }

    /// Settles what the run may write. One that declares flags is refused at once if it may need
    /// what it cannot have; one without a shebang is refused only when it tries.
    pub fn admit(
        &mut self,
        flags: Option<ScriptFlags>,
        is_read_only_call: bool,
        refusal: Option<&'a Error>,
    ) -> Result {
        if self.db.is_by_slot() && flags.is_some_and(ScriptFlags::forbids_cluster) {
            return Err(Error::new("ERR Can not run script on cluster, 'no-cluster' flag is set."));
        }
        self.locality.may_cross_slots = flags.is_none_or(ScriptFlags::allows_cross_slot_keys);
        self.is_read_only = is_read_only_call || flags.is_some_and(ScriptFlags::forbids_writes);
        match (flags, refusal) {
            (None, _) => self.refusal = refusal,
            (Some(flags), _) if flags.forbids_writes() => {}
            (Some(_), _) if is_read_only_call => {
                return Err(Error::new(
                    "ERR Can not execute a script with write flag using *_ro command.",
                ));
            }
            (Some(flags), Some(refusal)) if !flags.allows_oom() => return Err(refusal.clone()),
            (Some(_), _) => {}
        }
        Ok(())
    }

    /// Counts instructions. False if the run must stop.
    pub fn tick(&mut self) -> bool {
        self.ticks_left = self.ticks_left.saturating_sub(1);
        self.stopped().is_none()
    }

    /// Why the run must stop, if it must. Once it must, it always must.
    pub fn stopped(&self) -> Option<&'static str> {
        match (self.watchdog.is_killed(), self.purpose) {
            (true, Purpose::Script) => Some("ERR Script killed by user with SCRIPT KILL."),
            (true, _) => Some("ERR Script killed by user with FUNCTION KILL."),
            (false, _) => (self.ticks_left == 0).then_some("ERR FUNCTION LOAD timeout"),
        }
    }

    pub fn proceed(&self) -> Outcome<()> {
        self.stopped().map_or(Ok(()), |why| Err(Raise::reply(why)))
    }
}
