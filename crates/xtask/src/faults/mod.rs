//! Real groups under faults and load.
//!
//! - [`chaos`] kills, pauses and partitions nodes on a [`network`] of its own, while [`recorder`]s
//!   build a history to be judged. Its [`rows`] are single faults, which clients must hardly notice.
//!   The [`gray`] ones among them also run on etcd.
//! - [`failover`] times leader kills, and [`soak`] looks for needless elections. Both run under
//!   [`counters`], a load that notices a lost or doubled write.
//! - [`incidents`] plants causes of delay for `holdfast why` to find.

#[cfg(target_os = "linux")]
pub mod chaos;
mod counters;
#[cfg(target_os = "linux")]
mod cut_connections;
pub mod failover;
#[cfg(target_os = "linux")]
mod gray;
#[cfg(target_os = "linux")]
pub mod incidents;
#[cfg(target_os = "linux")]
mod leader_kills;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod recorder;
pub mod rolling;
#[cfg(target_os = "linux")]
mod rows;
pub mod soak;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use anyhow::Result;
use client::Frame;

/// Runs `count` clients, each on a thread, for as long as `main` takes. A client is given its
/// number, and a function that says whether to go on. It ends all the others if it fails.
fn with_clients<C: Send, M>(
    count: usize,
    client: impl Fn(usize, &dyn Fn() -> bool) -> Result<C> + Sync,
    main: impl FnOnce(&dyn Fn() -> bool) -> Result<M>,
) -> Result<(Vec<C>, M)> {
    struct EndOnDrop<'a>(&'a AtomicBool);
    impl Drop for EndOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(false, SeqCst);
        }
    }
    let (is_running, client) = (&AtomicBool::new(true), &client);
    let goes_on = &|| is_running.load(SeqCst);
    thread::scope(|scope| {
        let clients = Vec::from_iter((0..count).map(|number| {
            scope.spawn(move || {
                let _end = EndOnDrop(is_running);
                client(number, goes_on)
            })
        }));
        let end = EndOnDrop(is_running);
        let outcome = main(goes_on);
        drop(end);
        let results = clients.into_iter().map(|client| client.join().expect("no client panics"));
        Ok((results.collect::<Result<_>>()?, outcome?))
    })
}

/// Whether the reply says that its command was not run.
fn is_refusal(reply: &Frame) -> bool {
    let codes = ["CLUSTERDOWN ", "TRYAGAIN ", "LOADING "];
    matches!(reply, Frame::Error(text) if codes.iter().any(|code| text.starts_with(code)))
}
