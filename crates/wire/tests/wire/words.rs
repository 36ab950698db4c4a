//! The quoting of inline requests and of configuration files.

use holdfast_wire::{UnbalancedQuotes, split_words};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{damaged, seeded, tricky_bytes};

pub fn quoted_line(words: &[Vec<u8>]) -> Vec<u8> {
    let quoted: Vec<_> = words.iter().map(|word| format!("\"{}\"", word.escape_ascii())).collect();
    quoted.join(" ").into_bytes()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn quoted_words_round_trip(words in vec(tricky_bytes(), 0..6)) {
        prop_assert_eq!(split_words(&quoted_line(&words)), Ok(words));
    }

    #[test]
    fn any_line_is_refused_for_its_quotes_or_gives_no_more_than_it_holds(
        line in damaged(vec(tricky_bytes(), 0..4).prop_map(|words| quoted_line(&words))),
    ) {
        match split_words(&line) {
            Ok(words) => prop_assert!(words.concat().len() <= line.len()),
            Err(UnbalancedQuotes) => prop_assert!(line.iter().any(|byte| b"\"'".contains(byte))),
        }
    }
}

#[test]
fn words_split_as_in_valkey() {
    for (line, words) in [
        (" a \t b\r", &["a", "b"][..]),
        (r#""a"b a"b c" "" ''"#, &["ab", "ab c", "", ""]),
        (r#""\x41\xZ\a\b\q" '\n\''"#, &["AxZ\x07\x08q", r"\n'"]),
        ("\x0ba\x0cb \x0cc\x0bd", &["a\x0cb", "c\x0bd"]),
    ] {
        let words = words.iter().map(|word| word.as_bytes().to_vec()).collect();
        assert_eq!(split_words(line.as_bytes()), Ok(words), "{line:?}");
    }
    for line in ["\"a", "'a", r#""a\""#, r#""a\"#] {
        assert_eq!(split_words(line.as_bytes()), Err(UnbalancedQuotes), "{line:?}");
    }
}
