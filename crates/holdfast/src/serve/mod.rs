//! A server's life: start, wait for a reason to stop, stop.

mod directory;
mod ports;
mod supervisor;
mod threads;
mod unix;

use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use consensus::NodeId;
use node::{Durability, Node, Placement, Settings, Steward, Worker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use storage::Options;
use tracing::{info, warn};

use self::ports::Ports;
use self::threads::{Sequencers, Threads};
use crate::machine::{Machine, founder, random_id, spawn};
use crate::peers::Links;
use crate::sockets::{self, Arrivals, Backend};
use crate::tls::{self, Certificates};
use crate::{admin, import, peers};

/// A killed process keeps its ports and its lock for a moment.
const RESTART_PATIENCE: Duration = Duration::from_secs(2);
/// The most that each step of a clean stop may take.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(3);
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);
const SEAL_PATIENCE: Duration = Duration::from_secs(30);
/// Descriptors kept for files and peers.
const RESERVED_FILES: u64 = 256;
/// Set by a process that found its data damaged, for the one that replaces it.
const DAMAGE_VARIABLE: &str = "HOLDFAST_INTERNAL_DAMAGE";

pub enum Event {
    Stop(&'static str),
    Failed(anyhow::Error),
    Sealed(NodeId),
}

pub fn run(mut settings: Settings) -> Result<()> {
    crate::logging::start(&settings)?;
    crate::purger::fit_pages_to(settings.maxmemory.0);
    let backend = Backend::choose(settings.io_backend)?;
    let certificates = Arc::<Certificates>::default();
    certificates.load(&settings)?;
    let mut ports = Ports::bind(&settings)?;
    fit_to_machine(&mut settings, &mut ports.warnings);
    ports.warnings.extend(settings.without_effect(&Settings::default()));
    let data = (settings.durability != Durability::Off)
        .then(|| directory::open(&settings, &certificates, std::env::var(DAMAGE_VARIABLE).ok()))
        .transpose()?;
    let flash = match &data {
        Some((_, stored)) => Some(stored.flash.clone()),
        None => directory::open_cache(&settings)?,
    };
    let identity = data.as_ref().map_or_else(founder, |(_, stored)| stored.identity.clone());
    if settings.join.is_some() && identity.contacts.is_empty() {
        ports
            .warnings
            .push("join is ignored: this directory already holds a group of its own".to_owned());
    }

    let (events, inbox) = mpsc::channel();
    let credentials = directory::credentials(&settings, &certificates, &identity);
    let links = Links::new(identity.clone(), ports.peer_address.clone(), credentials);
    let machine = Machine {
        links: links.clone(),
        certificates: certificates.clone(),
        events: events.clone(),
        io_backend: backend.name(),
        disk: data.as_ref().map(|(disk, _)| disk.clone()),
    };
    let Ports { clients, peers, admin, client_address, peer_address, warnings, socket_file: _file } =
        ports;
    let placement = Placement {
        identity: identity.clone(),
        client_address: client_address.clone(),
        peer_address,
        run_seed: random_id(),
    };
    // Beside a manifest, a dump is older than the data that it was imported into.
    let dump = import::dump_in(&settings.dir)
        .filter(|dump| data.is_none() && !dump.with_file_name("manifest").exists());
    let node = Node::new(settings, placement, flash, Arc::new(machine));
    let threads = Threads::new(node.clone(), events.clone());
    threads.start_helpers()?;
    dump.map(|dump| import::preload(&dump, &node, identity.seed)).transpose()?;

    // Clients and health checks are answered while the data loads.
    let arrivals = Vec::from_iter((0..node.workers()).map(|_| Arrivals::default()));
    let workers = arrivals.iter().enumerate().map(|(index, arrivals)| {
        let (worker, arrivals, events) =
            (Worker::new(node.clone(), index), arrivals.clone(), events.clone());
        spawn("worker", move || {
            if let Err(error) =
                backend.drive(worker, &arrivals).context("a worker's sockets failed")
            {
                let _ = events.send(Event::Failed(error));
            }
        })
    });
    let workers = workers.collect::<Result<Vec<_>, _>>()?;
    clients.into_iter().try_for_each(|listener| {
        sockets::accept_clients(listener, certificates.clone(), arrivals.clone())
    })?;
    tls::keep_fresh(certificates, node.clone())?;
    admin.into_iter().try_for_each(|listener| admin::serve(listener, node.clone()))?;
    forward_signals(events.clone())?;
    let is_in_group = !identity.contacts.is_empty();
    if let Some((disk, stored)) = data {
        let crew = node
            .start(disk.clone(), stored, Options::new(random_id()))
            .map_err(|e| fail(e.into(), is_in_group))?;
        let steward = Steward::new(&node, disk, Options::new(random_id()))?;
        let sequencers = Sequencers::start()?;
        threads.start_crew(crew, &sequencers)?;
        threads.start_feeders()?;
        steward.map(|steward| threads.start_steward(steward, sequencers)).transpose()?;
    }
    peers.map(|listener| peers::listen(listener, node.clone(), identity, links)).transpose()?;

    crate::upstream::start(node.clone())?;

    warnings.iter().for_each(|warning| warn!("{warning}"));
    let (durability, count) = (node.settings().durability, workers.len());
    info!(
        "Holdfast {} serves on {client_address}: durability {}, threads {count}, {}",
        node::VERSION,
        durability.name(),
        backend.name()
    );
    let _announcement = supervisor::Announcement::make(&node.settings());
    match next_event(&node, &inbox)? {
        Event::Failed(error) => return Err(fail(error, node.view().membership.members.len() > 1)),
        Event::Stop(reason) => info!("stopping on {reason}"),
        Event::Sealed(_) => unreachable!("the log is sealed only on request"),
    }
    hand_over(&node);
    node.close_connections();
    wait_until(CLOSE_PATIENCE, || workers.iter().all(|worker| worker.is_finished()));
    if durability != Durability::Off {
        seal(&node, &inbox)?;
    }
    info!("stopped");
    Ok(())
}

/// A damaged member starts over as a new process, which heals from its group: threads that may
/// still be writing to the directory can be stopped in no other way. Any other error is returned.
fn fail(error: anyhow::Error, is_in_group: bool) -> anyhow::Error {
    if !is_in_group || !error.downcast_ref().is_some_and(directory::needs_healing) {
        return error;
    }
    let failure = start_over(Some(error.to_string()));
    error.context(format!("cannot restart in order to heal ({failure})"))
}

/// A joiner that is not let in starts over too, which has it ask `join` for the members again.
fn next_event(node: &Node, inbox: &Receiver<Event>) -> Result<Event> {
    while node.settings().join.is_some() && !node.is_loaded() {
        if let Ok(event) = inbox.recv_timeout(Duration::from_secs(1)) {
            return Ok(event);
        }
        if node.is_stranded() {
            warn!("no leader has let this node in; starting over");
            bail!("cannot restart in order to join ({})", start_over(None));
        }
    }
    Ok(inbox.recv()?)
}

/// Replaces this process with one of the same arguments, and returns only if that fails.
fn start_over(damage: Option<String>) -> std::io::Error {
    let restart = |program| {
        std::process::Command::new(program)
            .args(std::env::args_os().skip(1))
            .env_remove(DAMAGE_VARIABLE)
            .envs(damage.map(|damage| (DAMAGE_VARIABLE, damage)))
            .exec()
    };
    let (Ok(failure) | Err(failure)) = std::env::current_exe().map(restart);
    failure
}

fn hand_over(root: &Node) {
    let has_successor = |node: &Arc<Node>| {
        let view = node.view();
        let is_fit = |id| id != node.id() && view.progress_of(id).is_some_and(|p| p.reachable);
        view.leader == Some(node.id()) && view.membership.voters().any(is_fit)
    };
    let mut led = Vec::from_iter(root.seats().into_iter().filter(has_successor));
    wait_until(HANDOVER_PATIENCE, || {
        led.retain(|node| node.view().leader.is_none_or(|leader| leader == node.id()));
        // It is refused while members are changing, so it is asked for until it has happened.
        led.iter().for_each(|node| node.resign());
        led.is_empty()
    });
}

fn seal(root: &Node, inbox: &Receiver<Event>) -> Result<()> {
    let mut open = root.seats();
    open.iter().for_each(|node| node.seal_log());
    let deadline = Instant::now() + SEAL_PATIENCE;
    while open.iter().any(|node| !node.is_retired()) {
        match inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Event::Sealed(id)) => open.retain(|node| node.id() != id),
            Ok(Event::Stop(_)) => {}
            Ok(Event::Failed(error)) => return Err(error),
            Err(_) => {
                bail!("the log could not be written to its end; check the disk and its free space")
            }
        }
    }
    Ok(())
}

fn forward_signals(events: Sender<Event>) -> std::io::Result<()> {
    // SIGXFSZ is caught so that a limit on file sizes gives an error that names the file.
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGXFSZ])?;
    let forward = move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            let _ = events.send(Event::Stop(if signal == SIGTERM { "SIGTERM" } else { "SIGINT" }));
        }
    };
    spawn("signals", forward).map(drop)
}

/// Fills in the number of workers, and makes room for `maxclients` or lowers it.
fn fit_to_machine(settings: &mut Settings, warnings: &mut Vec<String>) {
    if settings.threads == 0 {
        settings.threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(256) as u32);
    }
    let reserved = RESERVED_FILES + settings.flash_options(0).most_segments();
    let (limit, wanted) = (getrlimit(Resource::Nofile), u64::from(settings.maxclients) + reserved);
    // As high as allowed, so that CONFIG SET can raise `maxclients`. macOS refuses "unlimited".
    for current in [limit.maximum, Some(wanted)] {
        if setrlimit(Resource::Nofile, Rlimit { current, ..limit }).is_ok() {
            break;
        }
    }
    if let Some(files) = getrlimit(Resource::Nofile).current.filter(|&files| files < wanted) {
        settings.maxclients = (files - reserved.min(files / 2)) as u32;
        warnings.push(format!(
            "maxclients is lowered to {} to fit the limit of {files} open files",
            settings.maxclients
        ));
    }
}

fn wait_until(patience: Duration, mut is_done: impl FnMut() -> bool) {
    let _ = retry(patience, || is_done().then_some(()).ok_or(()), |()| true);
}

/// Repeats `attempt` while it fails in a way that may pass, for up to `patience`.
fn retry<T, E>(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<T, E>,
    mut may_pass: impl FnMut(&E) -> bool,
) -> Result<T, E> {
    let started = Instant::now();
    loop {
        match attempt() {
            // The pause grows with the wait, so a short one ends promptly and a long one is cheap.
            Err(error) if started.elapsed() < patience && may_pass(&error) => {
                std::thread::sleep(
                    (started.elapsed() / 8)
                        .clamp(Duration::from_millis(2), Duration::from_millis(200)),
                );
            }
            result => return result,
        }
    }
}
