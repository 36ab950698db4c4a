//! A reply that parses needs exactly the bytes that it claims.
#![no_main]

use wire::{Frame, FrameError};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((frame, length)) = Frame::parse(bytes) else { return };
    assert_eq!(Frame::parse(&bytes[..length - 1]), Err(FrameError::Incomplete));
    assert_eq!(Frame::parse(&bytes[..length]), Ok((frame, length)));
});
