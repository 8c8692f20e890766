//! MATLAB's level 5 files, as far as they hold one numeric matrix.
//!
//! The `matfile` crate cannot write them, and inflates without a limit.

use std::io::Read;
use std::path::Path;

use ndarray::{Array2, ArrayView2, ShapeBuilder};

use crate::error::{InFile, Result, bail};

const HEADER_BYTES: usize = 128;
const MAX_BYTES: u64 = 64 << 20;
const INT8: u32 = 1;
const INT32: u32 = 5;
const UINT32: u32 = 6;
const SINGLE: u32 = 7;
const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;
const NUMERIC_CLASSES: std::ops::RangeInclusive<u32> = 6..=15;
const SINGLE_CLASS: u32 = 7;
const COMPLEX_FLAG: u32 = 0x800;

/// (row, column), in standard order.
pub(super) struct Matrix {
    pub real: Array2<f32>,
    pub imaginary: Option<Array2<f32>>,
}

pub(super) fn read(path: &Path) -> Result<Matrix> {
    let file = std::fs::File::open(path).in_file(path)?;
    bounded(file).and_then(|bytes| parse(&bytes)).map_err(|error| error.about(path))
}

fn bounded(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match reader.take(MAX_BYTES + 1).read_to_end(&mut bytes) {
        Ok(count) if count as u64 > MAX_BYTES => bail!("it is over the limit of {} MiB", MAX_BYTES >> 20),
        Ok(_) => Ok(bytes),
        Err(cause) => bail!("it cannot be read: {cause}"),
    }
}

fn parse(bytes: &[u8]) -> Result<Matrix> {
    let mut rest = match bytes.split_at_checked(HEADER_BYTES) {
        Some(([.., 0, 1, b'I', b'M'], rest)) => rest,
        Some(([.., 0, 2, b'I', b'M'], _)) => bail!("it is a MAT file of version 7.3; save it with `-v7`"),
        _ => bail!("it is not a little-endian MAT file of level 5"),
    };
    let (kind, content) = element(&mut rest)?;
    if rest.len() >= 8 {
        bail!("it holds more than one variable");
    }
    match kind {
        COMPRESSED => element(&mut &bounded(flate2::bufread::ZlibDecoder::new(content))?[..]).and_then(matrix),
        _ => matrix((kind, content)),
    }
}

/// Takes the next element's type and content.
fn element<'a>(rest: &mut &'a [u8]) -> Result<(u32, &'a [u8])> {
    let word = |at: usize| rest.get(at..at + 4).map(bytemuck::pod_read_unaligned::<u32>);
    // Up to four bytes may share their tag's eight.
    let tag = word(0).and_then(|first| match first >> 16 {
        0 => Some((first, 8, word(4)? as usize)),
        length => Some((first & 0xffff, 4, length as usize)),
    });
    let Some((kind, start, content)) =
        tag.and_then(|(kind, start, length)| Some((kind, start, rest[start..].get(..length)?)))
    else {
        bail!("it is cut short, or empty");
    };
    let end = (start + content.len()).next_multiple_of(if kind == COMPRESSED { 1 } else { 8 });
    *rest = rest.get(end..).unwrap_or_default();
    Ok((kind, content))
}

fn matrix((kind, mut rest): (u32, &[u8])) -> Result<Matrix> {
    let flags = element(&mut rest)?.1.first_chunk().map_or(0, |flags| u32::from_le_bytes(*flags));
    if kind != MATRIX || !NUMERIC_CLASSES.contains(&(flags & 0xff)) {
        bail!("its variable is not a full numeric array");
    }
    let shape: Vec<u32> = element(&mut rest)?.1.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let [rows @ (1..), columns @ (1..)] = shape[..] else {
        bail!("its array has {} axes or is empty; expected two", shape.len())
    };
    let _name = element(&mut rest)?;
    let mut part = || match Array2::from_shape_vec((rows as usize, columns as usize).f(), numbers(element(&mut rest)?)?)
    {
        Ok(values) => Ok(values.as_standard_layout().into_owned()),
        Err(_) => bail!("its values do not fill its {rows} x {columns} array"),
    };
    Ok(Matrix { real: part()?, imaginary: (flags & COMPLEX_FLAG != 0).then(part).transpose()? })
}

/// MATLAB stores an array in the smallest type that holds its values, whatever its class.
fn numbers((kind, bytes): (u32, &[u8])) -> Result<Vec<f32>> {
    macro_rules! decoded {
        ($($kind:pat => $type:ty),*) => {
            match kind {
                $($kind => Ok(bytes.as_chunks().0.iter().map(|&value| <$type>::from_le_bytes(value) as f32).collect()),)*
                _ => bail!("its values are of the unknown type {kind}"),
            }
        };
    }
    decoded!(INT8 => i8, 2 => u8, 3 => i16, 4 => u16, INT32 => i32, UINT32 => u32, SINGLE => f32, 9 => f64, 12 => i64, 13 => u64)
}

/// A file with one matrix of single precision.
pub(super) fn encode(name: &str, values: ArrayView2<f32>) -> Vec<u8> {
    let element = |kind: u32, content: &[u8]| {
        let padding = &[0; 8][..content.len().next_multiple_of(8) - content.len()];
        [&kind.to_le_bytes(), &(content.len() as u32).to_le_bytes(), content, padding].concat()
    };
    let by_columns: Vec<f32> = values.t().iter().copied().collect();
    let parts = [
        element(UINT32, bytemuck::cast_slice(&[SINGLE_CLASS, 0])),
        element(INT32, bytemuck::cast_slice(&[values.nrows() as u32, values.ncols() as u32])),
        element(INT8, name.as_bytes()),
        element(SINGLE, bytemuck::cast_slice(&by_columns)),
    ];
    let header = format!("{:116}\0\0\0\0\0\0\0\0\0\x01IM", "MATLAB 5.0 MAT-file, simulated by wakecast");
    [header.into_bytes(), element(MATRIX, &parts.concat())].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_matrix_comes_back_and_damage_is_an_error_or_a_matrix(
            shape in (1..5usize, 1..5usize), name in "[a-z]{1,12}", at in 120..200usize, byte in any::<u8>(),
        ) {
            let values = Array2::from_shape_fn(shape, |(row, column)| (10 * row + column) as f32);
            let mut bytes = encode(&name, values.view());
            prop_assert_eq!(parse(&bytes).unwrap().real, values);
            let at = at.min(bytes.len() - 1);
            prop_assert!(parse(&bytes[..at]).is_err());
            bytes[at] = byte;
            prop_assert!(parse(&bytes).map_or(true, |matrix| matrix.real.len() <= bytes.len()));
        }
    }
}
