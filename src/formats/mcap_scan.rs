//! Walks the outer records of an MCAP file, and finds its way again after damage.
//!
//! The library's readers give up at a wrong length, which would let one bad sector cost the rest of
//! the file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use mcap::records::{Record, op};

use crate::error::{InFile, Result};
use crate::wire::MAX_MESSAGE_BYTES;

/// An opcode and a length.
const PREFIX_BYTES: usize = 9;
/// Times, size, CRC, an empty name of a compression, and the size again.
const CHUNK_HEADER_BYTES: usize = 40;

/// What state a file was found in.
pub(super) struct Condition {
    /// Places that were passed over.
    pub damaged: usize,
    /// Whether its footer was reached.
    pub closed: bool,
}

/// Shows `visit` each sound record, while it returns true. A chunk is sound if its CRC is right.
pub(super) fn scan(path: &Path, mut visit: impl FnMut(Record) -> Result<bool>) -> Result<Condition> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path).in_file(path)?);
    // A wrong length shows only later, so a search starts from the end of the last sound chunk.
    let mut trusted = file.seek(SeekFrom::Start(mcap::MAGIC.len() as u64)).in_file(path)?;
    let (mut condition, mut body) = (Condition { damaged: 0, closed: false }, Vec::new());
    loop {
        let record = sound_record(&mut file, &mut body).in_file(path)?;
        match record {
            Some(Record::Footer(_)) => return Ok(Condition { closed: true, ..condition }),
            Some(record) => {
                if matches!(record, Record::Chunk { .. }) {
                    trusted = file.stream_position().in_file(path)?;
                }
                if !visit(record)? {
                    return Ok(condition);
                }
            }
            None => {
                let Some(next) = next_sound_chunk(&mut file, trusted, &mut body).in_file(path)? else {
                    return Ok(condition);
                };
                condition.damaged += 1;
                file.seek(SeekFrom::Start(next)).in_file(path)?;
            }
        }
    }
}

fn sound_record<'a>(file: &mut impl Read, body: &'a mut Vec<u8>) -> io::Result<Option<Record<'a>>> {
    body.clear();
    file.by_ref().take(PREFIX_BYTES as u64).read_to_end(body)?;
    let (Some(&opcode), Some(length)) =
        (body.first(), u64_at(body, 1).filter(|&length| length <= 2 * MAX_MESSAGE_BYTES as u64))
    else {
        return Ok(None);
    };
    body.clear();
    let whole = file.take(length).read_to_end(body)? as u64 == length;
    Ok(mcap::parse_record(opcode, body).ok().filter(|record| match record {
        _ if !whole => false,
        Record::Chunk { header, data } => !data.is_empty() && crc32fast::hash(data) == header.uncompressed_crc,
        other => !matches!(other, Record::Unknown { .. }),
    }))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
}

/// The first place from `start` on that holds an uncompressed chunk with a right CRC.
fn next_sound_chunk(file: &mut BufReader<File>, start: u64, body: &mut Vec<u8>) -> io::Result<Option<u64>> {
    let mut position = file.seek(SeekFrom::Start(start))?;
    loop {
        position += file.skip_until(op::CHUNK)? as u64;
        let mut rest = [0; PREFIX_BYTES - 1 + CHUNK_HEADER_BYTES];
        match file.read_exact(&mut rest) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            outcome => outcome?,
        }
        let size = u64_at(&rest, 0).and_then(|length| length.checked_sub(CHUNK_HEADER_BYTES as u64));
        if size != u64_at(&rest, rest.len() - 8) {
            file.seek_relative(-(rest.len() as i64))?;
            continue;
        }
        file.seek(SeekFrom::Start(position - 1))?;
        if sound_record(file, body)?.is_some() {
            return Ok(Some(position - 1));
        }
        file.seek(SeekFrom::Start(position))?;
    }
}
