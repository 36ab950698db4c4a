//! The terms in which rows are declared.

use super::workload::Workload;

/// Rows that are run together, round by round, and selected by one name.
pub struct Section {
    pub name: &'static str,
    pub by_default: bool,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub name: &'static str,
    pub ours: Measure,
    pub peer: Measure,
    pub target: Target,
}

impl Row {
    pub fn measures(&self) -> [Measure; 2] {
        [self.ours, self.peer]
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    RatioAtLeast(f64),
    RatioAtMost(f64),
    /// A bound on Holdfast's own figure. The peer's is shown for scale.
    OursAtMost(f64),
    OursAtLeast(f64),
    /// Either will do: this ratio, or this bound on Holdfast's own figure.
    RatioOrOursAtMost(f64, f64),
    /// The two figures differ by no more than this.
    Within(f64),
    /// The row is only reported.
    None,
}

/// One cell of the table. Measures that differ only in `figure` share a run.
#[derive(Clone, Copy)]
pub struct Measure {
    pub setup: Setup,
    pub trial: Trial,
    pub figure: Figure,
}

/// A system and its data. Measures with the same setup share its servers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Setup {
    pub system: System,
    /// Sent once for each of its items.
    pub data: Option<Workload>,
    /// Whether SAVE follows the loading.
    pub saved: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum System {
    Holdfast { durability: &'static str, workers: usize, nodes: usize },
    Valkey { fsynced: bool },
    Memcached,
    Etcd,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Trial {
    /// Requests for random items, this many to a batch, for the length of a run.
    Timed(Workload, usize),
    /// `Timed`, beside a probe that reads other keys.
    Probed(Workload, usize),
    /// A fixed number of requests, for commands whose cost depends on how many came before.
    Counted(Workload, u64),
    /// What the loading of the data cost in latency. It happens once.
    Growth,
    /// What the loaded data takes in memory. It is read once.
    Footprint,
    /// From the start of the process, after a kill -9, until it serves.
    Restart,
    /// From the start of this system, on only the RDB file of the setup, until it serves.
    Import(System),
    /// BGSAVE, while this load runs.
    Checkpoint(Workload),
    /// Twice the capacity is offered, with a latency target set.
    Overload(Workload),
    /// A user with 2 connections and one with 200 each offer the whole capacity.
    Tenants(Workload),
    /// The command alone, and then a loop of it beside a probe.
    Beside(BigCommand),
    /// A probe, while all the keys that this load stores expire at once.
    MassExpiry(Workload),
    /// A probe, during SAVE.
    ProbedCheckpoint,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BigCommand {
    pub request: &'static str,
    /// What fills the collections that it reads, besides the setup's data.
    pub needs: &'static [Workload],
    /// What its reply must count.
    pub least_count: u64,
}

impl BigCommand {
    pub fn name(self) -> &'static str {
        self.request.split(' ').next().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Figure {
    PerSecond,
    PerCpuSecond,
    CpuNanosEach,
    ProbeP99Millis,
    ProbeWorstMillis,
    /// The probe's p99 with nothing beside it.
    QuietP99Millis,
    Millis,
    BytesPerItem,
    Seconds,
    PeakOverBefore,
    Multiple,
    Percent,
    Mebibytes,
}

impl System {
    pub const fn empty(self) -> Setup {
        Setup { system: self, data: None, saved: false }
    }

    pub const fn with(self, data: Workload) -> Setup {
        Setup { system: self, data: Some(data), saved: false }
    }

    pub fn label(self) -> String {
        match self {
            System::Holdfast { nodes: 1, .. } => "Holdfast".to_owned(),
            System::Holdfast { nodes, .. } => format!("{nodes} Holdfast nodes"),
            System::Valkey { .. } => "Valkey".to_owned(),
            System::Memcached => "memcached".to_owned(),
            System::Etcd => "etcd".to_owned(),
        }
    }
}

impl Setup {
    pub const fn saved(self) -> Setup {
        Setup { saved: true, ..self }
    }
}

impl Trial {
    /// Whether a run leaves servers in a state that would change the next run's result.
    pub fn spoils(self, setup: Setup) -> bool {
        match self {
            Trial::Counted(..) | Trial::Checkpoint(_) => true,
            // The restarted server may write a checkpoint.
            Trial::Restart => !setup.saved,
            Trial::Import(_) | Trial::Overload(_) | Trial::Tenants(_) => false,
            Trial::Beside(_) | Trial::MassExpiry(_) | Trial::ProbedCheckpoint => false,
            Trial::Timed(..) | Trial::Probed(..) | Trial::Growth | Trial::Footprint => false,
        }
    }
}
