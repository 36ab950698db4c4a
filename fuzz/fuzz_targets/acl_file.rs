//! Any text is refused, or gives users that can be stored and read back.

#![no_main]

use acl::{Dialect, User, parse_file};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    for user in parse_file(text, Dialect::DESCRIBED).unwrap_or_default().values() {
        let described = user.describe();
        assert_eq!(User::described(&described).map(|user| user.describe()), Ok(described));
    }
});
