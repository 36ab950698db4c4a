//! Any value that is written into any file is the last that the file gives for its setting.
#![no_main]

use node::settings::file::{lines, rewrite, suggestion, words};

libfuzzer_sys::fuzz_target!(|input: (&str, &[u8])| {
    let (value, text) = input;
    let rewritten = rewrite(text, &[("hz", value.to_owned())].into());
    let found = lines(&rewritten).filter_map(|line| words(line).ok());
    let last =
        found.filter(|it| it.first().is_some_and(|name| name.eq_ignore_ascii_case("hz"))).last();
    assert_eq!(last.unwrap(), ["hz", value]);
    suggestion(value);
});
