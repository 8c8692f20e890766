//! Short decimal numbers, many at a time.
//!
//! Exports are millions of numbers of uneven length, and a general parser spends about ten nanoseconds on
//! each. Here a number's last sixteen characters become two words, and the words of many rows go through
//! the same arithmetic, without a branch. Whatever is not that simple is left to the general parser. Both
//! round correctly, so they agree.

use crate::kernels::vectorised;

const EACH: u64 = 0x0101_0101_0101_0101;
/// The powers of ten that an f64 holds exactly.
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];
const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;
/// The most fields that are parsed at a time.
pub(super) const BATCH: usize = 128;

/// Where a field starts and ends in a text.
pub(super) type Span = [u32; 2];

pub(super) struct Parser {
    /// The sixteen characters before the exponent or the end.
    words: [[u64; BATCH]; 2],
    /// How many characters the field has there.
    lengths: [u64; BATCH],
    /// The first character.
    signs: [u8; BATCH],
    /// The exponent's power of ten, negated if it divides.
    powers: [f64; BATCH],
}

impl Parser {
    pub fn new() -> Self {
        Self { words: [[0; BATCH]; 2], lengths: [0; BATCH], signs: [0; BATCH], powers: [1.0; BATCH] }
    }

    /// Adds the values of `fields` to `column`. `other` is given the row and the text of each that is no short number.
    pub fn parse<E>(
        &mut self,
        text: &[u8],
        fields: &[Span],
        column: &mut Vec<f64>,
        other: impl Fn(usize, &[u8]) -> Result<f64, E>,
    ) -> Result<(), E> {
        let mut values = [0.0; BATCH];
        let is_whole = vectorised!({
            for (slot, field) in (0..BATCH).zip(fields) {
                self.load(slot, text, *field);
            }
            self.convert(&mut values)
        });
        if !is_whole {
            for (slot, &[start, end]) in fields.iter().enumerate() {
                if values[slot].is_nan() {
                    values[slot] = other(column.len() + slot, &text[start as usize..end as usize])?;
                }
            }
        }
        column.extend_from_slice(&values[..fields.len()]);
        Ok(())
    }

    #[inline(always)]
    fn load(&mut self, slot: usize, text: &[u8], [start, end]: Span) {
        let Some(tail) = text[..end as usize].last_chunk::<20>() else {
            self.lengths[slot] = 0;
            return;
        };
        let (mut length, mut digits, mut power) = (end - start, &tail[4..], 1.0);
        if tail[16] | 0x20 == b'e'
            && let [sign @ (b'+' | b'-'), tens @ b'0'..=b'9', ones @ b'0'..=b'9'] = tail[17..]
        {
            let size = POWERS.get(usize::from((tens - b'0') * 10 + ones - b'0')).unwrap_or(&f64::INFINITY);
            power = size.copysign(f64::from(b','.cast_signed() - sign.cast_signed()));
            (length, digits) = (length.saturating_sub(4), &tail[..16]);
        }
        let words = digits.as_chunks::<8>().0;
        (self.words[0][slot], self.words[1][slot]) = (u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]));
        (self.lengths[slot], self.powers[slot]) = (length.into(), power);
        self.signs[slot] = text.get(start as usize).copied().unwrap_or_default();
    }

    /// Leaves NaN where it cannot tell the value. Returns whether it could tell them all.
    #[inline(always)]
    fn convert(&self, values: &mut [f64; BATCH]) -> bool {
        let mut is_whole = true;
        for (slot, value) in values.iter_mut().enumerate() {
            let (is_negative, power) = (self.signs[slot] == b'-', self.powers[slot]);
            let length = self.lengths[slot].wrapping_sub(is_negative.into());
            let front = Word::new(self.words[0][slot], length.clamp(8, 16) - 8);
            let back = Word::new(self.words[1][slot], length.min(8));
            // What stands before the point moves up into its place.
            let has_point = front.point | back.point != 0;
            let before_back = back.point.max(1) - 1;
            let before_front = if has_point { front.point.wrapping_sub(1) } else { 0 };
            let carried = (front.digits & before_front) >> 56;
            let whole = join(front.closed_up(before_front), back.closed_up(before_back) | carried);
            // The point, read as a 1 among zeros, is the power of ten to divide by.
            let (factor, divisor) = if power > 0.0 { (power, 1.0) } else { (1.0, -power) };
            let (above, below) = (whole * factor, join(front.point, back.point).max(1.0) * divisor);
            let is_plain = front.is_plain & back.is_plain & ((front.point == 0) | (back.point == 0));
            let is_exact = (above < LARGEST_EXACT) & (below <= POWERS[22]);
            let is_known = is_plain & is_exact & (length > u64::from(has_point)) & (length <= 16);
            let signed = if is_negative { -above } else { above };
            *value = if is_known { signed / below } else { f64::NAN };
            is_whole &= is_known;
        }
        is_whole
    }
}

/// Eight characters, the first in the lowest byte.
struct Word {
    /// Each digit's value, and zero elsewhere.
    digits: u64,
    /// 1 in the byte of the decimal point.
    point: u64,
    /// Whether it holds only digits and at most one point.
    is_plain: bool,
}

impl Word {
    /// Of the last `count` characters.
    #[inline(always)]
    fn new(characters: u64, count: u64) -> Self {
        let values = (characters ^ (EACH * u64::from(b'0'))) & !(u64::MAX >> (4 * count) >> (4 * count));
        let point = (values | values.wrapping_add(EACH * 0x76)) >> 7 & EACH;
        let others = (point << 8).wrapping_sub(point);
        let are_points = values & others == (EACH * u64::from(b'.' ^ b'0')) & others;
        Self { digits: values & !others, point, is_plain: are_points & (point & point.wrapping_sub(1) == 0) }
    }

    #[inline(always)]
    fn closed_up(&self, before: u64) -> u64 {
        (self.digits & before) << 8 | self.digits & !before
    }
}

/// The number that sixteen digits make.
#[inline(always)]
fn join(front: u64, back: u64) -> f64 {
    let eight = |digits: u64| {
        let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
        f64::from(((fours & 0xffff) * 10_000 + (fours >> 32)) as i32)
    };
    eight(front) * 1e8 + eight(back)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn short(before: &str, field: &str) -> Option<f64> {
        let text = format!("{before:>20}{field}");
        let span = [text.len() - field.len(), text.len()].map(|at| at as u32);
        let mut values = Vec::new();
        Parser::new().parse(text.as_bytes(), &[span], &mut values, |_, _| Err(())).ok().map(|()| values[0])
    }

    proptest! {
        #![proptest_config(crate::seeded(20_000))]

        #[test]
        fn what_it_reads_agrees_with_the_general_parser(
            before in "[-0-9.e ]{0,20}",
            field in "[-+]?[0-9]{0,9}[.:é]?[0-9]{0,17}\\.?([eE]?[-+]?[0-9]{0,3})?",
        ) {
            if let Some(value) = short(&before, &field) {
                prop_assert_eq!(Ok(value.to_bits()), field.parse().map(f64::to_bits));
            }
        }

        #[test]
        fn it_reads_the_usual_forms_itself(field in "-?[0-9]{1,4}(\\.[0-9]{0,9})?(e[-+]0[0-2])?") {
            prop_assert_eq!(short("", &field).map(f64::to_bits), field.parse().ok().map(f64::to_bits));
        }
    }
}
