//! A keyspace with its log, and one client of it.

use std::collections::BTreeMap;

use std::sync::Arc;

use flash::{Flash, Pins};
use holdfast_commands::{Call, Handler, Progress, Ran, Slicer, Table, data_commands};
use keyspace::*;
use wire::{Batch, Frame, Protocol, Reply};

/// Where the clock starts.
pub const START: UnixMillis = UnixMillis(1_700_000_000_000);

/// Every key with its deadline and a description of its value.
pub type Contents = BTreeMap<(DbIndex, Vec<u8>), (Option<UnixMillis>, String)>;

pub struct Fixture {
    pub table: Table<Handler>,
    pub keyspace: Keyspace,
    pub access: Access,
    pub protocol: Protocol,
    /// None to run each command to its end in place.
    pub slice_work: Option<usize>,
    pub log: Vec<Vec<u8>>,
    /// How often the last request gave way.
    pub rounds: usize,
    scratch: Scratch,
}

impl Fixture {
    pub fn new() -> Fixture {
        Fixture::with_flash(None)
    }

    /// With flash, everything spills after each request.
    pub fn with_flash(flash: Option<Arc<Flash>>) -> Fixture {
        let keyspace = Keyspace::with_flash(HashSeed::new([3; 16]), flash, 1);
        keyspace.advance_clock(START);
        Fixture {
            table: Table::new(data_commands()),
            keyspace,
            access: Access { db: DbIndex::FIRST, mode: Mode::Logged, committed: Seq::NONE },
            protocol: Protocol::Resp2,
            slice_work: None,
            log: Vec::new(),
            rounds: 0,
            scratch: Scratch::new(1),
        }
    }

    pub fn wait(&mut self, millis: u64) {
        self.keyspace.advance_clock(UnixMillis(self.keyspace.now().0 + millis));
    }

    pub fn with<T>(&mut self, stripes: StripeSet, work: impl FnOnce(&mut Db) -> T) -> T {
        let mut db = self.keyspace.lock(stripes, self.access, &mut self.scratch);
        let result = work(&mut db);
        let _ = db.finish(|_, effects| {
            self.log.push(effects.to_vec());
            Seq(self.log.len() as u64)
        });
        result
    }

    /// Runs a request with only its declared stripes locked. It must write exactly one reply.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Frame {
        self.call_beside(words, |_| {})
    }

    /// Likewise, and calls `meanwhile` before each slice but the first.
    pub fn call_beside(
        &mut self,
        words: &[impl AsRef<[u8]>],
        mut meanwhile: impl FnMut(&mut Fixture),
    ) -> Frame {
        let (mut batch, mut bytes) = (Batch::default(), Vec::new());
        let (request, mut out) = (batch.push(words), Reply::new(&mut bytes, self.protocol));
        match self.table.resolve(request) {
            Err(error) => out.error(error.text()),
            Ok(number) => {
                let command = *self.table.command(number);
                let handler = command.handler.expect("a container alone has the wrong arity");
                let call = Call::plan(&command, request, self.keyspace.seed(), |_| {});
                let slicer = self.slice_work.map(|work| Slicer::new(work, &self.keyspace.litter));
                let seed = self.log.len() as u64;
                self.rounds = 0;
                while let ran @ (Ran::Replying | Ran::Preparing | Ran::Missed) =
                    self.with(call.stripes, |db| {
                        db.let_give_way(Some(seed));
                        call.run_sliced(&command, handler, request, slicer.as_ref(), db, &mut out)
                    })
                {
                    if ran == Ran::Missed {
                        let misses = self.scratch.take_misses();
                        self.load(misses);
                        continue;
                    }
                    let slicer = slicer.as_ref().unwrap();
                    let (mut job, mut progress) = (slicer.take_job().unwrap(), Progress::Paused);
                    while let Progress::Paused = progress {
                        self.load(job.take_misses());
                        meanwhile(self);
                        progress = job.step(slicer.work, &mut out);
                    }
                    match progress {
                        Progress::Prepared(prepared) => slicer.offer(Some(prepared)),
                        Progress::Failed(error) => {
                            out.error(error.text());
                            break;
                        }
                        _ => break,
                    }
                }
                self.spill();
            }
        }
        let (frame, length) = Frame::parse(&bytes).expect("the reply is whole and well formed");
        assert_eq!(length, bytes.len(), "more follows the reply {frame}");
        frame
    }

    fn load(&mut self, misses: Vec<Miss>) {
        self.rounds += usize::from(!misses.is_empty());
        for miss in misses {
            let bytes = miss.extent().read().unwrap();
            self.keyspace.install(miss, bytes, || false);
        }
    }

    pub fn spill(&mut self) {
        if let Some(flash) = self.keyspace.flash() {
            self.keyspace.used_bytes();
            self.keyspace.spill_now(0, &mut self.scratch).unwrap();
            flash.sync().unwrap();
        }
    }

    pub fn contents(&mut self) -> Contents {
        let mut contents = Contents::new();
        self.with(StripeSet::ALL, |db| {
            for index in DbIndex::selectable().chain([DbIndex::SYSTEM]) {
                db.select(index);
                db.for_each(|_| {});
                db.visit_stored(index, |Entry { key, deadline, value }| {
                    contents.insert((index, key.to_vec()), (deadline, describe(value)));
                });
            }
        });
        contents
    }

    /// Checks that a replay of the log and a load of a snapshot each give these contents.
    pub fn assert_recoverable(&mut self) {
        let expected = self.contents();
        let flash = self.keyspace.flash().cloned();
        let mut replayed = Fixture::with_flash(flash.clone());
        for (number, records) in self.log.chunks(self.log.len() / 20 + 1).enumerate() {
            let records = records.iter().map(Vec::as_slice);
            replayed.with(StripeSet::ALL, |db| db.replay(records, 1 + number % 2)).unwrap();
            replayed.spill();
        }
        assert_eq!(replayed.contents(), expected, "after a replay");

        let (mut loaded, mut expanded) = (Fixture::with_flash(flash.clone()), Fixture::new());
        let (mut slice, mut pins, mut blocks) =
            (SnapshotSlice::default(), Pins::default(), Vec::new());
        self.with(StripeSet::ALL, |db| db.begin_snapshot());
        for stripe in 0..STRIPES {
            while !self.keyspace.snapshot_step(stripe, &mut slice) {}
            let keep = |block: &[u8]| {
                blocks.push((stripe, block.to_vec()));
                Ok::<_, ()>(())
            };
            slice.drain(&mut pins, keep).unwrap();
        }
        for (stripe, block) in blocks {
            loaded.keyspace.load(stripe, &block).unwrap();
            let mut rest = &block[..];
            while !rest.is_empty() {
                expanded
                    .keyspace
                    .load(stripe, &expand(&mut rest, flash.as_ref()).unwrap())
                    .unwrap();
            }
        }
        assert_eq!(loaded.contents(), expected, "after a snapshot");
        assert_eq!(expanded.contents(), expected, "after a backup");
    }
}

/// The same for equal values, whatever their forms.
fn describe(value: Value) -> String {
    let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let mut elements: Vec<_> = match value.kind() {
        Kind::String => vec![text(value.as_string().unwrap())],
        Kind::List => List::of(value).unwrap().iter().map(text).collect(),
        Kind::Set => Set::of(value).unwrap().iter().map(text).collect(),
        Kind::Hash => {
            let field = |f: Field| format!("{}={} {:?}", text(f.name), text(f.value), f.deadline);
            Hash::of(value).unwrap().iter().map(field).collect()
        }
        Kind::SortedSet => {
            let scored = |at: Scored| format!("{}={}", text(at.member), at.score);
            SortedSet::of(value).unwrap().iter().map(scored).collect()
        }
        Kind::Stream => describe_stream(Stream::of(value).unwrap()),
    };
    assert!(!elements.is_empty(), "an empty collection was kept");
    if matches!(value.kind(), Kind::Set | Kind::Hash) {
        elements.sort();
    }
    format!("{} {elements:?}", value.kind().name())
}

fn describe_stream(stream: &Stream) -> Vec<String> {
    let mut lines = vec![format!("{:?}", stream.history())];
    lines.extend(stream.iter().map(|entry| format!("{entry:?}")));
    for (name, group) in stream.groups() {
        lines.push(format!("{name:?} {:?}", group.progress));
        lines.extend(group.consumers().map(|it| format!("{:?} {:?}", it.name, it.activity)));
        let pending = group.pending(StreamId::ALL);
        lines.extend(pending.map(|it| format!("{it:?} {:?}", group.owner(it.id))));
    }
    lines
}
