//! Where a table's numbers begin, how they are separated, and their values.

use std::borrow::Cow;

use super::decimal::{self, BATCH, Span};
use super::plain::PlainRows;
use crate::error::{Error, Result, bail};

const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_HEADER_LINES: usize = 1000;
/// How C, MATLAB, Windows, pandas and spreadsheets write that there is no number.
const NOT_A_NUMBER: [&str; 11] =
    ["", "-", "nan(ind)", "nan(snan)", "1.#ind", "1.#ind00", "1.#qnan", "1.#qnan0", "1.#inf", "n/a", "na"];

const SPREADSHEET_ERRORS: [&str; 9] =
    ["#n/a", "#nv", "#wert!", "#zahl!", "#div/0!", "#value!", "#num!", "#ref!", "#name?"];

/// What stands between the fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Separator {
    Byte(u8),
    /// Any run of spaces and tabs.
    Blank,
}

impl Separator {
    fn of(line: &str) -> Self {
        let (words, trimmed): (Vec<_>, _) = (line.split_whitespace().collect(), line.trim());
        // Between words, commas inside them are decimal ones.
        let has_decimal_commas = words.len() > 1
            && words.iter().all(|word| word.trim_matches(',') == *word && word.matches(',').count() < 2);
        match [';', '|', '\t'].into_iter().find(|&mark| trimmed.contains(mark) && !trimmed.contains(",\t")) {
            Some(mark) if mark != '\t' || trimmed.split('\t').all(|field| !field.trim().contains(' ')) => {
                Self::Byte(mark as u8)
            }
            _ if line.contains(',') && !has_decimal_commas => Self::Byte(b','),
            _ => Self::Blank,
        }
    }

    /// Without quotes and padding, and without empty ones at the end.
    pub fn fields(self, line: &str) -> Vec<&str> {
        let mut quoted = false;
        let is_between = |character: char| {
            quoted ^= character == '"';
            !quoted
                && if let Self::Byte(mark) = self { character == char::from(mark) } else { character.is_whitespace() }
        };
        let fields = line.split(is_between).map(|field| field.trim().trim_matches('"').trim());
        let mut fields: Vec<_> = fields.filter(|field| self != Self::Blank || !field.is_empty()).collect();
        while fields.pop_if(|field| field.is_empty()).is_some() {}
        fields
    }
}

/// A field's value; NaN for what stands for none.
pub(super) fn number(field: &str) -> Option<f64> {
    let field = field.replace(',', ".").replace('−', "-").to_lowercase();
    let is_none =
        SPREADSHEET_ERRORS.contains(&field.as_str()) || NOT_A_NUMBER.contains(&field.trim_start_matches(['-', '+']));
    field.parse().ok().or(is_none.then_some(f64::NAN))
}

/// A text, divided into its header and its rows.
pub(super) struct Text<'a> {
    /// The lines before the first row, with the empty ones left out.
    pub header: Vec<&'a str>,
    /// The first row's fields.
    pub first_row: Vec<&'a str>,
    pub separator: Separator,
    pub ends_with_line: bool,
    body: &'a str,
    lines_before: usize,
}

fn is_comment(line: &[u8]) -> bool {
    let is_error =
        |error: &&str| line.get(..error.len()).is_some_and(|start| start.eq_ignore_ascii_case(error.as_bytes()));
    matches!(line.trim_ascii_start().first(), Some(b'#' | b'%')) && !SPREADSHEET_ERRORS.iter().any(is_error)
}

/// A spreadsheet saves an empty row as its separators.
fn is_empty(line: &[u8]) -> bool {
    line.iter().all(|byte| b" \t,;|\"\r".contains(byte))
}

/// Each line, ended by LF, CRLF or CR, and where it starts.
fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let length = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        let line = (start, &rest[..length]);
        start += length + 1 + usize::from(rest[length..].starts_with(b"\r\n"));
        Some(line)
    })
}

impl<'a> Text<'a> {
    pub fn split(text: &'a str) -> Result<Self> {
        let mut header = Vec::new();
        for (lines_before, (start, bytes)) in lines(text.as_bytes()).enumerate().take(MAX_HEADER_LINES) {
            if bytes.len() > MAX_LINE_BYTES || bytes.contains(&0) {
                bail!("line {} is not text, or is over the limit of {} KiB", lines_before + 1, MAX_LINE_BYTES >> 10);
            }
            let (line, separator) =
                (&text[start..start + bytes.len()], Separator::of(&text[start..start + bytes.len()]));
            let first_row = separator.fields(line);
            let numbers_in = |fields: &[&str]| {
                fields.iter().filter(|field| number(field).is_some() && !["", "-"].contains(*field)).count()
            };
            // A row may hold a word, as a status or by mistake, and a title may hold a number or two.
            let is_like_the_next = || {
                let next = lines(&text.as_bytes()[start..]).skip(1).map(|(_, line)| line).find(|line| !is_empty(line));
                let next = separator.fields(next.and_then(|line| str::from_utf8(line).ok()).unwrap_or_default());
                next.len() == first_row.len() && 2 * numbers_in(&next).min(numbers_in(&first_row)) > first_row.len()
            };
            let is_row = numbers_in(&first_row) > 0 && first_row.iter().all(|field| number(field).is_some());
            if !is_comment(bytes) && (is_row || is_like_the_next()) {
                let (body, ends_with_line) = (&text[start..], text.ends_with(['\n', '\r']));
                return Ok(Self { header, first_row, separator, ends_with_line, body, lines_before });
            }
            header.extend((!is_empty(bytes)).then_some(line));
        }
        bail!("it has no row of numbers{}", if header.len() < MAX_HEADER_LINES / 2 { "" } else { " near its start" })
    }

    fn rows<'b>(&self, body: &'b [u8]) -> impl Iterator<Item = (usize, &'b [u8])> {
        let rows = (self.lines_before + 1..).zip(lines(body).map(|(_, line)| line));
        rows.filter(|(_, line)| !is_empty(line) && !is_comment(line))
    }

    /// Whether a column holds a number in any of the first rows.
    pub fn has_numbers_in(&self, column: usize) -> bool {
        let mut rows = self.rows(self.body.as_bytes()).take(20).map(|(_, line)| String::from_utf8_lossy(line));
        rows.any(|line| self.separator.fields(&line).get(column).is_some_and(|field| number(field).is_some()))
    }

    /// Whether the widest rows have `width` fields, of which the first counts them from 0 or 1.
    pub fn starts_with_row_numbers(&self, width: usize) -> bool {
        let first = self.first_row[0].parse().unwrap_or(usize::MAX);
        let rows = || {
            self.rows(self.body.as_bytes())
                .map(|(_, line)| self.separator.fields(str::from_utf8(line).unwrap_or_default()))
        };
        first <= 1
            && rows().take(100).map(|fields| fields.len()).max() == Some(width)
            && rows()
                .zip(first..)
                .all(|(fields, number)| fields.first().is_some_and(|field| field.parse() == Ok(number)))
    }

    /// An error about the row with this index, if there is one.
    pub fn at_row(&self, row: Option<usize>, cause: &str) -> Error {
        let line = row.and_then(|row| self.rows(self.body.as_bytes()).nth(row));
        Error::Invalid(line.map_or_else(|| cause.to_owned(), |(number, _)| format!("line {number}: {cause}")))
    }

    /// The values of the `wanted` columns. Those after the first `numeric` are flags, which may be words.
    pub fn columns(&self, wanted: &[usize], numeric: usize) -> Result<Vec<Vec<f64>>> {
        let body = self.with_decimal_points()?;
        let guess = body.len() / (self.first_row.iter().map(|field| field.len() + 1).sum::<usize>()) * 5 / 4;
        let (mut table, mut parser) = (vec![Vec::new(); wanted.len()], decimal::Parser::new());
        table.iter_mut().for_each(|column| column.reserve(guess));
        self.split_rows(&body, wanted, |index, fields| {
            parser.parse(&body, fields, &mut table[index], |row, field| {
                let word = || String::from_utf8_lossy(field);
                let flag = || match word().to_lowercase().as_str() {
                    "true" => 1.0,
                    "false" | "valid" => 0.0,
                    _ => f64::NAN,
                };
                let value = fast_float2::parse(field).ok().or_else(|| number(&word()));
                value.or_else(|| (index >= numeric).then(flag)).ok_or_else(|| {
                    let start: String = word().chars().take(40).collect();
                    self.at_row(Some(row), &format!("{start:?} in column {} is not a number", wanted[index] + 1))
                })
            })
        })?;
        Ok(table)
    }

    /// Hands on where the rows have each of the `wanted` columns, in batches, while their text is in cache.
    fn split_rows(
        &self,
        body: &[u8],
        wanted: &[usize],
        mut sink: impl FnMut(usize, &[Span]) -> Result<()>,
    ) -> Result<()> {
        let width = wanted.iter().map(|column| column + 1).fold(self.first_row.len(), usize::max);
        let (mut start, mut number, mut row) = (0, self.lines_before, vec![[0; 2]; width]);
        let (mut batch, mut rows) = (vec![[[0; 2]; BATCH]; wanted.len()], 0);
        let plain = PlainRows::new(body, self.separator);
        while start < body.len() {
            number += 1;
            if let Some(next) = plain.split(start, &mut row).filter(|next| next - start <= MAX_LINE_BYTES) {
                start = next;
            } else {
                let mut rest = lines(&body[start..]);
                let line = rest.next().map_or(&[][..], |(_, line)| line);
                let line_start = start;
                start = rest.next().map_or(body.len(), |(next, _)| start + next);
                if line.len() > MAX_LINE_BYTES {
                    bail!("line {number} is over the limit of {} KiB", MAX_LINE_BYTES >> 10);
                } else if is_empty(line) || is_comment(line) {
                    continue;
                }
                self.split_carefully(str::from_utf8(line).expect("whole lines of a text"), line_start, &mut row)
                    .map_err(|cause| Error::Invalid(format!("line {number}: {cause}")))?;
            }
            batch.iter_mut().zip(wanted).for_each(|(fields, &column)| fields[rows % BATCH] = row[column]);
            rows += 1;
            if rows % BATCH == 0 {
                batch.iter().enumerate().try_for_each(|(index, fields)| sink(index, fields))?;
            }
        }
        batch.iter().enumerate().try_for_each(|(index, fields)| sink(index, &fields[..rows % BATCH]))
    }

    fn with_decimal_points(&self) -> Result<Cow<'a, [u8]>> {
        let body = self.body.as_bytes();
        // Between commas, only a field in quotes can hold one.
        let is_csv = self.separator == Separator::Byte(b',');
        if memchr::memchr(if is_csv { b'"' } else { b',' }, body).is_none() {
            return Ok(Cow::Borrowed(body));
        }
        let first_with = |mark: u8| {
            let has_mark =
                |field: &&str| field.as_bytes().windows(2).any(|pair| pair[0] == mark && pair[1].is_ascii_digit());
            self.rows(body)
                .find(|(_, line)| self.separator.fields(str::from_utf8(line).unwrap_or_default()).iter().any(has_mark))
        };
        if let Some(((point, _), (comma, _))) =
            memchr::memchr(b'.', body).and_then(|_| first_with(b'.').zip(first_with(b',')))
        {
            bail!(
                "line {point} has a point in a number and line {comma} a comma, so one may group thousands; save it with one decimal mark only"
            );
        }
        Ok(body.iter().map(|&byte| if byte == b',' && !is_csv { b'.' } else { byte }).collect())
    }

    fn split_carefully(&self, line: &str, line_start: usize, row: &mut [Span]) -> Result<(), String> {
        let fields = self.separator.fields(line);
        // A spreadsheet leaves a missing value's cell empty, and keeps the separator.
        let places = if let Separator::Byte(mark) = self.separator {
            line.matches(char::from(mark)).count() + 1
        } else {
            fields.len()
        };
        let widest = self.header.iter().map(|line| self.separator.fields(line).len()).chain([row.len()]).max();
        if fields.first().is_some_and(|word| word.to_lowercase().starts_with("zone")) {
            return Err("another zone begins; export one frame to each file".into());
        } else if places < row.len() || Some(fields.len()) > widest {
            let start: String = line.chars().take(60).collect();
            return Err(format!("it has {} fields, where {} are expected: {start:?}", fields.len(), row.len()));
        }
        row.fill([0; 2]);
        for (span, field) in row.iter_mut().zip(fields) {
            let start = line_start + field.as_ptr().addr() - line.as_ptr().addr();
            *span = [start as u32, (start + field.len()) as u32];
        }
        Ok(())
    }
}
