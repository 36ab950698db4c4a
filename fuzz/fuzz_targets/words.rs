//! The words of any line come back when they are quoted and split again.
#![no_main]

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    let Ok(words) = wire::split_words(line) else { return };
    let quoted: String = words.iter().map(|word| format!("\"{}\" ", word.escape_ascii())).collect();
    assert_eq!(wire::split_words(quoted.as_bytes()), Ok(words));
});
