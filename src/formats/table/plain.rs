//! Splits the rows that are bare numbers between single separators, which nearly all are, at speed.

use super::decimal::Span;
use super::rows::Separator;
use crate::kernels::vectorised;

pub(super) struct PlainRows<'a> {
    text: &'a [u8],
    /// What may follow a field.
    marks: [u8; 2],
    /// A bit for each byte of the text, set where no bare field goes on.
    stops: Vec<u8>,
}

impl<'a> PlainRows<'a> {
    pub fn new(text: &'a [u8], separator: Separator) -> Self {
        let marks = if let Separator::Byte(mark) = separator { [mark; 2] } else { [b' ', b'\t'] };
        let mut stops = vec![0; text.len() / 8 + 8];
        vectorised!({
            for (stops, bytes) in stops.as_chunks_mut::<8>().0.iter_mut().zip(text.as_chunks::<64>().0) {
                // Blanks, quotes and the marks of comments all come before `+`.
                let flags = bytes.map(|byte| u8::from(byte.cast_signed() < b'+'.cast_signed() || byte == marks[0]));
                for (stops, flags) in stops.iter_mut().zip(flags.as_chunks::<8>().0) {
                    *stops = (u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
                }
            }
        });
        Self { text, marks, stops }
    }

    /// At least 57 of the bits from `at` on.
    #[inline(always)]
    fn stops_from(&self, at: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.stops.get(at / 8..)?.first_chunk()?) >> (at % 8))
    }

    /// Fills `row` from the line at `at`, if it is plain and has that many fields. Returns where the next starts.
    #[inline(always)]
    pub fn split(&self, mut at: usize, row: &mut [Span]) -> Option<usize> {
        let (text, [mark, other]) = (self.text, self.marks);
        let (mut stops, mut follower) = (self.stops_from(at)?, mark);
        for span in &mut *row {
            if follower != mark && follower != other {
                return None;
            }
            if stops == 0 || stops & 1 == 1 {
                at += text[at..].iter().take_while(|&&byte| byte == b' ').count();
                stops = self.stops_from(at).filter(|&stops| stops != 0 && stops & 1 == 0)?;
            }
            let length = stops.trailing_zeros();
            let end = at + length as usize;
            (*span, follower) = ([at as u32, end as u32], *text.get(end)?);
            (at, stops) = (end + 1, stops >> 1 >> length);
        }
        while follower == b' ' || follower == mark || follower == other {
            (follower, at) = (*text.get(at)?, at + 1);
        }
        let starts_with_word = text[row.first()?[0] as usize] > b'9';
        match follower {
            _ if starts_with_word => None,
            b'\r' => Some(at + usize::from(text.get(at) == Some(&b'\n'))),
            b'\n' => Some(at),
            _ => None,
        }
    }
}
