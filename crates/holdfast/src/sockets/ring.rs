//! A safe io_uring for sockets and flash. It owns every buffer that the kernel may touch.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use flash::Read;
use io_uring::types::{BufRingEntry, Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::SendFlags;
use slab::Slab;

const SUBMISSIONS: u32 = 512;
const COMPLETIONS: u32 = 4096;
/// Receives share these buffers, so an idle connection has none. The count is a power of two.
const BUFFERS: usize = 256;
const BUFFER_BYTES: usize = 16 << 10;
const BUFFER_GROUP: u16 = 0;
/// The most that one send is given; its length must fit 32 bits.
const MAX_SEND_BYTES: usize = 1 << 30;
/// How many reads from flash may be under way.
const READS: usize = 128;

// The low bits of an operation's user data; the rest is the caller's slot.
const KIND_BITS: u32 = 3;
const RECEIVE: u64 = 0;
const SEND: u64 = 1;
const READABLE: u64 = 2;
const CANCEL: u64 = 3;
const READ: u64 = 4;

pub(super) enum Completion<'a> {
    /// No bytes means the end of input. After `is_last`, no more come until it is started again.
    Received {
        slot: usize,
        result: io::Result<&'a [u8]>,
        is_last: bool,
    },
    /// All of it was sent, or the connection failed. The buffer comes back empty.
    Sent {
        slot: usize,
        result: io::Result<Vec<u8>>,
    },
    Readable,
    Read(Read),
}

/// The kernel wants this on a page boundary, and pages can be this big.
#[repr(C, align(65536))]
struct Offers([BufRingEntry; BUFFERS]);

struct Sending {
    descriptor: Fd,
    bytes: Vec<u8>,
    sent: usize,
}

/// For one thread, which must be the one that made it.
pub(super) struct Ring {
    ring: IoUring,
    /// Shared with the kernel, which lets go of them only some time after the ring is closed. They
    /// are therefore never freed; a process makes one ring for each worker, and one as a trial.
    offers: NonNull<BufRingEntry>,
    buffers: NonNull<u8>,
    offered: u16,
    sends: Vec<Option<Sending>>,
    /// Each with the number of bytes that it must give.
    reads: Slab<(Read, usize)>,
    completed: Vec<cqueue::Entry>,
}

impl Ring {
    /// Fails before Linux 6.1, and where io_uring is forbidden.
    pub fn new() -> io::Result<Ring> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        let offers = NonNull::from(Box::leak(Box::<Offers>::new_zeroed())).cast::<BufRingEntry>();
        let buffers =
            NonNull::from(Box::leak(Box::<[u8]>::new_uninit_slice(BUFFERS * BUFFER_BYTES)))
                .cast::<u8>();
        // SAFETY: `offers` is zeroed, aligned to a page, has `BUFFERS` entries, and is never freed.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                offers.as_ptr() as u64,
                BUFFERS as u16,
                BUFFER_GROUP,
                0,
            )?;
        }
        let mut ring = Ring {
            ring,
            offers,
            buffers,
            offered: 0,
            sends: Vec::new(),
            reads: Slab::new(),
            completed: Vec::new(),
        };
        (0..BUFFERS as u16).for_each(|buffer| ring.offer(buffer));
        Ok(ring)
    }

    /// Receives from `socket` until it ends, fails or is stopped.
    pub fn receive(&mut self, slot: usize, socket: BorrowedFd<'_>) -> io::Result<()> {
        let receive = opcode::RecvMulti::new(Fd(socket.as_raw_fd()), BUFFER_GROUP);
        self.push(&receive.build().user_data(user_data(slot, RECEIVE)))
    }

    /// Likewise, but at most `bytes`, and only once.
    pub fn receive_once(
        &mut self,
        slot: usize,
        socket: BorrowedFd<'_>,
        bytes: usize,
    ) -> io::Result<()> {
        let (socket, bytes) = (Fd(socket.as_raw_fd()), bytes.min(BUFFER_BYTES) as u32);
        let receive =
            opcode::Recv::new(socket, std::ptr::null_mut(), bytes).buf_group(BUFFER_GROUP);
        let receive = receive.build().flags(squeue::Flags::BUFFER_SELECT);
        self.push(&receive.user_data(user_data(slot, RECEIVE)))
    }

    pub fn stop_receiving(&mut self, slot: usize) -> io::Result<()> {
        self.push(&opcode::AsyncCancel::new(user_data(slot, RECEIVE)).build().user_data(CANCEL))
    }

    /// Sends all of `bytes`. A slot has one send at a time, and its socket stays open meanwhile.
    pub fn send(&mut self, slot: usize, socket: BorrowedFd<'_>, bytes: Vec<u8>) -> io::Result<()> {
        self.continue_send(slot, Sending { descriptor: Fd(socket.as_raw_fd()), bytes, sent: 0 })
    }

    pub fn has_room_to_read(&self) -> bool {
        self.reads.len() < READS
    }

    pub fn read(&mut self, mut read: Read) -> io::Result<()> {
        let (file, offset, memory) = read.target().expect("a real file has a descriptor");
        let (file, bytes) = (Fd(file.as_raw_fd()), memory.len());
        let entry =
            opcode::Read::new(file, memory.as_mut_ptr(), bytes as u32).offset(offset).build();
        let slot = self.reads.insert((read, bytes));
        self.push(&entry.user_data(user_data(slot, READ)))
    }

    /// Reports once when `descriptor` can be read.
    pub fn watch(&mut self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let poll = opcode::PollAdd::new(Fd(descriptor.as_raw_fd()), PollFlags::IN.bits().into());
        self.push(&poll.build().user_data(READABLE))
    }

    /// Submits what was started, waits up to `timeout` for something to complete, and shows each
    /// completion to `handle`.
    pub fn turn(
        &mut self,
        timeout: Duration,
        mut handle: impl FnMut(Completion<'_>),
    ) -> io::Result<()> {
        let timeout = Timespec::from(timeout);
        match self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&timeout)) {
            Err(error) if !is_passing(&error) => return Err(error),
            _ => {}
        }
        let mut completed = std::mem::take(&mut self.completed);
        completed.extend(self.ring.completion());
        for entry in completed.drain(..) {
            let slot = (entry.user_data() >> KIND_BITS) as usize;
            let result = usize::try_from(entry.result())
                .map_err(|_| io::Error::from_raw_os_error(-entry.result()));
            match entry.user_data() & ((1 << KIND_BITS) - 1) {
                RECEIVE => {
                    let buffer = cqueue::buffer_select(entry.flags());
                    let result = result
                        .map(|count| buffer.map_or(&[][..], |buffer| self.filled(buffer, count)));
                    handle(Completion::Received {
                        slot,
                        result,
                        is_last: !cqueue::more(entry.flags()),
                    });
                    buffer.into_iter().for_each(|buffer| self.offer(buffer));
                }
                SEND => {
                    let mut sending = self.sends[slot].take().expect("it was started");
                    match result.inspect(|count| sending.sent += count) {
                        Ok(_) if sending.sent < sending.bytes.len() => {
                            self.continue_send(slot, sending)?
                        }
                        result => {
                            sending.bytes.clear();
                            handle(Completion::Sent {
                                slot,
                                result: result.map(|_| sending.bytes),
                            });
                        }
                    }
                }
                READ => {
                    let (mut read, bytes) = self.reads.remove(slot);
                    if result.ok() != Some(bytes) {
                        read.perform();
                    }
                    handle(Completion::Read(read));
                }
                READABLE => handle(Completion::Readable),
                _ => {}
            }
        }
        self.completed = completed;
        Ok(())
    }

    fn continue_send(&mut self, slot: usize, sending: Sending) -> io::Result<()> {
        let rest = &sending.bytes[sending.sent..];
        let send = opcode::Send::new(
            sending.descriptor,
            rest.as_ptr(),
            rest.len().min(MAX_SEND_BYTES) as u32,
        );
        self.sends.resize_with(self.sends.len().max(slot + 1), || None);
        assert!(self.sends[slot].is_none(), "a slot has one send at a time");
        self.sends[slot] = Some(sending);
        self.push(
            &send.flags(SendFlags::NOSIGNAL.bits() as i32).build().user_data(user_data(slot, SEND)),
        )
    }

    fn push(&mut self, entry: &squeue::Entry) -> io::Result<()> {
        // SAFETY: only a send or a read names memory. That is a heap buffer in `sends` or `reads`,
        // which is neither touched nor freed before its completion, even if the ring is dropped.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            self.ring
                .submit()
                .map(drop)
                .or_else(|error| if is_passing(&error) { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    fn filled(&self, buffer: u16, count: usize) -> &[u8] {
        assert!(usize::from(buffer) < BUFFERS && count <= BUFFER_BYTES);
        // SAFETY: this lies within `buffers`. The kernel has written it, and will not write it again
        // before `offer`, which the borrow of `self` holds off.
        unsafe {
            std::slice::from_raw_parts(
                self.buffers.as_ptr().add(usize::from(buffer) * BUFFER_BYTES),
                count,
            )
        }
    }

    /// Gives a buffer to the kernel.
    fn offer(&mut self, buffer: u16) {
        // SAFETY: the index is within `offers`. At most `BUFFERS` are on offer, so the kernel is done
        // with this entry, and it reads the entry only after the tail has moved past it.
        let entry = unsafe { self.offers.add(usize::from(self.offered) % BUFFERS).as_mut() };
        entry.set_addr(self.buffers.as_ptr() as u64 + (usize::from(buffer) * BUFFER_BYTES) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(buffer);
        self.offered = self.offered.wrapping_add(1);
        // SAFETY: the tail is an aligned field of the first entry, which the kernel reads atomically.
        let tail =
            unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.offers.as_ptr()).cast_mut()) };
        tail.store(self.offered, Ordering::Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // The kernel may still be reading what is being sent, and filling what is being read.
        self.sends.drain(..).for_each(std::mem::forget);
        self.reads.drain().for_each(std::mem::forget);
    }
}

fn user_data(slot: usize, kind: u64) -> u64 {
    (slot as u64) << KIND_BITS | kind
}

fn is_passing(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::TIME | Errno::INTR | Errno::BUSY | Errno::AGAIN)
    )
}
