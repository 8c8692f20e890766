//! Things that go wrong on a schedule, written `KIND=SIZE@START` or `KIND=SIZE@START..END`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use clap::ValueEnum;

/// What goes wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FaultKind {
    /// The inflow is multiplied by the size.
    Speed,
    /// The camera is moved up and downstream by this many of its cells each.
    Bump,
    /// This share of the vectors is lost, and the others are noisier.
    Seeding,
    /// Every value is multiplied by the size, as by a wrong scale.
    Gain,
    /// The noise is multiplied by the size.
    Noise,
    /// The last picture is sent again and again, under new numbers. It has no size.
    Freeze,
}

impl FaultKind {
    /// The sizes allowed, and the one at which nothing is wrong.
    fn sizes(self) -> (RangeInclusive<f32>, f32) {
        match self {
            Self::Speed => (0.2..=5.0, 1.0),
            Self::Bump => (-6.0..=6.0, 0.0),
            Self::Seeding => (0.0..=1.0, 0.0),
            Self::Gain | Self::Noise => (0.0..=100.0, 1.0),
            Self::Freeze => (1.0..=1.0, 0.0),
        }
    }
}

/// One fault. It reaches its size at `start` or, given an `end`, by a ramp until then, and stays. A
/// freeze lasts from `start` to `end`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fault {
    /// What goes wrong.
    pub kind: FaultKind,
    /// By how much.
    pub size: f32,
    /// In seconds of the rig's clock.
    pub start: f64,
    /// Likewise.
    pub end: Option<f64>,
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "expected KIND=SIZE@START[..END] in seconds, such as speed=1.3@10 or freeze@5..6";
        let (what, when) = text.split_once('@').ok_or(FORM)?;
        let (name, size) = what.split_once('=').map_or((what, None), |(name, size)| (name, Some(size)));
        let kind = FaultKind::from_str(name.trim(), true)
            .map_err(|_| format!("`{name}` is none of speed, bump, seeding, gain, noise and freeze"))?;
        let (size, sizes) = match (kind, size) {
            (FaultKind::Freeze, None) => (1.0, kind.sizes().0),
            (FaultKind::Freeze, Some(_)) | (_, None) => return Err(FORM.into()),
            (_, Some(size)) => (size.trim().parse().map_err(|_| FORM)?, kind.sizes().0),
        };
        if !sizes.contains(&size) {
            return Err(format!("the size of `{name}` goes from {} to {}", sizes.start(), sizes.end()));
        }
        let seconds =
            |text: &str| text.trim().parse().ok().filter(|time| (0.0..f64::INFINITY).contains(time)).ok_or(FORM);
        let (start, end) = match when.split_once("..") {
            Some((start, end)) => (seconds(start)?, Some(seconds(end)?)),
            None => (seconds(when)?, None),
        };
        if end.is_some_and(|end| end <= start) {
            return Err("the end has to come after the start".into());
        }
        Ok(Self { kind, size, start, end })
    }
}

/// Faults in the order of their starts. A later one takes over from an earlier one of its kind.
pub(super) struct Schedule(Vec<Fault>);

impl Schedule {
    pub fn new(faults: &[Fault]) -> Self {
        let mut faults = faults.to_vec();
        faults.sort_by(|a, b| a.start.total_cmp(&b.start));
        Self(faults)
    }

    /// How large a kind of fault is at a time.
    pub fn size(&self, kind: FaultKind, time: f64) -> f32 {
        let begun = self.0.iter().filter(|fault| fault.kind == kind && fault.start <= time);
        begun.fold(kind.sizes().1, |before, &Fault { size, start, end, .. }| match end.filter(|&end| time < end) {
            Some(_) if kind == FaultKind::Freeze => size,
            Some(end) => before + (size - before) * ((time - start) / (end - start)) as f32,
            None if kind == FaultKind::Freeze && end.is_some() => before,
            None => size,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn schedule(faults: &[&str]) -> Schedule {
        Schedule::new(&faults.iter().map(|fault| fault.parse().unwrap()).collect::<Vec<_>>())
    }

    #[test]
    fn a_step_stays_a_ramp_leads_on_from_it_and_a_freeze_ends() {
        let faults = schedule(&["speed=1@20..30", " Speed = 1.5 @ 10", "freeze@5..6.5"]);
        assert_eq!(
            [9.9, 10.0, 20.0, 25.0, 99.0].map(|time| faults.size(FaultKind::Speed, time)),
            [1.0, 1.5, 1.5, 1.25, 1.0]
        );
        assert_eq!([4.9, 5.0, 6.4, 6.5].map(|time| faults.size(FaultKind::Freeze, time)), [0.0, 1.0, 1.0, 0.0]);
    }

    #[test]
    fn a_mistyped_fault_is_explained() {
        for (text, cause) in [
            ("speed", "expected KIND"),
            ("speed@3", "expected KIND"),
            ("sped=2@3", "none of speed"),
            ("seeding=30@3", "from 0 to 1"),
            ("gain=NaN@3", "from 0 to 100"),
            ("bump=1@3..2", "after the start"),
        ] {
            assert!(text.parse::<Fault>().unwrap_err().contains(cause), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn whatever_parses_has_a_finite_size_at_all_times(text in "(speed|bump|freeze)=?[-0-9.e]{0,4}@[-0-9.e]{0,7}", time in 0.0..1e4) {
            if let Ok(fault) = text.parse::<Fault>() {
                prop_assert!(Schedule::new(&[fault]).size(fault.kind, time).is_finite());
            }
        }
    }
}
