//! An engine, a keyspace with its log, and one client.

use std::sync::Arc;

use commands::{Args, Call, Table, data_commands};
use holdfast_scripts::{Engine, Handler, Watchdog};
use keyspace::*;
use wire::{Batch, Frame, Protocol, Reply};

#[derive(Clone, Copy)]
enum AnyHandler {
    Data(commands::Handler),
    Script(Handler),
}

pub struct Fixture {
    pub engine: Engine,
    pub protocol: Protocol,
    pub log: Vec<Vec<u8>>,
    table: Table<AnyHandler>,
    keyspace: Keyspace,
    scratch: Scratch,
}

const ACCESS: Access = Access { db: DbIndex::FIRST, mode: Mode::Logged, committed: Seq::NONE };

impl Fixture {
    pub fn new() -> Fixture {
        Fixture::watched(Arc::default())
    }

    pub fn in_cluster_without(slot: keyspace::Slot) -> Fixture {
        let keyspace = Keyspace::new(HashSeed::new([3; 16]).by_slot());
        keyspace
            .lock(StripeSet::ALL, ACCESS, &mut Scratch::new(0))
            .set_standing(&[slot].into_iter().collect(), keyspace::SlotStanding::Foreign);
        Fixture { keyspace, ..Fixture::new() }
    }

    pub fn watched(watchdog: Arc<Watchdog>) -> Fixture {
        let keyspace = Keyspace::new(HashSeed::new([3; 16]));
        keyspace.advance_clock(UnixMillis(1_700_000_000_123));
        let data = data_commands().map(|command| command.map(AnyHandler::Data));
        let scripts = holdfast_scripts::commands().map(|command| command.map(AnyHandler::Script));
        Fixture {
            engine: Engine::new(watchdog).with_memory_limit(16 << 20),
            protocol: Protocol::Resp2,
            log: Vec::new(),
            table: Table::new(data.chain(scripts)),
            keyspace,
            scratch: Scratch::new(1),
        }
    }

    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Frame {
        let (mut batch, mut bytes) = (Batch::default(), Vec::new());
        let (request, mut out) = (batch.push(words), Reply::new(&mut bytes, self.protocol));
        let mut db = self.keyspace.lock(StripeSet::ALL, ACCESS, &mut self.scratch);
        let result = self.table.resolve(request).and_then(|number| {
            let command = self.table.command(number);
            match command.handler.expect("a container alone has the wrong arity") {
                AnyHandler::Data(handler) => {
                    let _ = Call::default().run(command, handler, request, &mut db, &mut out);
                    Ok(())
                }
                AnyHandler::Script(handler) => {
                    let mut args = Args::new(command, request, db.seed());
                    let result = handler(&mut self.engine, &mut db, &mut args, &mut out);
                    assert!(command.spec.may_write() || !db.has_effects(), "{request:?} wrote");
                    result
                }
            }
        });
        if let Err(error) = result {
            out.rewind(0);
            out.error(error.text());
        }
        assert_eq!(db.selected(), ACCESS.db);
        let _ = db.finish(|_, effects| {
            self.log.push(effects.to_vec());
            Seq(self.log.len() as u64)
        });
        let (frame, length) = Frame::parse(&bytes).expect("the reply is whole and well formed");
        assert_eq!(length, bytes.len(), "more follows the reply {frame}");
        frame
    }
}
