//! Opens the data directory: as it is, as a new group's, with an imported dump, as a joiner's, or
//! healed from its peers.

use std::io::ErrorKind;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use consensus::{Identity, Stored};
use flash::Flash;
use node::{Durability, Settings};
use storage::{Disk, Options, OsDisk, SharedSyncs};
use tracing::{info, warn};

use super::{RESTART_PATIENCE, retry};
use crate::dialer::Dialer;
use crate::machine::{founder, random_id};
use crate::operator::{consensus_info, invitation};
use crate::peers::{Credentials, Welcome, introduce};
use crate::tls::Certificates;
use crate::{import, staging};

/// Nodes are often started together, so the one to join may take a while to appear.
const JOIN_PATIENCE: Duration = Duration::from_secs(30);
/// Long enough for the others to elect a leader.
const HEAL_PATIENCE: Duration = Duration::from_secs(5);

/// Whether only another member's copy can help.
pub(super) fn needs_healing(error: &consensus::Error) -> bool {
    match error {
        consensus::Error::Storage(error) => error.is_damage(),
        consensus::Error::Forgetful => true,
        consensus::Error::Unreadable(_)
        | consensus::Error::InCluster
        | consensus::Error::UnfitForCluster(_) => false,
    }
}

/// `known_damage` is what an earlier run of this process found wrong with the directory.
pub(super) fn open(
    settings: &Settings,
    certificates: &Arc<Certificates>,
    known_damage: Option<String>,
) -> Result<(Arc<dyn Disk>, Stored)> {
    let disk = SharedSyncs::over(lock(settings)?, settings.cluster_enabled, random_id())?;
    let flash = settings.flash_options(random_id());
    let create = |identity: &Identity| {
        let stored = Stored::create(disk.clone(), identity, Options::new(random_id()), flash)?;
        Ok((disk.clone(), stored))
    };
    staging::settle(&*disk)?;
    let found = match known_damage {
        Some(damage) => Err(damage),
        None => match Stored::open(disk.clone(), flash) {
            Err(error) if needs_healing(&error) => Err(error.to_string()),
            other => Ok(other?),
        },
    };
    let identity = match (found, &settings.join) {
        (Ok(Some(mut stored)), Some(member)) if stored.is_applicant() => {
            // If it does not answer, those that the last start was told of may.
            if let Ok((address, welcome)) = ask(member, settings, certificates)
                && welcome.cluster == stored.identity.cluster
            {
                stored.identity.contacts = joiner(address, &welcome)?.contacts;
            }
            return Ok((disk, stored));
        }
        (Ok(Some(stored)), _)
            if settings.durability == Durability::Sync || stored.identity.contacts.is_empty() =>
        {
            return Ok((disk, stored));
        }
        (Ok(Some(_)), _) => bail!(
            "durability async is for a single node, and {:?} belongs to a group",
            settings.dir
        ),
        (Ok(None), Some(_)) if let Some(dump) = import::dump_in(&settings.dir) => {
            bail!("a joiner gets its data from its group; move {dump:?} away, or leave out --join")
        }
        (Ok(None), None) if settings.learner => {
            bail!("a learner needs a group: add --join HOST:PORT")
        }
        (Ok(None), None) if let Some(path) = settings.unread_files().find(|it| it.exists()) => {
            bail!(
                "{path:?} would not be read, so its data would be missing; have its server SAVE, \
                 name that file dump.rdb, and leave no other in the directory"
            )
        }
        (Ok(None), None) if let Some(dump) = import::dump_in(&settings.dir) => {
            import::found_group(&dump, &*disk)?;
            return Ok((
                disk.clone(),
                Stored::open(disk, flash)?.context("the directory was emptied")?,
            ));
        }
        (Ok(None), None) => founder(),
        (Ok(None), Some(member)) => {
            let mut is_first = true;
            let is_passing = |error: &Unjoinable| {
                let is_passing = matches!(error, Unjoinable::Yet(_));
                if is_passing && std::mem::take(&mut is_first) {
                    info!("waiting for {member}");
                }
                is_passing
            };
            let (Unjoinable::Yet(error) | Unjoinable::Ever(error)) =
                match retry(JOIN_PATIENCE, || ask(member, settings, certificates), is_passing) {
                    Ok((address, welcome)) => return create(&joiner(address, &welcome)?),
                    Err(error) => error,
                };
            return Err(error.context(format!("cannot join {member}")));
        }
        (Err(damage), _) => heal(&disk, settings, certificates, &damage)?,
    };
    create(&identity)
}

/// With durability off, flash is a cache too: its files have no names, and end with the process.
pub(super) fn open_cache(settings: &Settings) -> Result<Option<Arc<Flash>>> {
    let open = || Ok(Flash::open(lock(settings)?, settings.flash_options(random_id()))?);
    (settings.flash_size.0 > 0).then(open).transpose()
}

fn lock(settings: &Settings) -> Result<Arc<dyn Disk>> {
    let is_locked = |error: &storage::Error| matches!(error, storage::Error::Locked { .. });
    Ok(Arc::new(retry(RESTART_PATIENCE, || OsDisk::open(&settings.dir), is_locked)?))
}

enum Unjoinable {
    Yet(anyhow::Error),
    Ever(anyhow::Error),
}

impl From<anyhow::Error> for Unjoinable {
    fn from(error: anyhow::Error) -> Unjoinable {
        if error.downcast_ref().is_some_and(is_lasting) {
            Unjoinable::Ever(error)
        } else {
            Unjoinable::Yet(error)
        }
    }
}

/// Whether it is about credentials or certificates, which waiting does not change.
fn is_lasting(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData)
}

pub(super) fn credentials(
    settings: &Settings,
    certificates: &Arc<Certificates>,
    identity: &Identity,
) -> Credentials {
    let secret =
        settings.peer_secret.clone().map_or_else(|| node::group_key(&identity.seed), |it| it.0);
    Credentials { secret, certificates: certificates.clone() }
}

/// Finds a member's peer address from its client address, and asks there about its group.
fn ask(
    member: &str,
    settings: &Settings,
    certificates: &Arc<Certificates>,
) -> Result<(String, Welcome), Unjoinable> {
    let is_loopback = |address: &str| {
        address.to_socket_addrs().map(|mut all| all.all(|one| one.ip().is_loopback()))
    };
    let is_local = is_loopback(member).map_err(|error| Unjoinable::Yet(error.into()))?;
    let never = |why: &str| Err(Unjoinable::Ever(anyhow!("{why}")));
    if !is_local && settings.peer_secret.is_none() {
        return never("peers that are not on loopback need the same --peer-secret on every node");
    }
    let remote = Dialer::new(settings, certificates.for_members()).at(member);
    let Some(address) = consensus_info(&remote)?.remove("peer_address") else {
        return never("it is not a Holdfast node");
    };
    if address.is_empty() {
        return never(
            "it runs with a durability that is for a single node; restart it with --durability sync",
        );
    }
    if !is_local && is_loopback(&address).unwrap_or(false) {
        return never(
            "it takes peers only on loopback; restart it with --peer-secret and a reachable --advertise",
        );
    }
    let secret = match &settings.peer_secret {
        Some(secret) => secret.0.clone(),
        None => invitation(&remote)?,
    };
    match introduce(&address, &Credentials { secret, certificates: certificates.clone() }) {
        Ok(welcome) => Ok((address, welcome)),
        Err(error) if is_lasting(&error) => never(&error.to_string()),
        Err(error) => Err(Unjoinable::Yet(anyhow!("its peer address {address}: {error}"))),
    }
}

fn joiner(address: String, welcome: &Welcome) -> Result<Identity> {
    let seed = welcome.seed.context("the member did not describe its group")?;
    let contacts =
        [(welcome.node, address)].into_iter().chain(welcome.others.iter().cloned()).collect();
    Ok(Identity { cluster: welcome.cluster, seed, contacts, ..founder() })
}

/// Sets a damaged member's files aside, to join again under a new id. It does so only if the group
/// has a leader without it, for only then is every acknowledged write known to be elsewhere.
fn heal(
    disk: &Arc<dyn Disk>,
    settings: &Settings,
    certificates: &Arc<Certificates>,
    damage: &str,
) -> Result<Identity> {
    let old = storage::read_identity(disk.clone())
        .ok()
        .flatten()
        .and_then(|bytes| Identity::decode(&bytes).ok());
    let contacts = old.as_ref().map_or(&[][..], |old| &old.contacts);
    // A node that was alone has the only copy, whatever it is told to join.
    let may_join = settings.join.as_ref().filter(|_| old.is_none() || !contacts.is_empty());
    if contacts.is_empty() && may_join.is_none() {
        bail!("{damage}");
    }
    let can_heal = |(_, welcome): &(String, Welcome)| match (&old, welcome.leader) {
        (Some(old), Some(leader)) => welcome.cluster == old.cluster && leader != old.node,
        (_, leader) => leader.is_some(),
    };
    let find = || {
        let known = contacts.iter().filter_map(|(_, address)| {
            Some((
                address.clone(),
                introduce(address, &credentials(settings, certificates, old.as_ref()?)).ok()?,
            ))
        });
        known
            .chain(
                may_join.into_iter().filter_map(|member| ask(member, settings, certificates).ok()),
            )
            .find(can_heal)
            .ok_or(())
    };
    let Ok((address, welcome)) = retry(HEAL_PATIENCE, find, |()| true) else {
        bail!("{damage} (its group has no leader that could heal it)");
    };
    let prefix = storage::set_aside(disk.clone())?;
    warn!("{damage}");
    warn!(
        "joining the group anew; the old files now start with {prefix:?}, and can be deleted once it has"
    );
    joiner(address, &welcome)
}
