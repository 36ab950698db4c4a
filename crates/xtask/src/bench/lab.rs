//! Keeps servers alive for as long as rows need them, and runs each trial once a round.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::load::CLIENTS;
use super::plan::{Figure, Measure, Setup, System, Trial};
use super::subject::Subject;
use super::trial::Sample;
use super::{etcd, trial};
use crate::group::Group;
use crate::server::Launch;
use crate::{peers, scheduling};

pub struct Lab {
    holdfast: PathBuf,
    valkey: PathBuf,
    etcd: Option<etcd::Programs>,
    versions: Vec<String>,
    /// Servers take cores from the front, and the load has the last.
    cores: Vec<usize>,
    duration: Duration,
    subjects: HashMap<Setup, Subject>,
    this_round: HashMap<(Setup, Trial), Sample>,
}

impl Lab {
    /// Finds the programs that `measures` need, and moves this thread to the load's core.
    pub fn open(
        holdfast: PathBuf,
        measures: impl Iterator<Item = Measure>,
        duration: Duration,
    ) -> Result<Lab> {
        let cores = scheduling::usable_cores()?;
        ensure!(cores.len() >= 2, "the benchmark needs two cores: for the server and the load");
        let valkey = peers::VALKEY.program()?;
        let systems = Vec::from_iter(measures.map(|measure| measure.setup.system));
        let memcached = systems
            .contains(&System::Memcached)
            .then(|| peers::from_debian("memcached"))
            .transpose()?;
        let etcd = systems.contains(&System::Etcd).then(etcd::Programs::find).transpose()?;
        let programs =
            [&valkey].into_iter().chain(&memcached).chain(etcd.as_ref().map(|etcd| &etcd.server));
        let versions = programs.map(|program| peers::version(program)).collect::<Result<_>>()?;
        scheduling::pin_this_thread(cores[cores.len() - 1])?;
        let (subjects, this_round) = Default::default();
        Ok(Lab { holdfast, valkey, etcd, versions, cores, duration, subjects, this_round })
    }

    pub fn description(&self) -> String {
        let (peers, cores) = (self.versions.join("; "), self.cores.len());
        format!("Peers: {peers}.\n{cores} cores, {CLIENTS} clients, runs of {:?}.", self.duration)
    }

    /// Stops the servers that none of `measures` needs.
    pub fn keep_only(&mut self, measures: impl Iterator<Item = Measure>) {
        let needed: Vec<_> = measures.map(|measure| measure.setup).collect();
        self.subjects.retain(|setup, _| needed.contains(setup));
    }

    /// Loads now the servers whose memory will be read, so that their allocators rest together.
    pub fn prepare(&mut self, measures: impl Iterator<Item = Measure>) -> Result<()> {
        for measure in measures.filter(|measure| measure.trial == Trial::Footprint) {
            let subject = self.take_subject(measure.setup, measure.trial)?;
            self.subjects.insert(measure.setup, subject);
        }
        Ok(())
    }

    pub fn begin_round(&mut self) {
        self.this_round.clear();
    }

    pub fn measure(&mut self, measure: Measure) -> Result<f64> {
        let found = self.sample(measure)?.iter().find(|(figure, _)| *figure == measure.figure);
        Ok(found.with_context(|| format!("the trial does not give {:?}", measure.figure))?.1)
    }

    /// Runs the trial, unless it has been run in this round.
    pub fn sample(&mut self, Measure { setup, trial, .. }: Measure) -> Result<&Sample> {
        if !self.this_round.contains_key(&(setup, trial)) {
            let sample = self.run(setup, trial).with_context(|| setup.system.label())?;
            self.this_round.insert((setup, trial), sample);
        }
        Ok(&self.this_round[&(setup, trial)])
    }

    fn run(&mut self, setup: Setup, trial: Trial) -> Result<Sample> {
        if setup.system == System::Etcd {
            return self.run_etcd(trial);
        }
        let mut subject = self.take_subject(setup, trial)?;
        let sample = match trial {
            Trial::Import(system) => trial::import(&self.launch(system)?, subject.leader()?),
            _ => trial::run(trial, &mut subject, self.duration),
        };
        let sample =
            sample.with_context(|| format!("a run failed{}", subject.group.log_tails()))?;
        if !trial.spoils(setup) {
            self.subjects.insert(setup, subject);
        }
        Ok(sample)
    }

    /// An idle etcd cluster uses CPU, so it lives for one run only.
    fn run_etcd(&self, trial: Trial) -> Result<Sample> {
        let Trial::Timed(workload, 1) = trial else { bail!("etcd only takes unpipelined puts") };
        let programs = self.etcd.as_ref().context("etcd was not looked for")?;
        let mut cluster = etcd::Cluster::start(programs, &self.cores[..1])?;
        // The first run warms it up.
        cluster.puts_per_second(workload.items, self.duration / 3)?;
        Ok(vec![(Figure::PerSecond, cluster.puts_per_second(workload.items, self.duration)?)])
    }

    fn take_subject(&mut self, setup: Setup, trial: Trial) -> Result<Subject> {
        if !trial.spoils(setup)
            && let Some(subject) = self.subjects.remove(&setup)
        {
            return Ok(subject);
        }
        let subject = Subject::load(self.start(setup.system)?, setup)?;
        // A crash does not wait for background work.
        if trial != Trial::Restart {
            subject.settle()?;
        }
        Ok(subject)
    }

    fn start(&self, system: System) -> Result<Group> {
        let nodes = if let System::Holdfast { nodes, .. } = system { nodes } else { 1 };
        Group::start(&self.launch(system)?, nodes)
    }

    fn launch(&self, system: System) -> Result<Launch> {
        match system {
            System::Holdfast { durability, workers, .. } => {
                let cores = self.cores.get(..workers).context("too few cores for the workers")?;
                let launch =
                    Launch::holdfast(&self.holdfast).with_port("memcached-port").pinned(cores);
                Ok(launch.flag("durability", durability).flag("threads", workers))
            }
            System::Valkey { fsynced } => {
                // The values are all alike, and would compress as real ones do not.
                let mut launch = Launch::valkey(&self.valkey).flag("rdbcompression", "no");
                if fsynced {
                    launch = launch.flag("appendonly", "yes").flag("appendfsync", "always");
                    // Never rewriting its log favours Valkey.
                    launch = launch.flag("auto-aof-rewrite-percentage", 0);
                }
                Ok(launch.pinned(&self.cores[..1]))
            }
            System::Memcached => {
                Ok(Launch::memcached(&peers::from_debian("memcached")?).pinned(&self.cores[..1]))
            }
            System::Etcd => bail!("etcd does not speak RESP"),
        }
    }
}
