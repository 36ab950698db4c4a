//! Reads all that a server holds, through ordinary commands.

use wire::Frame;

const DATABASES: u8 = 16;

/// Puts each question to `ask`, which gives the reply that both servers agree on or ends the walk.
pub fn walk<E>(mut ask: impl FnMut(&[&[u8]]) -> Result<Frame, E>) -> Result<(), E> {
    ask(&[b"FUNCTION", b"LIST", b"WITHCODE"])?;
    for database in 0..DATABASES {
        ask(&[b"SELECT", database.to_string().as_bytes()])?;
        let keys = ask(&[b"KEYS", b"*"])?;
        let mut keys: Vec<_> = elements(&keys).filter_map(Frame::bytes).collect();
        // Valkey's order changes from run to run, and the first difference found should not.
        keys.sort_unstable();
        for key in keys {
            value(key, &mut ask)?;
            ask(&[b"PEXPIRETIME", key])?;
        }
        ask(&[b"DBSIZE"])?;
    }
    Ok(())
}

fn value<E>(key: &[u8], ask: &mut impl FnMut(&[&[u8]]) -> Result<Frame, E>) -> Result<(), E> {
    match ask(&[b"TYPE", key])?.text() {
        Some("list") => drop(ask(&[b"LRANGE", key, b"0", b"-1"])?),
        Some("set") => drop(ask(&[b"SMEMBERS", key])?),
        Some("zset") => drop(ask(&[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"])?),
        Some("hash") => {
            let pairs = ask(&[b"HGETALL", key])?;
            for field in elements(&pairs).step_by(2).filter_map(Frame::bytes) {
                ask(&[b"HPEXPIRETIME", key, b"FIELDS", b"1", field])?;
            }
        }
        Some("stream") => {
            ask(&[b"XRANGE", key, b"-", b"+"])?;
            ask(&[b"XINFO", b"STREAM", key])?;
            let groups = ask(&[b"XINFO", b"GROUPS", key])?;
            // The name is the value of a group's first field.
            for group in elements(&groups).filter_map(|group| elements(group).nth(1)?.bytes()) {
                ask(&[b"XINFO", b"CONSUMERS", key, group])?;
                ask(&[b"XPENDING", key, group])?;
                ask(&[b"XPENDING", key, group, b"-", b"+", b"1000"])?;
            }
        }
        _ => drop(ask(&[b"GET", key])?),
    }
    Ok(())
}

fn elements(reply: &Frame) -> impl Iterator<Item = &Frame> {
    reply.items().unwrap_or_default().iter()
}
