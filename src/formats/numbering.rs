//! Frame numbers from the names of files: the number that changes from one to the next.

use std::collections::{BTreeMap, BTreeSet};

/// A name, as its runs of digits and what lies around them.
fn parts(name: &str) -> (String, Vec<u64>) {
    let (mut skeleton, mut numbers) = (String::new(), Vec::new());
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_utf8_lossy) {
        match run.parse::<u64>().ok().filter(|&number| i64::try_from(number).is_ok()) {
            Some(number) => {
                skeleton.push('#');
                numbers.push(number);
            }
            None => skeleton.push_str(&run.to_lowercase()),
        }
    }
    (skeleton, numbers)
}

/// How one sequence's files are named.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Numbering {
    skeleton: String,
    /// Which of the numbers counts the frames.
    counter: usize,
}

/// A file's place: the numbers before its counter, which tell runs apart, and then the counter.
pub type Place = (Vec<u64>, i64);

impl Numbering {
    /// Of the sequence among `names`. `None` if there is none, or its one file does not tell.
    pub fn find<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Option<Self>, String> {
        let mut families = BTreeMap::<_, (&str, Vec<_>)>::new();
        for (name, (skeleton, numbers)) in
            names.into_iter().map(|name| (name, parts(name))).filter(|(_, parts)| !parts.1.is_empty())
        {
            families.entry(skeleton).or_insert((name, Vec::new())).1.push(numbers);
        }
        let mut families: Vec<_> = families.into_iter().collect();
        families.sort_by_key(|(_, (_, members))| members.len());
        let Some((skeleton, (example, members))) = families.pop() else { return Ok(None) };
        if let Some((_, (other, _))) =
            families.last().filter(|(_, (_, others))| others.len() > 1 && 4 * others.len() > members.len())
        {
            return Err(format!(
                "it holds more than one sequence, such as {example} and {other}; pick one by a pattern, such as FOLDER/*.vec"
            ));
        }
        let variety = |index: usize| members.iter().map(|numbers| numbers[index]).collect::<BTreeSet<_>>().len();
        let counter = (0..members[0].len()).rev().max_by_key(|&index| variety(index)).expect("each name has a number");
        Ok((variety(counter) > 1 || members[0].len() == 1).then_some(Self { skeleton, counter }))
    }

    /// `None` for a file that is not of the sequence.
    pub fn place(&self, name: &str) -> Option<Place> {
        let (skeleton, mut numbers) = parts(name);
        let number = *numbers.get(self.counter).filter(|_| skeleton == self.skeleton)? as i64;
        numbers.truncate(self.counter);
        Some((numbers, number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(names: &[&str]) -> Vec<i64> {
        let numbering = Numbering::find(names.iter().copied()).unwrap().unwrap();
        let places: BTreeSet<_> = names.iter().filter_map(|name| numbering.place(name)).collect();
        places.into_iter().map(|(_, number)| number).collect()
    }

    #[test]
    fn the_number_that_changes_counts_the_frames() {
        assert_eq!(numbers(&["f10.txt", "f9.txt", "F11.TXT", "readme.txt", "mean1.txt"]), [9, 10, 11]);
        assert_eq!(numbers(&["Run000012.T000.D000.P000.H001.L.vec", "Run000013.T000.D000.P000.H001.L.vec"]), [12, 13]);
        assert_eq!(numbers(&["06302014_2Hz_p000200.T000.vec", "06302014_2Hz_p000201.T000.vec"]), [200, 201]);
        assert_eq!(numbers(&["e.000007-3.5.csv", "e.000008-4.0.csv", "e.000009-4.5.csv"]), [7, 8, 9]);
        assert_eq!(numbers(&["run2_1.dat", "run1_1.dat", "run1_2.dat", "run1_3.dat", "run2_2.dat"]), [1, 2, 3, 1, 2]);
    }

    #[test]
    fn one_name_of_many_numbers_does_not_tell_and_two_cameras_are_not_mixed() {
        assert_eq!(Numbering::find(["Run01.T000.vec"]), Ok(None));
        assert!(Numbering::find(["1.L.vec", "2.L.vec", "1.R.vec", "2.R.vec"]).unwrap_err().contains("1.L.vec"));
    }
}
