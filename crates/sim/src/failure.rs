//! The ways in which a simulation fails.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("two leaders in term {0}")]
    TwoLeaders(u64),
    #[error("machine {0} holds a lease, and a later term has a leader")]
    StaleLease(usize),
    #[error("a reply before its commit: {0}")]
    EarlyReply(String),
    #[error("machines {} and {} have different data at index {index}", machines[0], machines[1])]
    Diverged { machines: [usize; 2], index: u64 },
    #[error("the clients' history fits no order: {0}")]
    History(#[from] history::CheckError),
    #[error("the queues do not add up: {0}")]
    Unbalanced(String),
    #[error("slot {slot} is served by both {} and {}", groups[0], groups[1])]
    TwoOwners { slot: keyspace::Slot, groups: [cluster::GroupId; 2] },
    #[error("a move went wrong: {0}")]
    BadMove(String),
    #[error("a replica was given up as damaged, and no fault explains it")]
    ReplicaDamaged,
    #[error("machine {machine} stopped, and no fault explains it: {error}")]
    Stopped { machine: usize, error: String },
    #[error("gave up waiting for {0}")]
    Stuck(String),
    #[error("an unexpected reply: {0}")]
    BadReply(String),
    #[error("the run had only {0} faults")]
    TooFewFaults(u64),
}

pub type Result<T = ()> = std::result::Result<T, Failure>;
