//! A cursor that is accepted reads back from its text. The checksum is supplied, to get past it.
#![no_main]

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use node::Cursor;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let sealed = URL_SAFE_NO_PAD.encode([bytes, &crc32fast::hash(bytes).to_le_bytes()].concat());
    for cursor in [bytes, format!("v1.{sealed}").as_bytes()].into_iter().flat_map(Cursor::parse) {
        assert_eq!(Cursor::parse(cursor.to_string().as_bytes()), Ok(cursor));
    }
});
