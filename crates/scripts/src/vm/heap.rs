//! Lua's allocator, which counts bytes and refuses those beyond a limit.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

/// Enough for every type that Lua stores.
const ALIGNMENT: usize = 8;

pub(super) struct Heap {
    pub limit_bytes: usize,
    pub used_bytes: Cell<usize>,
    /// A refusal makes Lua `longjmp`, so there is none while Rust code is using the state.
    pub may_refuse: Cell<bool>,
}

/// # Safety
/// `heap` points to a live [`Heap`]. `block` is null, or came from here with the size `old_bytes`.
pub(super) unsafe extern "C" fn reallocate(
    heap: *mut c_void,
    block: *mut c_void,
    old_bytes: usize,
    new_bytes: usize,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    let heap = unsafe { &*heap.cast::<Heap>() };
    let used_bytes = (heap.used_bytes.get() - old_bytes).saturating_add(new_bytes);
    if new_bytes > old_bytes && used_bytes > heap.limit_bytes && heap.may_refuse.get() {
        return ptr::null_mut();
    }
    heap.used_bytes.set(used_bytes);
    let layout = |bytes| Layout::from_size_align(bytes, ALIGNMENT).expect("sizes are limited");
    let (old, new) = (layout(old_bytes), layout(new_bytes));
    // SAFETY: `block` has the layout `old`, and no size that is asked for is zero.
    let moved = unsafe {
        match (block.is_null(), new_bytes) {
            (true, 0) => return ptr::null_mut(),
            (false, 0) => {
                alloc::dealloc(block.cast(), old);
                return ptr::null_mut();
            }
            (true, _) => alloc::alloc(new),
            (false, _) => alloc::realloc(block.cast(), old, new_bytes),
        }
    };
    if moved.is_null() { alloc::handle_alloc_error(new) } else { moved.cast() }
}
