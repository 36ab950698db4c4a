//! One node crashes at every I/O step of a workload, and must keep what it acknowledged.

use std::collections::BTreeMap;

use fastrand::Rng;
use holdfast_sim::{Crash, Event, Failure, Path, Result, Setup, World};
use storage::simulated::SyncKind;

use crate::script::{FOREVER, Script, millis};

const KEYS: [&str; 7] = ["a", "b", "c", "d", "e", "long", "lasting"];
const COMMANDS: usize = 70;

type State = BTreeMap<&'static str, String>;

/// Commands, and the state before the first and after each.
struct Workload {
    seed: u64,
    flash_sizes: Vec<u64>,
    commands: Vec<String>,
    states: Vec<State>,
}

impl Workload {
    fn new(seed: u64) -> Workload {
        let (mut rng, mut state) = (Rng::with_seed(seed), State::new());
        let mut workload = Workload {
            seed,
            flash_sizes: Vec::new(),
            commands: Vec::new(),
            states: vec![State::new()],
        };
        for number in 0..COMMANDS {
            let (at, value) = (rng.usize(..5), format!("<{number}>"));
            let (key, other) = (KEYS[at], KEYS[(at + rng.usize(1..5)) % 5]);
            workload.commands.push(match (number, rng.u8(..8)) {
                (5, _) => {
                    state.insert("lasting", value.clone());
                    format!("SET lasting {value} EX 1000")
                }
                // Its effects take two entries of the log, with a key in each.
                (50, _) => {
                    let long = "x".repeat(260 << 10);
                    state.extend([
                        (key, value.clone()),
                        ("long", long.clone()),
                        (other, value.clone()),
                    ]);
                    format!("MSET {key} {value} long {long} {other} {value}")
                }
                (54, _) => {
                    state.remove("long");
                    "DEL long".to_owned()
                }
                (_, 0) => format!("SET brief:{key} {value} PX 20"),
                (_, 1) => {
                    state.retain(|&name, _| name != key && name != other);
                    format!("DEL {key} {other}")
                }
                (_, 2) if state.contains_key(key) => {
                    let moved = state.remove(key).expect("it is there");
                    state.insert(other, moved);
                    format!("RENAME {key} {other}")
                }
                (_, 2..5) => {
                    state.entry(key).or_default().push_str(&value);
                    format!("APPEND {key} {value}")
                }
                _ => {
                    state.extend([(key, value.clone()), (other, value.clone())]);
                    format!("MSET {key} {value} {other} {value}")
                }
            });
            workload.states.push(state.clone());
        }
        workload
    }

    fn world(&self, skipped: &[SyncKind]) -> World {
        let mut world = World::new(Setup {
            segment_bytes: 16 << 10,
            checkpoint_log_bytes: 32 << 10,
            flash_sizes: self.flash_sizes.clone(),
            ..Setup::new(self.seed)
        });
        world.add_machine(false);
        world.disk(0).skip_syncs(skipped);
        world
    }

    /// Runs until the node is gone. Gives how many commands were acknowledged, and were sent.
    fn play(&self, world: &mut World) -> Result<(usize, usize)> {
        world.run_for(millis(1))?;
        let (writer, saver) = (world.connect(0), world.connect(0));
        let (mut acknowledged, mut sent) = (0, 0);
        while sent < COMMANDS && world.is_open(writer) {
            if sent % 32 == 20 {
                world.send(saver, "SAVE");
            }
            self.commands[sent..sent + 2].iter().for_each(|command| world.send(writer, command));
            sent += 2;
            while acknowledged < sent
                && let Some(reply) = world.await_reply(writer)?
            {
                assert!(!matches!(reply, wire::Frame::Error(_)), "{reply}");
                acknowledged += 1;
            }
            world.run_for(millis(8))?;
        }
        world.run_for(millis(200))?;
        Ok((acknowledged, sent))
    }

    /// False if the workload has fewer steps.
    fn survives(&self, step: u64, crash: Crash, skipped: &[SyncKind]) -> Result<bool> {
        let mut world = self.world(skipped);
        world.crash_after(0, step, crash, FOREVER);
        let (acknowledged, sent) = self.play(&mut world)?;
        if world.node(0).is_some() {
            return Ok(false);
        }
        let found = recover(&mut world)?;
        if !self.states[acknowledged..=sent].contains(&found) {
            return Err(Failure::BadReply(format!(
                "no state from command {acknowledged} to {sent}"
            )));
        }
        // What a kill left unsynced has now been shown, so it too must last.
        world.crash(0, Crash::PowerLoss, FOREVER);
        if recover(&mut world)? != found {
            return Err(Failure::BadReply("a second recovery found other data".to_owned()));
        }
        if found.contains_key("lasting") {
            assert!((990..=1000).contains(&world.ask(0, "TTL lasting")?.parse().unwrap()));
        }
        assert_eq!(world.ask(0, "KEYS brief:*")?, wire::Frame::Array(Vec::new()).to_string());
        Ok(true)
    }

    /// Gives the number of steps.
    fn survives_every_step(
        &self,
        crash: Crash,
        skipped: &[SyncKind],
    ) -> std::result::Result<u64, String> {
        let mut step = 0;
        while self.survives(step, crash, skipped).map_err(|why| format!("step {step}: {why}"))? {
            step += 1;
        }
        Ok(step)
    }
}

fn recover(world: &mut World) -> Result<State> {
    world.restart(0);
    world.converge()?;
    let connection = world.connect(0);
    let reply = world.call(connection, &format!("MGET {}", KEYS.join(" ")))?;
    let values = KEYS.into_iter().zip(reply.items().expect("MGET gives an array"));
    Ok(values.filter_map(|(key, value)| Some((key, value.text()?.to_owned()))).collect())
}

#[test]
fn the_workload_has_saves_automatic_checkpoints_and_a_long_record() -> Result {
    let workload = Workload::new(1);
    let mut world = workload.world(&[]);
    assert_eq!(workload.play(&mut world)?, (COMMANDS, COMMANDS));
    assert!(world.reached(Path::CheckpointAdopted) > 2, "more than the two SAVEs");
    assert!(!world.ask(0, "INFO stats")?.contains("expired_keys:0"));

    let mut world = World::with_group(Setup::new(1), 1)?;
    assert_eq!(world.ask(0, &workload.commands[50])?, "OK");
    world.crash(0, Crash::Kill, FOREVER);
    recover(&mut world)?;
    assert_eq!(world.coverage().count(Event::Path(Path::LongRecordAssembled)), 1);
    Ok(())
}

#[test]
fn a_kill_at_any_step_keeps_every_acknowledged_write_and_no_part_of_a_record() {
    assert!(Workload::new(1).survives_every_step(Crash::Kill, &[]).unwrap() > 200);
}

#[test]
fn a_power_loss_at_any_step_keeps_every_acknowledged_write_and_no_part_of_a_record() {
    for seed in 1..=2 {
        assert!(Workload::new(seed).survives_every_step(Crash::PowerLoss, &[]).unwrap() > 200);
    }
}

#[test]
fn the_same_holds_with_every_value_on_flash_but_not_unless_segments_are_synced() {
    let workload = Workload { flash_sizes: vec![256 << 10], ..Workload::new(1) };
    assert!(workload.survives_every_step(Crash::PowerLoss, &[]).unwrap() > 200);
    assert!(workload.survives_every_step(Crash::PowerLoss, &[SyncKind::Attachment]).is_err());
}

#[test]
fn the_same_test_fails_without_any_one_kind_of_sync() {
    for kind in [SyncKind::Log, SyncKind::Checkpoint, SyncKind::Manifest, SyncKind::Directory] {
        let outcome = Workload::new(1).survives_every_step(Crash::PowerLoss, &[kind]);
        assert!(outcome.is_err(), "nothing was lost without syncs of the {kind:?}");
    }
}
