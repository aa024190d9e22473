//! The few kinds of WAL record that tell what a transaction did.

use jiff::Timestamp;

use crate::RowCounts;

pub(super) const HEADER: u64 = 24;

/// The server counts microseconds from the year 2000.
const YEAR_2000: i64 = 946_684_800_000_000;

// The resource managers.
const XLOG: u8 = 0;
const TRANSACTION: u8 = 1;
const DATABASE: u8 = 4;
const HEAP_2: u8 = 9;
const HEAP: u8 = 10;

pub(super) enum Record {
    Rows {
        xid: u32,
        table: String,
        counts: RowCounts,
    },
    /// A commit. `xids` has the transaction first, and then its subtransactions.
    Commit {
        xids: Vec<u32>,
        time: Timestamp,
    },
    /// The rest of the segment is unused.
    Switch,
    /// A record that may be part of `DROP DATABASE`, which unlike any other change takes effect
    /// before its commit.
    DropDatabase,
}

struct Bytes<'a>(&'a [u8]);

impl Bytes<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_ne_bytes)
    }

    fn short(&mut self) -> Option<usize> {
        self.take().map(u16::from_ne_bytes).map(usize::from)
    }

    fn word(&mut self) -> Option<u32> {
        self.take().map(u32::from_ne_bytes)
    }
}

impl Record {
    pub(super) fn read(record: &[u8]) -> Option<Self> {
        let mut bytes = Bytes(record);
        let (_length, xid, _previous) = (bytes.word()?, bytes.word()?, bytes.take::<8>()?);
        let (info, manager, _checksum) = (bytes.byte()?, bytes.byte()?, bytes.take::<6>()?);
        let (table, mut main) = contents(bytes)?;
        let none = RowCounts::default();
        let counts = match (manager, info & 0x70) {
            (XLOG, _) if info & 0xf0 == 0x40 => return Some(Self::Switch),
            (TRANSACTION, 0x00 | 0x30) => return commit(xid, info, main),
            (DATABASE, 0x20) => return Some(Self::DropDatabase),
            (HEAP, 0x70) => return table?.starts_with("global/").then_some(Self::DropDatabase),
            (HEAP, 0x00) => RowCounts { inserted: 1, ..none },
            (HEAP, 0x10) => RowCounts { deleted: 1, ..none },
            (HEAP, 0x20 | 0x40) => RowCounts { updated: 1, ..none },
            (HEAP_2, 0x50) => RowCounts { inserted: main.short().and(main.short())?, ..none },
            _ => return None,
        };
        Some(Self::Rows { xid, table: table?, counts })
    }
}

/// The file of the first page that a record changes, and its main data, which comes last.
fn contents(mut bytes: Bytes<'_>) -> Option<(Option<String>, Bytes<'_>)> {
    let (mut table, mut payload, mut main) = (None, 0, 0);
    while bytes.0.len() > payload + main {
        match bytes.byte()? {
            255 => main = bytes.byte()?.into(),
            254 => main = bytes.word()? as usize,
            // 253 is a replication origin, and 252 is a top-level transaction ID.
            253 => drop(bytes.short()?),
            252 => drop(bytes.word()?),
            _ => {
                let flags = bytes.byte()?;
                payload += bytes.short()?;
                if flags & 0x10 != 0 {
                    let (length, _hole, image) = (bytes.short()?, bytes.short()?, bytes.byte()?);
                    payload += length;
                    // A compressed page image with a hole also stores the hole's length.
                    if image & 0x01 != 0 && image & 0x1c != 0 {
                        bytes.short()?;
                    }
                }
                if flags & 0x80 == 0 {
                    let (_space, database, file) = (bytes.word()?, bytes.word()?, bytes.word()?);
                    let folder = if database == 0 { "global" } else { &format!("base/{database}") };
                    table.get_or_insert_with(|| format!("{folder}/{file}"));
                }
                bytes.word()?;
            }
        }
    }
    Some((table, Bytes(bytes.0.get(payload..)?)))
}

fn commit(xid: u32, info: u8, mut main: Bytes<'_>) -> Option<Record> {
    let micros = i64::from_ne_bytes(main.take()?).checked_add(YEAR_2000)?;
    let flags = if info & 0x80 == 0 { 0 } else { main.word()? };
    // The database's ID comes first, and then the subtransactions.
    if flags & 1 != 0 {
        main.take::<8>()?;
    }
    let subtransactions = if flags & 2 == 0 { 0 } else { main.word()? };
    let xids = std::iter::once(Some(xid)).chain((0..subtransactions).map(|_| main.word()));
    Some(Record::Commit {
        xids: xids.collect::<Option<_>>()?,
        time: Timestamp::from_microsecond(micros).ok()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn only_a_record_with_a_whole_header_is_understood(bytes in prop::collection::vec(prop_oneof![0..12_u8, any::<u8>()], 0..80)) {
            prop_assert!(Record::read(&bytes).is_none() || bytes.len() >= HEADER as usize);
        }
    }
}
