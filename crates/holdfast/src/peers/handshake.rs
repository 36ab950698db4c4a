//! The start of a link. Both ends prove that they know the secret, without sending it.
//!
//! ```text
//! dialer:   hello: magic, versions, nonce, and for a member its group, id, lane and address
//! listener: nonce
//! dialer:   proof
//! listener: a refusal with its reason, or proof and a welcome
//! ```

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::time::Duration;

use client::Stream;
use consensus::{ClusterId, Lane, NodeId};
use hmac::{Hmac, KeyInit, Mac};
use keyspace::HashSeed;
use keyspace::codec::{Malformed, Put, Reader};
use sha2::Sha256;

use super::frame;
use crate::machine::random_bytes;
use crate::tls::Certificates;

const MAGIC: &[u8; 8] = b"HOLDPEER";
/// The oldest and the newest version of the peer protocol that this build speaks.
const VERSIONS: (u64, u64) = (1, 2);
const WRONG_SECRET: &str = "the nodes do not have the same peer-secret";
const MAX_FRAME_BYTES: u32 = 16 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(2);

/// What a member needs for its links.
#[derive(Clone)]
pub struct Credentials {
    /// The `peer-secret`, or else the group's own key.
    pub secret: String,
    pub certificates: Arc<Certificates>,
}

/// Who dials, and what for. A node that has yet to join has nothing to say here.
pub(super) struct Caller {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub lane: Lane,
    pub address: String,
}

/// What the listener says of itself and its group.
pub struct Welcome {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub leader: Option<NodeId>,
    /// Only for a node that is about to join.
    pub seed: Option<HashSeed>,
    /// The other members' peer addresses, likewise: the listener may be gone before it is in.
    pub others: Vec<(NodeId, String)>,
}

impl Credentials {
    fn mac(&self, role: &[u8], transcript: &[&[u8]]) -> Hmac<Sha256> {
        let mut mac =
            Hmac::new_from_slice(self.secret.as_bytes()).expect("HMAC takes a key of any length");
        mac.update(role);
        transcript.iter().for_each(|part| mac.update(part));
        mac
    }
}

fn send(stream: &mut Stream, payload: &[u8]) -> io::Result<()> {
    let mut out = Vec::new();
    frame::put(&mut out, |out| out.extend_from_slice(payload));
    stream.write_all(&out)?;
    stream.flush()
}

fn malformed(_: Malformed) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it does not speak Holdfast's peer protocol")
}

fn refused(why: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, why.escape_debug().to_string())
}

/// Asks the member at a peer address about its group, in order to join it. A refusal, which
/// trying again will not change, has the kind `PermissionDenied`.
pub fn introduce(address: &str, credentials: &Credentials) -> io::Result<Welcome> {
    dial(address, credentials, None).map(|(_, _, welcome)| welcome)
}

/// Also gives the version that both ends speak.
pub(super) fn dial(
    address: &str,
    credentials: &Credentials,
    caller: Option<&Caller>,
) -> io::Result<(Stream, u64, Welcome)> {
    let tls = credentials.certificates.for_members();
    let mut stream = Stream::connect(address, tls.as_ref(), CONNECT_TIMEOUT)?;
    stream.socket().set_read_timeout(Some(TIMEOUT))?;

    let mut hello = MAGIC.to_vec();
    [VERSIONS.0, VERSIONS.1].into_iter().for_each(|version| hello.put_number(version));
    hello.extend(random_bytes::<16>());
    if let Some(Caller { cluster, node, lane, address }) = caller {
        [cluster.0, node.0, *lane as u64].into_iter().for_each(|number| hello.put_number(number));
        hello.put_bytes(address.as_bytes());
    }
    send(&mut stream, &hello)?;
    let nonce = frame::read(&mut stream, MAX_FRAME_BYTES)?;
    send(&mut stream, &credentials.mac(b"dial", &[&hello, &nonce]).finalize().into_bytes())?;

    let verdict = frame::read(&mut stream, MAX_FRAME_BYTES)?;
    let reader = &mut Reader(&verdict);
    if !reader.flag().map_err(malformed)? {
        return Err(refused(reader.text().map_err(malformed)?));
    }
    let proof = reader.bytes().map_err(malformed)?;
    if credentials.mac(b"listen", &[&hello, &nonce, reader.0]).verify_slice(proof).is_err() {
        return Err(refused(WRONG_SECRET));
    }
    let (version, welcome) = read_welcome(reader).map_err(malformed)?;
    Ok((stream, version, welcome))
}

/// Gives the caller, or none for a node that only asked about the group.
pub(super) fn accept(
    stream: &mut Stream,
    credentials: &Credentials,
    welcome: Welcome,
) -> io::Result<Option<Caller>> {
    stream.socket().set_read_timeout(Some(TIMEOUT))?;
    let hello = frame::read(stream, MAX_FRAME_BYTES)?;
    let reader = &mut Reader(hello.strip_prefix(MAGIC).ok_or(Malformed).map_err(malformed)?);
    let (oldest, newest) =
        (reader.number().map_err(malformed)?, reader.number().map_err(malformed)?);
    let nonce = random_bytes::<16>();
    send(stream, &nonce)?;
    let proof = frame::read(stream, MAX_FRAME_BYTES)?;

    let version = newest.min(VERSIONS.1);
    let mut refuse = |why: &str| {
        let mut verdict = vec![0];
        verdict.put_bytes(why.as_bytes());
        send(stream, &verdict).and(Err(refused(why)))
    };
    // Another group has another key, and this says more than that.
    let caller = read_caller(reader);
    if let Some(stranger) = caller.iter().flatten().find(|caller| caller.cluster != welcome.cluster)
    {
        return refuse(&format!(
            "the nodes belong to different groups, {} and {}; to join a group, start with an \
             empty directory and --join",
            stranger.cluster, welcome.cluster
        ));
    }
    if credentials.mac(b"dial", &[&hello, &nonce]).verify_slice(&proof).is_err() {
        return refuse(WRONG_SECRET);
    }
    if version < oldest.max(VERSIONS.0) {
        let (our_oldest, our_newest) = VERSIONS;
        return refuse(&format!(
            "the nodes speak peer protocol versions {oldest} to {newest} and {our_oldest} to \
             {our_newest}; upgrade the older one"
        ));
    }
    let caller = caller.map_err(malformed)?;

    let (mut body, leader) = (Vec::new(), welcome.leader.map_or(0, |leader| leader.0));
    [version, welcome.cluster.0, welcome.node.0, leader]
        .into_iter()
        .for_each(|number| body.put_number(number));
    if let (None, Some(seed)) = (&caller, welcome.seed) {
        body.extend(seed.secret());
        for (id, address) in &welcome.others {
            body.put_number(id.0);
            body.put_bytes(address.as_bytes());
        }
    }
    let mut verdict = vec![1];
    verdict
        .put_bytes(&credentials.mac(b"listen", &[&hello, &nonce, &body]).finalize().into_bytes());
    send(stream, &[verdict, body].concat())?;
    stream.socket().set_read_timeout(None)?;
    Ok(caller)
}

fn read_caller(reader: &mut Reader<'_>) -> Result<Option<Caller>, Malformed> {
    reader.take(16)?;
    if reader.is_empty() {
        return Ok(None);
    }
    Ok(Some(Caller {
        cluster: ClusterId(reader.number()?),
        node: NodeId(reader.number()?),
        lane: *Lane::ALL.get(reader.narrow::<usize>()?).ok_or(Malformed)?,
        address: reader.text()?.to_owned(),
    }))
}

fn read_welcome(reader: &mut Reader<'_>) -> Result<(u64, Welcome), Malformed> {
    let version = reader.number()?;
    if !(VERSIONS.0..=VERSIONS.1).contains(&version) {
        return Err(Malformed);
    }
    let welcome = Welcome {
        cluster: ClusterId(reader.number()?),
        node: NodeId(reader.number()?),
        leader: Some(NodeId(reader.number()?)).filter(|leader| leader.0 != 0),
        seed: reader.array().ok().map(HashSeed::new),
        others: std::iter::from_fn(|| {
            Some((NodeId(reader.number().ok()?), reader.text().ok()?.to_owned()))
        })
        .collect(),
    };
    Ok((version, welcome))
}
