//! The format of a backup file: a magic line, a header, one line for each record, and a checksum.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use deuteron_topology::Revision;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::error::Fallible;
use crate::sql::database::StoredRow;
use crate::sql::schema;

const MAGIC: &[u8] = b"Deuteron backup\n";

pub(crate) struct Contents {
    pub format: i64,
    pub revision: Revision,
    pub rows: Vec<StoredRow>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: i64,
    revision: Revision,
    made_at: Timestamp,
}

/// Writes the file atomically, readable only by its owner.
pub(crate) fn write(file: &Path, contents: &Contents) -> Fallible<()> {
    match is_backup(file) {
        Ok(false) => return Err("it exists and is no backup; choose another name".into()),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => {}
    }
    let file = std::path::absolute(file)?;
    let folder = file.parent().ok_or("it has no folder")?;
    let mut temporary = NamedTempFile::new_in(folder)?;
    temporary.write_all(&encode(contents)?)?;
    temporary.as_file().sync_all()?;
    temporary.persist(&file)?;
    Ok(File::open(folder)?.sync_all()?)
}

pub(crate) fn read(file: &Path) -> Fallible<Contents> {
    if !is_backup(file)? {
        return Err("it is not a file that `deuteron db backup` made".into());
    }
    decode(&fs::read(file)?)
}

fn is_backup(file: &Path) -> std::io::Result<bool> {
    let mut start = Vec::new();
    if fs::metadata(file)?.is_file() {
        File::open(file)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    }
    Ok(start == MAGIC)
}

fn encode(&Contents { format, revision, ref rows }: &Contents) -> serde_json::Result<Vec<u8>> {
    let mut bytes = MAGIC.to_vec();
    serde_json::to_writer(&mut bytes, &Header { format, revision, made_at: Timestamp::now() })?;
    bytes.push(b'\n');
    for row in rows {
        serde_json::to_writer(&mut bytes, row)?;
        bytes.push(b'\n');
    }
    bytes.extend(checksum(&bytes).into_bytes());
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Fallible<Contents> {
    let (covered, last_line) = bytes.split_at(bytes.len().saturating_sub(checksum(b"").len()));
    let lines = covered.strip_prefix(MAGIC).filter(|_| last_line == checksum(covered).as_bytes());
    let lines =
        lines.ok_or("it is cut short or damaged, as its checksum does not match; use another backup")?;
    let mut lines = str::from_utf8(lines)?.lines();
    let Header { format, revision, .. } = serde_json::from_str(lines.next().unwrap_or_default())?;
    schema::check_format(format)?;
    Ok(Contents { format, revision, rows: lines.map(serde_json::from_str).collect::<Result<_, _>>()? })
}

fn checksum(bytes: &[u8]) -> String {
    format!("sha256 {}\n", hex::encode(Sha256::digest(bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(format: i64) -> (Vec<StoredRow>, Vec<u8>) {
        let rows = vec![("port".into(), "1".into(), "a\n\"🦀".into())];
        (rows.clone(), encode(&Contents { format, revision: Revision(7), rows }).unwrap())
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_refused() {
        let (rows, bytes) = encoded(1);
        assert_eq!(decode(&bytes).unwrap().rows, rows);
        for offset in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[offset] ^= 1;
            assert!(decode(&changed).is_err() && decode(&bytes[..offset]).is_err(), "at {offset}");
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        assert!(decode(&encoded(99).1).err().unwrap().to_string().contains("format 99"));
    }
}
