//! Threads that wait for flash on behalf of a worker that has no io_uring.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use consensus::{Bell, Mailbox};
use flash::{Read, ReadQueue};

use crate::machine::spawn;

/// Each does one read at a time. They are started as they are needed.
const MAX_THREADS: usize = 16;

pub(super) struct Readers {
    wanted: Sender<Read>,
    waiting: Arc<Mutex<Receiver<Read>>>,
    done: Arc<Mailbox<Read>>,
    threads: usize,
    under_way: usize,
}

impl Readers {
    pub fn new() -> Readers {
        let (wanted, waiting) = mpsc::channel();
        let waiting = Arc::new(Mutex::new(waiting));
        Readers { wanted, waiting, done: Arc::default(), threads: 0, under_way: 0 }
    }

    /// Rings when a read is done.
    pub fn bell(&self) -> &Bell {
        &self.done.bell
    }

    pub fn start(&mut self, queue: &mut ReadQueue) -> io::Result<()> {
        while let Some(read) = queue.poll_read() {
            self.under_way += 1;
            if self.threads < self.under_way.min(MAX_THREADS) {
                match self.add_thread() {
                    Ok(()) => self.threads += 1,
                    Err(error) if self.threads == 0 => return Err(error),
                    // Those that there are will get to it.
                    Err(_) => {}
                }
            }
            self.wanted.send(read).expect("the receiver is held here");
        }
        Ok(())
    }

    pub fn finish(&mut self, queue: &mut ReadQueue) {
        if self.bell().is_rung() {
            for read in self.done.take() {
                self.under_way -= 1;
                queue.handle_read(read);
            }
        }
    }

    fn add_thread(&self) -> io::Result<()> {
        let (waiting, done) = (self.waiting.clone(), self.done.clone());
        let next = move || waiting.lock().ok()?.recv().ok();
        let work = move || {
            while let Some(mut read) = next() {
                read.perform();
                done.send(read);
            }
        };
        spawn("reader", work).map(drop)
    }
}
