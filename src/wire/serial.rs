//! Messages on a serial line: the message and its CRC-32, COBS-encoded, then a zero byte.

use super::{BadMessage, MAX_MESSAGE_BYTES, Message};

const CRC_BYTES: usize = 4;
const MAX_PACKET_BYTES: usize = cobs::max_encoding_length(MAX_MESSAGE_BYTES + CRC_BYTES);

/// The bytes to write for `message`.
pub fn packet(message: &Message) -> Vec<u8> {
    let checked = [message.bytes(), &crc32fast::hash(message.bytes()).to_le_bytes()].concat();
    let mut packet = cobs::encode_vec(&checked);
    packet.push(0);
    packet
}

/// Finds the messages in the bytes of one opening of a port.
#[derive(Default)]
pub struct Deframer {
    pending: Vec<u8>,
    /// The rest of an oversized packet is being passed over.
    overflowed: bool,
    /// A zero has been seen. Before it, the port may have been opened in mid-packet.
    in_step: bool,
}

impl Deframer {
    /// Takes bytes as they were read, and reports each packet that they end.
    pub fn feed(&mut self, bytes: &[u8], mut report: impl FnMut(Result<Message, BadMessage>)) {
        for piece in bytes.split_inclusive(|&byte| byte == 0) {
            let body = piece.strip_suffix(&[0]);
            if !self.overflowed {
                self.pending.extend_from_slice(body.unwrap_or(piece));
            }
            if self.pending.len() > MAX_PACKET_BYTES {
                (self.pending, self.overflowed) = (Vec::new(), true);
                report(Err(BadMessage::TooLarge));
            }
            if body.is_none() {
                continue;
            }
            if !self.pending.is_empty() {
                match decode(&self.pending) {
                    Err(BadMessage::Framing | BadMessage::Checksum) if !self.in_step => {}
                    outcome => report(outcome),
                }
            }
            self.pending.clear();
            (self.overflowed, self.in_step) = (false, true);
        }
    }
}

fn decode(packet: &[u8]) -> Result<Message, BadMessage> {
    let mut bytes = cobs::decode_vec(packet).map_err(|_| BadMessage::Framing)?;
    let (message, crc) = bytes.split_last_chunk::<CRC_BYTES>().ok_or(BadMessage::Framing)?;
    if crc32fast::hash(message) != u32::from_le_bytes(*crc) {
        return Err(BadMessage::Checksum);
    }
    bytes.truncate(message.len());
    Message::parse(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::frame::Field;

    fn message(number: i64) -> Message {
        let field = Field::from_shape_fn((2, 7, 9), |(c, r, k)| (c * r * k) as f32 / 7.0);
        Message::from_field(field.view(), number, f64::NAN).unwrap()
    }

    fn read(stream: &[u8], piece: usize) -> Vec<Result<Message, BadMessage>> {
        let (mut deframer, mut outcomes) = (Deframer::default(), Vec::new());
        stream.chunks(piece).for_each(|bytes| deframer.feed(bytes, |outcome| outcomes.push(outcome)));
        outcomes
    }

    #[test]
    fn a_port_opened_in_mid_packet_drops_only_the_fragment() {
        let stream = [&packet(&message(0))[40..], &packet(&message(1))].concat();
        assert_eq!(read(&stream, 64), [Ok(message(1))]);
    }

    #[test]
    fn endless_bytes_without_a_zero_are_refused_once() {
        let stream = [vec![1; MAX_PACKET_BYTES + (3 << 20)], vec![0], packet(&message(1))].concat();
        assert_eq!(read(&stream, 1 << 20), [Err(BadMessage::TooLarge), Ok(message(1))]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_damaged_packet_costs_only_itself(at: prop::sample::Index, flip in 1..=255u8, piece in 1..700usize) {
            let mut damaged = packet(&message(1));
            let at = at.index(damaged.len() - 1);
            damaged[at] ^= flip;
            let outcomes = read(&[packet(&message(0)), damaged, packet(&message(2))].concat(), piece);
            prop_assert!(outcomes.iter().any(Result::is_err));
            prop_assert_eq!(outcomes.into_iter().flatten().collect::<Vec<_>>(), [message(0), message(2)]);
        }
    }
}
