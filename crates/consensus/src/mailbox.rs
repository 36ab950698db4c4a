//! How the parts of a node reach each other, whether threads or a simulator run them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

/// Tells a part that it has work. Rings between two of its steps cost one wake-up.
#[derive(Default)]
pub struct Bell {
    rung: AtomicBool,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Bell {
    /// Sets how the part's thread is woken. That thread must step once after this.
    pub fn connect(&self, wake: impl Fn() + Send + Sync + 'static) {
        assert!(self.wake.set(Box::new(wake)).is_ok(), "one thread runs each part");
    }

    pub fn ring(&self) {
        if !self.rung.swap(true, Ordering::SeqCst)
            && let Some(wake) = self.wake.get()
        {
            wake();
        }
    }

    pub fn is_rung(&self) -> bool {
        self.rung.load(Ordering::SeqCst)
    }

    /// Says whether it was rung. Call it before looking for work, so that no ring is missed.
    pub fn reset(&self) -> bool {
        self.rung.swap(false, Ordering::SeqCst)
    }
}

/// A part's queue of input. What senders may have outstanding bounds it.
pub struct Mailbox<T> {
    pub bell: Bell,
    items: Mutex<Vec<T>>,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Mailbox { bell: Bell::default(), items: Mutex::default() }
    }
}

impl<T> Mailbox<T> {
    pub fn send(&self, item: T) {
        self.items.lock().push(item);
        self.bell.ring();
    }

    /// Resets the bell and takes everything, oldest first.
    pub fn take(&self) -> Vec<T> {
        self.bell.reset();
        std::mem::take(&mut self.items.lock())
    }
}
