//! Reading several streams from given IDs on, alone or as a member of a group.

use keyspace::{Db, Delivery, Key, Kind, Stream, StreamId, Walk};
use wire::{Reply, encode_request, parse_i64};

use super::group::{Visit, stream_and_group};
use super::lag::Counts;
use super::{id, write_entries, write_entry};
use crate::reply_limit::ReplyLimit;
use crate::{Args, Block, Command, Error, Extent, Flags as F, KeySpec, KeyUse as K, Result};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::new("xread", -4, with!(xread, false), "Gives the entries after given IDs.")
        .flags(&[F::READONLY, F::BLOCKING])
        .keys(&[STREAMS])
        .difference(DIFFERENCE),
    <Command>::new(
        "xreadgroup",
        -7,
        with!(xread, true),
        "Gives a consumer new entries, or those that it has yet to acknowledge.",
    )
    .flags(&[F::WRITE, F::BLOCKING])
    .keys(&[STREAMS])
    .difference(DIFFERENCE),
];

const DIFFERENCE: &str = "Streams after the first GiB of a reply are left for the next call, which \
    bounds the reply. A waiting consumer is tried again on every change to its stream, so \
    XGROUP SETID can wake it, and DELCONSUMER does not remove it for long.";

const STREAMS: KeySpec = {
    let extent = Extent::Range { last: -1, step: 1, share: 2 };
    KeySpec { extent, ..KeySpec::after("STREAMS", 1, &[("GROUP", 2)], &[K::RO, K::ACCESS]) }
};

#[derive(Clone, Copy)]
struct Member<'a> {
    group: &'a [u8],
    consumer: &'a [u8],
}

/// A checked request.
struct StreamRead<'a> {
    /// Each with the ID to read after. For a group, the greatest ID stands for its new entries.
    sources: Vec<(Key<'a>, StreamId)>,
    /// The wait for entries, if one was asked for.
    block: Option<Block>,
    member: Option<Member<'a>>,
    count: usize,
    needs_acknowledging: bool,
}

impl<'a> StreamRead<'a> {
    fn parse(as_group: bool, db: &mut Db, args: &mut Args<'a>) -> Result<StreamRead<'a>> {
        let only_for_groups = |option| match as_group {
            true => Ok(()),
            false => Err(Error::from(format!(
                "ERR The {option} option is only supported by XREADGROUP. You called XREAD instead."
            ))),
        };
        let mut read = StreamRead {
            sources: Vec::new(),
            block: None,
            member: None,
            count: usize::MAX,
            needs_acknowledging: true,
        };
        while !args.keyword("STREAMS") {
            if args.keyword("BLOCK") {
                let millis = parse_i64(args.bytes()?)
                    .ok_or(Error::new("ERR timeout is not an integer or out of range"))?;
                read.block = Some(Block::new(Kind::Stream, millis, db.now())?);
            } else if args.keyword("COUNT") {
                let count = usize::try_from(args.integer()?).ok().filter(|&count| count > 0);
                read.count = count.unwrap_or(usize::MAX);
            } else if args.keyword("GROUP") {
                read.member = Some(Member { group: args.bytes()?, consumer: args.bytes()? });
                only_for_groups("GROUP")?;
            } else if args.keyword("NOACK") {
                only_for_groups("NOACK")?;
                read.needs_acknowledging = false;
            } else {
                return Err(Error::SYNTAX);
            }
        }
        if args.in_pairs().is_err() {
            let (command, symbol) = (args.command(), if as_group { '>' } else { '$' });
            return Err(Error::from(format!(
                "ERR Unbalanced '{command}' list of streams: for each stream key an ID or \
                '{symbol}' must be specified."
            )));
        } else if args.has_more() && as_group && read.member.is_none() {
            return Err(Error::new("ERR Missing GROUP option for XREADGROUP"));
        } else if !args.has_more() {
            return Err(Error::SYNTAX);
        }
        let ids = args.clone().skip(args.len() / 2);
        for (id, key) in ids.zip(args.keys()) {
            read.sources.push((key, read.position(db, key, id)?));
        }
        Ok(read)
    }

    fn position(&self, db: &mut Db, key: Key, id: &[u8]) -> Result<StreamId> {
        let stream = match self.member {
            Some(member) => Some(stream_and_group(db, key, member.group, IN_XREADGROUP)?.0),
            None => db.stream(key)?,
        };
        match (id, self.member) {
            (b">", Some(_)) => Ok(StreamId::MAX),
            (b">", None) => Err(Error::new(
                "ERR The > ID can be specified only when calling XREADGROUP using the GROUP \
                <group> <consumer> option.",
            )),
            (&[symbol @ (b'$' | b'+')], Some(_)) => Err(Error::from(format!(
                "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the \
                history of this consumer by specifying a proper ID, or use the > ID to get new \
                messages. The {0} ID would just return an empty result set.",
                char::from(symbol)
            ))),
            (b"$", None) => Ok(stream.map_or(StreamId::MIN, |stream| stream.history().last_id)),
            (b"+", None) => {
                // As in Valkey, this finds nothing if the entry with the last ID was deleted.
                let last =
                    stream.filter(|it| it.iter().next().is_some()).map(|it| it.history().last_id);
                Ok(last.and_then(StreamId::previous).unwrap_or_default())
            }
            _ => id::parse(id),
        }
    }

    /// Whether [`StreamRead::serve`] would give anything. It changes nothing.
    fn is_ready(&self, db: &mut Db) -> Result<bool> {
        let mut is_ready = false;
        for &(key, after) in &self.sources {
            is_ready |= self.has_reply(db, key, after)?;
        }
        Ok(is_ready)
    }

    fn has_reply(&self, db: &mut Db, key: Key, after: StreamId) -> Result<bool> {
        let has_after =
            |stream: &Stream, id| stream.iter().next_back().is_some_and(|last| last.id > id);
        let Some(member) = self.member else {
            return Ok(db.stream(key)?.is_some_and(|stream| has_after(stream, after)));
        };
        let (stream, group) = stream_and_group(db, key, member.group, IN_XREADGROUP)?;
        Ok(after != StreamId::MAX || has_after(stream, group.progress.last_id))
    }

    /// Writes the reply. It cannot fail under the locks that it was parsed or found ready under.
    fn serve(&self, db: &mut Db, args: &Args, out: &mut Reply) -> Result {
        let (limit, header, mut served) = (ReplyLimit::new(out), out.defer(), 0);
        let mut sources = &self.sources[..];
        while let (None, [earlier @ .., (key, after)]) = (self.member, sources)
            && !earlier.is_empty()
            && !self.has_reply(db, *key, *after)?
        {
            sources = earlier;
        }
        for (index, &(key, after)) in sources.iter().enumerate() {
            // An error here would lose the entries that were delivered already.
            if limit.check(out).is_err() {
                break;
            }
            let has_reply = self.has_reply(db, key, after)?;
            if has_reply {
                served += 1;
                if !out.is_resp3() {
                    out.array(2);
                }
                out.bulk(key.bytes);
            }
            match self.member {
                Some(member) if after != StreamId::MAX => {
                    self.repeat(member, db, key, after, out)?
                }
                Some(member) => self.deliver(member, db, key, has_reply.then_some(&mut *out))?,
                None if !has_reply => {}
                None => {
                    let value = db.collection(key, Kind::Stream)?;
                    let stream = Stream::of(value).expect("it has entries");
                    let all = stream.ranks(ids_after(after));
                    // Only the end of a reply can be left for later.
                    if index + 1 < sources.len() {
                        write_entries(stream.range(ids_after(after)).take(self.count), out);
                    } else {
                        let walk = Walk::forward(all.start..all.start + all.len().min(self.count));
                        out.array(walk.ranks.len());
                        args.reply_each((value, walk), out, |it, out| {
                            write_entry(it.entry(), out)
                        })?;
                    }
                }
            }
        }
        out.resolve(header, |out| match served {
            0 => out.null_array(),
            _ if out.is_resp3() => out.map(served),
            _ => out.array(served),
        });
        Ok(())
    }

    /// Makes the consumer of a read that will wait. One that exists is left as it is, since a
    /// change would wake the group's other waiters, and theirs this one.
    fn enrol(&self, member: Member, db: &mut Db) -> Result {
        for &(key, _) in &self.sources {
            let (_, group) = stream_and_group(db, key, member.group, IN_XREADGROUP)?;
            if group.consumer(member.consumer).is_none() {
                self.deliver(member, db, key, None)?;
            }
        }
        Ok(())
    }

    /// The XREAD of the arguments `words`, with each `$` replaced by what it means now.
    fn pinned(&self, words: Args) -> Vec<u8> {
        let mut words = Vec::from_iter([&b"XREAD"[..]].into_iter().chain(words).map(Vec::from));
        for (word, (_, id)) in words.iter_mut().rev().zip(self.sources.iter().rev()) {
            if word == b"$" {
                *word = id.to_string().into_bytes();
            }
        }
        let mut request = Vec::new();
        encode_request(&mut request, words);
        request
    }

    /// Gives a consumer its group's next entries. With no `out` there are none, and it is only seen.
    fn deliver(&self, member: Member, db: &mut Db, key: Key, out: Option<&mut Reply>) -> Result {
        let now = db.now();
        let (stream, group) = stream_and_group(db, key, member.group, IN_XREADGROUP)?;
        let mut visit = Visit::new(group, member.group, member.consumer);
        if let Some(out) = out {
            let entries = stream.range(ids_after(group.progress.last_id)).take(self.count);
            let counts = Counts::of(stream);
            out.array(entries.len());
            for entry in entries {
                write_entry(entry, out);
                visit.progress = counts.advance(visit.progress, entry.id);
                if self.needs_acknowledging {
                    visit.deliver(Delivery { id: entry.id, time: now, count: 1 });
                }
            }
        }
        visit.finish(db, key);
        Ok(())
    }

    /// Gives a consumer its pending entries again.
    fn repeat(
        &self,
        member: Member,
        db: &mut Db,
        key: Key,
        after: StreamId,
        out: &mut Reply,
    ) -> Result {
        let now = db.now();
        let (stream, group) = stream_and_group(db, key, member.group, IN_XREADGROUP)?;
        let mut visit = Visit::new(group, member.group, member.consumer);
        visit.is_active = false;
        let consumer = group.consumer(member.consumer);
        let pending = consumer.map(|it| group.pending_for(it, ids_after(after)).take(self.count));
        out.array(pending.as_ref().map_or(0, ExactSizeIterator::len));
        for Delivery { id, count, .. } in pending.into_iter().flatten() {
            if let Some(entry) = stream.get(id) {
                write_entry(entry, out);
                visit.deliver(Delivery { id, time: now, count: count.saturating_add(1) });
            } else {
                out.array(2);
                id::write(id, out);
                out.null_array();
            }
        }
        visit.finish(db, key);
        Ok(())
    }
}

const IN_XREADGROUP: &str = " in XREADGROUP with GROUP option";

fn ids_after(id: StreamId) -> std::ops::RangeInclusive<StreamId> {
    id.next().map_or(StreamId::MAX..=StreamId::MIN, |next| next..=StreamId::MAX)
}

/// XREAD [COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...], and XREADGROUP,
/// which also takes GROUP group consumer [NOACK]
fn xread(as_group: bool, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let words = args.clone();
    let mut read = StreamRead::parse(as_group, db, args)?;
    let mut block = match read.block.take() {
        Some(block) if !read.is_ready(db)? => block,
        _ => return read.serve(db, args, out),
    };
    match read.member {
        Some(member) => {
            read.enrol(member, db)?;
            block.wakes_on_loss = true;
        }
        None => block.request = Some(read.pinned(words)),
    }
    out.null_array();
    args.block(block);
    Ok(())
}
