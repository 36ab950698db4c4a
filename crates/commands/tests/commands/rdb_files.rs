//! Whole RDB files: written, read back, cut short and damaged.

use std::io::Read;

use fastrand::Rng;
use holdfast_commands::rdb::{Dialect, FileError, FileWriter, Item, dump, read_file, undump};
use keyspace::{
    Access, Db, DbIndex, Entry, HashSeed, Keyspace, Mode, Scratch, StripeSet, UnixMillis,
};

use crate::dump::generate;
use crate::fixture::Fixture;

/// A key's database, name and deadline, and its value's dump; or the code of a library.
type Content = Vec<(Option<DbIndex>, Vec<u8>, Option<UnixMillis>, Vec<u8>)>;

fn with_db<T>(work: impl FnOnce(&mut Db<'_>) -> T) -> T {
    let (keyspace, mut scratch) = (Keyspace::new(HashSeed::new([0; 16])), Scratch::new(0));
    let access = Access { mode: Mode::Unlogged, ..Access::UPKEEP };
    work(&mut keyspace.lock(StripeSet::ALL, access, &mut scratch))
}

/// A file of `keys` small values of all types, and what it holds.
fn write(keys: usize, dialect: Dialect, random: &mut Rng) -> (Vec<u8>, Content) {
    let (mut fixture, mut file) = (Fixture::new(), FileWriter::new(Some(dialect), UnixMillis(0)));
    let mut content = vec![(None, Vec::new(), None, b"code".to_vec())];
    file.add_library(b"code");
    for number in 0..keys {
        let (payload, key) = (generate(&mut fixture, 8, random), format!("key{number}"));
        let index = DbIndex::numbered(random.i64(0..3)).unwrap();
        let deadline = random.bool().then(|| UnixMillis(random.u64(..1 << 62)));
        with_db(|db| {
            let name = db.key(key.as_bytes());
            undump(&payload, usize::MAX).unwrap().store(db, name);
            let entry = Entry { deadline, ..db.peek(name).unwrap() };
            content.push((Some(index), entry.key.to_vec(), deadline, dump(entry.value)));
            file.add_key(index, entry);
        });
    }
    (file.finish(), content)
}

fn read(file: impl Read) -> Result<Content, FileError> {
    let mut content = Vec::new();
    read_file(file, |item| {
        match item {
            Item::Library(code) => content.push((None, Vec::new(), None, code.to_vec())),
            Item::Key { db: index, key, deadline, value } => with_db(|db| {
                let name = db.key(key);
                value.store(db, name);
                let payload = dump(db.peek(name).unwrap().value);
                content.push((Some(index), key.to_vec(), deadline, payload));
            }),
            Item::Property { .. } | Item::ModuleState(_) => {}
        }
        Ok::<_, FileError>(())
    })?;
    Ok(content)
}

/// Version 9 with no checksum, as `rdbchecksum no` leaves it.
fn file_of(items: &[u8]) -> Vec<u8> {
    [b"REDIS0009", items, b"\xff\0\0\0\0\0\0\0\0"].concat()
}

#[test]
fn a_file_reads_back_as_it_was_written_in_either_dialect() {
    for dialect in [Dialect::Redis, Dialect::Valkey] {
        let (file, content) = write(400, dialect, &mut Rng::with_seed(1));
        assert!(file.len() > 512 << 10, "values must straddle the reader's window");
        assert!(read(&file[..]).unwrap() == content);
    }
}

#[test]
fn a_file_that_is_cut_or_damaged_anywhere_is_refused() {
    let mut random = Rng::with_seed(2);
    let (file, _) = write(12, Dialect::Valkey, &mut random);
    for _ in 0..400 {
        let at = random.usize(9..file.len());
        let refusal = read(&file[..at]).unwrap_err();
        assert!(refusal.is_interruption() && refusal.to_string().contains("truncated"));
        let mut damaged = file.clone();
        damaged[at] ^= 1 << random.u8(..8);
        assert!(read(&damaged[..]).is_err(), "a bit of byte {at} was flipped");
    }
}

#[test]
fn a_refusal_names_its_cause_key_and_offset() {
    let cases: [(&[u8], &str); 6] = [
        (
            &file_of(b"\x00\x01a\x01v\x07\x03doc\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03"),
            "key \"doc\" at offset 14: the module type ReJSON-RL is not supported",
        ),
        (&file_of(b"\xfe\x10\x00\x01a\x01v"), "key \"a\" at offset 11: it is in database 16"),
        (&file_of(b"\x63\x01\n"), "key \"\\n\" at offset 9: type 99 is unknown"),
        (b"REDIS0009\x00\x01a\x05va", "key \"a\" at offset 9: the file is truncated"),
        (b"REDIS0009\xff12345678", "at offset 10: the checksum is wrong"),
        (b"*1\r\n$4\r\nPING\r\n", "at offset 0: this is not an RDB file"),
    ];
    for (file, expected) in cases {
        let refusal = read(file).unwrap_err().to_string();
        assert!(refusal.starts_with(expected), "{refusal}");
    }
}

#[test]
fn forms_that_no_current_server_writes_are_read() {
    // Version 3 has no checksum: a deadline in seconds, a zipmap, and an empty set.
    let old = b"REDIS0003\xfd\x02\0\0\0\x09\x01h\x08\x01\x01f\x01\x01v_\xff\x02\x01s\x00\xff";
    let new = file_of(b"\xfc\xd0\x07\0\0\0\0\0\0\x04\x01h\x01\x01f\x01v");
    let content = read(&old[..]).unwrap();
    assert_eq!((content.len(), content), (1, read(&new[..]).unwrap()));
}
