//! Faults that leave every node alive, inflicted alike on Holdfast and on [`etcd`].
//!
//! Each case of [`slowness`] or of [`partitions`] has a new [`trio`] under [`writers`]. The
//! [`delay_line`] and [`slow_syncs`] are its tools.

mod delay_line;
mod etcd;
mod partitions;
mod slow_syncs;
mod slowness;
mod trio;
mod writers;

pub use self::partitions::PARTITIONS;
pub use self::slowness::Handicap;
pub use self::trio::Contender;

/// A thread keeps the namespace that it has entered and the filter that it has taken on, so each
/// case has its own.
fn on_own_thread<T: Send>(case: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(case).join().expect("no case panics"))
}

fn count(number: u64, what: &str) -> String {
    match number {
        0 => format!("no {what}"),
        1 => format!("1 {what}"),
        _ => format!("{number} {what}s"),
    }
}
