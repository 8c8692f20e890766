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
const MAX_RECORD_BYTES: u64 = 2 * MAX_MESSAGE_BYTES as u64;

/// What state a file was found in.
pub(crate) struct Condition {
    /// Places that were passed over.
    pub damaged: usize,
    /// Whether it ends as a finished file does.
    pub closed: bool,
}

/// Shows `visit` the whole records before the first chunk.
pub(crate) fn preamble(path: &Path, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    walk_preamble(&mut open(path)?, |record| {
        if outcome.is_ok() {
            outcome = visit(record);
        }
    })
    .in_file(path)?;
    outcome
}

/// Shows `visit` the records in each chunk whose CRC is right.
pub(crate) fn chunks(path: &Path, mut visit: impl FnMut(Record) -> Result<()>) -> Result<Condition> {
    let (closed, mut file, mut body) = (is_closed(path)?, open(path)?, Vec::new());
    let length = file.get_ref().metadata().in_file(path)?.len();
    let expected = walk_preamble(&mut file, |_| {}).in_file(path)?;
    // Nothing checks the lengths in the preamble, so a wrong one could have leapt over chunks.
    let first = next_sound_chunk(&mut file, 0, &mut body).in_file(path)?.unwrap_or(expected);
    let (mut next, mut damaged) = (Some(first), usize::from(first != expected));
    while let Some(mut position) = next {
        file.seek(SeekFrom::Start(position)).in_file(path)?;
        loop {
            match sound_record(&mut file, &mut body).in_file(path)? {
                Some(Record::Chunk { data, .. }) => {
                    let mut rest = &data[..];
                    while !rest.is_empty() {
                        visit(take_record(&mut rest).ok_or("a chunk holds a malformed record").in_file(path)?)?;
                    }
                }
                Some(Record::MessageIndex(_)) => {}
                Some(Record::DataEnd(_)) => {
                    return Ok(Condition { damaged, closed });
                }
                _ => break,
            }
            position += (PREFIX_BYTES + body.len()) as u64;
        }
        let is_torn = !closed && reaches_past(&mut file, position, length).in_file(path)?;
        next = next_sound_chunk(&mut file, position, &mut body).in_file(path)?;
        // A file that is being written may have grown meanwhile.
        damaged += usize::from(next.map_or(!is_torn, |found| found != position));
    }
    Ok(Condition { damaged, closed })
}

/// Whether the record at `position` is one that the writer had not finished at this `length` of the file.
fn reaches_past(file: &mut BufReader<File>, position: u64, length: u64) -> io::Result<bool> {
    let mut prefix = Vec::new();
    file.seek(SeekFrom::Start(position))?;
    file.take(PREFIX_BYTES as u64).read_to_end(&mut prefix)?;
    Ok(u64_at(&prefix, 1).is_none_or(|size| size <= MAX_RECORD_BYTES && position + PREFIX_BYTES as u64 + size > length))
}

fn open(path: &Path) -> Result<BufReader<File>> {
    Ok(BufReader::with_capacity(1 << 16, File::open(path).in_file(path)?))
}

/// Shows `visit` the records before the first chunk, and returns where they end.
fn walk_preamble(file: &mut BufReader<File>, mut visit: impl FnMut(Record)) -> io::Result<u64> {
    let (mut position, mut body) = (file.seek(SeekFrom::Start(mcap::MAGIC.len() as u64))?, Vec::new());
    while let Some(record @ (Record::Header(_) | Record::Attachment { .. } | Record::Metadata(_))) =
        sound_record(file, &mut body)?
    {
        visit(record);
        position += (PREFIX_BYTES + body.len()) as u64;
    }
    Ok(position)
}

/// Whether a file ends as a finished one does.
pub(crate) fn is_closed(path: &Path) -> Result<bool> {
    let (mut file, mut end) = (File::open(path).in_file(path)?, Vec::new());
    let start = file.metadata().in_file(path)?.len().saturating_sub(mcap::MAGIC.len() as u64);
    file.seek(SeekFrom::Start(start)).and_then(|_| file.read_to_end(&mut end)).in_file(path)?;
    Ok(start > 0 && end == mcap::MAGIC)
}

/// Among the chunks, a record is sound only if its contents confirm its length.
fn sound_record<'a>(file: &mut impl Read, body: &'a mut Vec<u8>) -> io::Result<Option<Record<'a>>> {
    body.clear();
    file.by_ref().take(PREFIX_BYTES as u64).read_to_end(body)?;
    let (Some(&opcode), Some(length)) = (body.first(), u64_at(body, 1).filter(|&length| length <= MAX_RECORD_BYTES))
    else {
        return Ok(None);
    };
    body.clear();
    if (file.take(length).read_to_end(body)? as u64) < length {
        return Ok(None);
    }
    Ok(parse(opcode, body).filter(|record| match record {
        Record::Chunk { header, data } => {
            !data.is_empty()
                && body.len() == CHUNK_HEADER_BYTES + data.len()
                && crc32fast::hash(data) == header.uncompressed_crc
        }
        Record::MessageIndex(index) => body.len() == 6 + 16 * index.records.len(),
        Record::DataEnd(_) => body.len() == 4,
        _ => true,
    }))
}

/// Takes the first record off a chunk's data.
fn take_record<'a>(data: &mut &'a [u8]) -> Option<Record<'a>> {
    let prefix = data.split_off(..PREFIX_BYTES)?;
    parse(prefix[0], data.split_off(..usize::try_from(u64_at(prefix, 1)?).ok()?)?)
}

fn parse(opcode: u8, body: &[u8]) -> Option<Record<'_>> {
    if opcode == op::ATTACHMENT {
        // The library panics unless a size and a CRC follow the two times, the name and the media type.
        let after_text = |at: usize| Some(at + 4 + u32::from_le_bytes(*body.get(at..)?.first_chunk()?) as usize);
        body.get(after_text(after_text(16)?)? + 12..)?;
    }
    mcap::parse_record(opcode, body).ok()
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
