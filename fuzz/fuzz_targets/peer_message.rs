//! A message that decodes is encoded to bytes that decode, and encode, the same.
#![no_main]

use bytes::Bytes;
use node::PeerMessage;

fn recoded(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut again = Vec::new();
    PeerMessage::decode(&Bytes::copy_from_slice(bytes)).ok()?.encode(&mut again);
    Some(again)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(once) = recoded(bytes) else { return };
    assert_eq!(recoded(&once), Some(once));
});
