//! A keyspace with its log, and one client of it.

use std::collections::BTreeMap;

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
    scratch: Scratch,
}

impl Fixture {
    pub fn new() -> Fixture {
        let keyspace = Keyspace::new(HashSeed([3; 16]));
        keyspace.advance_clock(START);
        Fixture {
            table: Table::new(data_commands()),
            keyspace,
            access: Access { db: DbIndex::FIRST, mode: Mode::Logged, committed: Seq::NONE },
            protocol: Protocol::Resp2,
            slice_work: None,
            log: Vec::new(),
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
                while let Ran::Replying | Ran::Preparing = self.with(call.stripes, |db| {
                    call.run_sliced(&command, handler, request, slicer.as_ref(), db, &mut out)
                }) {
                    let slicer = slicer.as_ref().unwrap();
                    let (mut job, mut progress) = (slicer.take_job().unwrap(), Progress::Paused);
                    while let Progress::Paused = progress {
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
            }
        }
        let (frame, length) = Frame::parse(&bytes).expect("the reply is whole and well formed");
        assert_eq!(length, bytes.len(), "more follows the reply {frame}");
        frame
    }

    pub fn contents(&mut self) -> Contents {
        let mut contents = Contents::new();
        self.with(StripeSet::ALL, |db| {
            for index in DbIndex::selectable().chain([DbIndex::SYSTEM]) {
                db.select(index);
                db.for_each(|Entry { key, deadline, value }| {
                    contents.insert((index, key.to_vec()), (deadline, describe(value)));
                });
            }
        });
        contents
    }

    /// Checks that a replay of the log and a load of a snapshot each give these contents.
    pub fn assert_recoverable(&mut self) {
        let expected = self.contents();
        let mut replayed = Fixture::new();
        let records = self.log.iter().map(Vec::as_slice);
        replayed.with(StripeSet::ALL, |db| db.replay(records, 1)).unwrap();
        assert_eq!(replayed.contents(), expected, "after a replay");

        let (mut loaded, mut slice) = (Fixture::new(), SnapshotSlice::default());
        self.with(StripeSet::ALL, |db| db.begin_snapshot());
        for stripe in 0..STRIPES {
            while !self.keyspace.snapshot_step(stripe, &mut slice) {}
            slice.drain(|block| loaded.keyspace.load(stripe, block)).unwrap();
        }
        assert_eq!(loaded.contents(), expected, "after a snapshot");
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
