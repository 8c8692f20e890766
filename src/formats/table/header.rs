//! What a table's columns are: the dialects of the PIV packages.

use super::rows::{Separator, Text, number};
use crate::calibration::{Column, Columns, Length, VELOCITY, Velocity};
use crate::error::{Error, Result, bail};
use crate::wire::lines::Clock;

pub(super) const MAP_ADVICE: &str = "name them under `[columns]` in a calibration, such as `x = 1` and `u = \"Ux\"`";

/// How a column marks a vector as missing.
#[derive(Debug, Clone, Copy)]
pub(super) enum Flag {
    /// By any value but zero.
    Invalid,
    /// By a value under this.
    ValidFrom(f64),
}

impl Flag {
    pub fn rejects(self, value: f64) -> bool {
        match self {
            Self::Invalid => value != 0.0,
            Self::ValidFrom(least) => value < least || value.is_nan(),
        }
    }
}

pub(super) struct Header {
    pub format: &'static str,
    /// The columns of x and y. Without them it is a series in time.
    pub position: Option<[usize; 2]>,
    pub channels: Vec<(String, usize)>,
    pub flags: Vec<(usize, Flag)>,
    /// Of each column.
    pub units: Vec<Option<String>>,
    pub length_unit: Option<Length>,
    pub velocity_unit: Option<Velocity>,
    pub zeros_missing: bool,
    /// How many rows it announces.
    pub points: Option<usize>,
    pub remark: Option<String>,
}

/// A column's heading, taken apart.
#[derive(Debug, Clone)]
struct Heading {
    text: String,
    /// Without its unit.
    name: String,
    unit: Option<String>,
}

impl Heading {
    /// Such as `x (mm)[mm]`, `U m/s`, `x_mm` or `Velocity u [m/s]`.
    fn new(text: &str) -> Self {
        let bracketed = |open, close| Some(text.rsplit_once(open)?.1.split_once(close)?.0.trim());
        let name = text.split(['[', '(']).next().unwrap_or_default().trim();
        let is_unit = |(_, unit): &(&str, &str)| unit.parse::<Velocity>().is_ok();
        let (name, trailing) =
            name.rsplit_once([' ', '_']).filter(is_unit).map_or((name, None), |(name, unit)| (name.trim(), Some(unit)));
        let unit = bracketed('[', ']').or(bracketed('(', ')')).or(trailing).filter(|unit| !["", "-"].contains(unit));
        Self { text: text.to_owned(), name: name.to_owned(), unit: unit.map(str::to_owned) }
    }

    /// The usual name of what it holds.
    fn role(&self) -> String {
        let name = self.name.to_lowercase().replace([' ', '_', '-', '.', ':', '#'], "");
        let bare = ["velocity", "vel", "component", "position", "pos", "coordinate"]
            .iter()
            .fold(name.clone(), |name, word| name.replace(word, ""));
        match (bare.as_str(), name.contains("vel")) {
            ("u" | "vx" | "ux" | "dx", _) | ("x", true) => "u".into(),
            ("v" | "vy" | "uy" | "dy", _) | ("y", true) => "v".into(),
            ("w" | "vz" | "uz" | "dz", _) | ("z", true) => "w".into(),
            ("x" | "y", false) => bare,
            _ => name,
        }
    }

    /// Where a file has both, physical units go before pixels, and those before bare indices. Then `Vy` goes before
    /// `V`, which may be the speed, and that before a displacement.
    fn rank(&self) -> [u8; 2] {
        let in_pixels = |unit: &String| unit.parse::<Velocity>().is_ok_and(|unit| unit.needs().0);
        let name = self.name.to_lowercase();
        let of_name = if name.starts_with('d') { 0 } else { 1 + u8::from(name.ends_with(['x', 'y', 'z'])) };
        [self.unit.as_ref().map_or(0, |unit| if in_pixels(unit) { 1 } else { 2 }), of_name]
    }
}

/// The column that has this role, if one does.
fn column_for(headings: &[Heading], role: &str) -> Result<Option<usize>> {
    let candidates = || (0..headings.len()).filter(|&column| headings[column].role() == role);
    let best = candidates().map(|column| headings[column].rank()).max();
    match candidates().filter(|&column| Some(headings[column].rank()) == best).collect::<Vec<_>>()[..] {
        [first, second, ..] => {
            bail!("both {:?} and {:?} could be {role}; {MAP_ADVICE}", headings[first].text, headings[second].text)
        }
        ref one => Ok(one.first().copied()),
    }
}

fn quoted(text: &str) -> Vec<&str> {
    text.split('"').skip(1).step_by(2).filter(|field| !field.trim().is_empty()).collect()
}

/// The whole number after `key` and an equals sign.
fn count_after(text: &str, key: &str) -> Option<usize> {
    let starts = text.match_indices(key).filter(|(at, _)| !text[..*at].ends_with(|c: char| c.is_alphanumeric()));
    starts
        .filter_map(|(at, _)| text[at + key.len()..].trim_start().strip_prefix('='))
        .find_map(|rest| rest.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

/// What a package's header says.
struct Dialect {
    format: &'static str,
    headings: Option<Vec<Heading>>,
    points: Option<usize>,
}

impl Dialect {
    fn of(text: &Text) -> Result<Self> {
        // A spreadsheet doubles the quotes of a line that it takes for one cell.
        let all = text.header.join("\n").replace("\"\"", "\"");
        let (lower, width) = (all.to_ascii_lowercase(), text.first_row.len());
        let product =
            |keys: [&str; 2], within: &str| count_after(within, keys[0])?.checked_mul(count_after(within, keys[1])?);
        if let Some(at) = lower.find("#davis") {
            return Ok(Self::davis(all[at..].lines().next().unwrap_or_default(), width));
        } else if let Some(at) = lower.find("variables").filter(|&at| lower[at + 9..].trim_start().starts_with('=')) {
            let end = ["datasetauxdata", "zone"]
                .iter()
                .filter_map(|word| lower[at..].find(word))
                .min()
                .map_or(all.len(), |end| at + end);
            let zone = lower.rfind("zone").map_or("", |at| &lower[at..]);
            if zone.replace(' ', "").contains("=block") {
                bail!("its Tecplot data is packed in blocks; export it as points");
            }
            let list = all[at..end].split_once('=').map_or("", |(_, list)| list);
            let bare = || list.split([',', ';', ' ', '\t', '\n']).filter(|name| !name.is_empty()).collect();
            let mut headings: Vec<_> = Some(quoted(list))
                .filter(|names| names.len() > 1)
                .unwrap_or_else(bare)
                .into_iter()
                .map(Heading::new)
                .collect();
            // PIVview gives the units in comments.
            for heading in headings.iter_mut().filter(|heading| heading.unit.is_none()) {
                heading.unit = text
                    .header
                    .iter()
                    .find(|line| line.contains(&format!(": '{}'", heading.text)))
                    .and_then(|line| Heading::new(line).unit);
            }
            let format = [("pivview", "PIVview"), ("\"chc\"", "TSI Insight")]
                .iter()
                .find(|(mark, _)| lower.contains(mark))
                .map_or("Tecplot", |(_, name)| name);
            return Ok(Self { format, headings: Some(headings), points: product(["i", "j"], zone) });
        }
        let marks = [("*header*", "Dantec"), ("pivlab", "PIVlab"), ("flags", "OpenPIV")];
        let format = marks.iter().find(|(mark, _)| lower.contains(mark)).map_or("a plain table", |(_, name)| name);
        Ok(Self {
            format,
            headings: plain_headings(text),
            points: product(["width", "height"], &lower).filter(|_| format == "Dantec"),
        })
    }

    /// Version 10 names its columns. Version 8 has a quantity and a unit for each axis, and for the vector.
    fn davis(line: &str, width: usize) -> Self {
        let counts = line.split('"').next().unwrap_or_default().split([' ', '\t', ';', ',']);
        let counts: Vec<usize> = counts.filter_map(|word| word.parse().ok()).collect();
        let (points, names) =
            (counts.last_chunk().and_then(|[rows, columns]| rows.checked_mul(*columns)), quoted(line));
        let mut headings: Vec<_> = names.iter().map(|name| Heading::new(name)).collect();
        if !headings.iter().any(|heading| heading.role() == "u") {
            let roles = match (line.contains("3D"), width) {
                (true, 6..) => &["x", "y", "z", "u", "v", "w", "isValid"][..],
                (true, 5) => &["x", "y", "u", "v", "w"],
                _ => &["x", "y", "u", "v", "isValid"],
            };
            let unit = |role| {
                if VELOCITY.contains(&role) {
                    names.last()
                } else {
                    names.iter().find(|name| name.parse::<Length>().is_ok())
                }
            };
            headings = roles
                .iter()
                .take(width)
                .map(|role| Heading { unit: unit(*role).map(ToString::to_string), ..Heading::new(role) })
                .collect();
        }
        Self { format: "DaVis", headings: Some(headings), points }
    }
}

/// The last line of the header that has a name for each column, with the units of a line under it.
fn plain_headings(text: &Text) -> Option<Vec<Heading>> {
    let split = |line: &str| {
        let line = line.trim_start().trim_start_matches(['#', '%']).trim_start_matches(' ');
        let after_units = || {
            line.split_inclusive([']', ')'])
                .map(|name| name.trim_start_matches([',', ';']).trim())
                .filter(|name| !name.is_empty())
                .collect()
        };
        let ways = [
            text.separator.fields(line),
            after_units(),
            Separator::Blank.fields(line),
            Separator::Byte(b',').fields(line),
        ];
        let has_unit_alone =
            |names: &Vec<&str>| names.iter().any(|name| name.starts_with(['[', '('])) && !line.starts_with(['[', '(']);
        let fits = |names: &Vec<&str>| {
            names.len() == text.first_row.len()
                && !has_unit_alone(names)
                && names.iter().all(|name| name.parse::<f64>().is_err())
        };
        let own = Some(ways[0].clone())
            .filter(|names| text.separator != Separator::Blank && names.len() > text.first_row.len());
        // pandas and R give their column of row numbers no name.
        let indexed = Some([&[""], &ways[0][..]].concat()).filter(|names| {
            !names.get(1).is_none_or(|first| first.is_empty()) && text.starts_with_row_numbers(names.len())
        });
        indexed
            .or(ways.into_iter().find(fits))
            .or(own)
            .map(|names| names.into_iter().map(Heading::new).collect::<Vec<_>>())
    };
    let mut lines = text.header.iter().rev().map(|line| split(line));
    let last = lines.next()?;
    let is_placed = |headings: &Vec<Heading>| {
        headings.iter().any(|heading| heading.role() == "x" || Clock::named(&heading.name).is_some())
    };
    match (last, lines.next().flatten()) {
        (Some(units), Some(mut names)) if is_placed(&names) && !is_placed(&units) => {
            names.iter_mut().zip(units).for_each(|(heading, unit)| {
                heading.unit = heading.unit.take().or(unit.unit).or(Some(unit.text).filter(|unit| unit != "-"))
            });
            Some(names)
        }
        (last, before) => last.or(before.filter(is_placed)),
    }
}

/// For a table with no names, what its columns usually are, and a remark on any that are left out.
fn unnamed(text: &Text) -> (Vec<Heading>, Option<String>) {
    let is_flag = |column: usize| number(text.first_row[column]).is_some_and(|value| value == 0.0 || value == 1.0);
    let (names, width) = match text.first_row.len() {
        6 if is_flag(4) && is_flag(5) && number(text.first_row[2]) != Some(0.0) => {
            (&["x", "y", "u", "v", "flags", "mask"][..], 6)
        }
        width @ (4 | 5) => (&["x", "y", "u", "v"][..], width),
        width => (&[][..], width),
    };
    let remark = (width == 5).then(|| {
        "column 5 has no name, and is left out; if it marks bad vectors, give `[columns] invalid = 5` or `valid = 5` in a calibration".to_owned()
    });
    (names.iter().map(|name| Heading::new(name)).collect(), remark)
}

impl Header {
    pub fn read(text: &Text, map: &Columns) -> Result<Self> {
        let Dialect { format, headings, points } = Dialect::of(text)?;
        let is_named = headings.is_some();
        let (headings, remark) = headings.map_or_else(|| unnamed(text), |headings| (headings, None));
        let listed = || headings.iter().take(12).map(|heading| heading.text.as_str()).collect::<Vec<_>>().join(", ");
        let find = |role: &str| match map.get(role) {
            Some(&Column::Number(number)) if (1..=text.first_row.len().max(headings.len())).contains(&number) => {
                Ok(Some(number - 1))
            }
            Some(Column::Number(number)) => {
                bail!("`[columns] {role}` is {number}, but its columns count from 1 to {}", text.first_row.len())
            }
            Some(Column::Name(name)) => {
                let found = headings.iter().position(|heading| {
                    [&heading.text, &heading.name].iter().any(|text| text.eq_ignore_ascii_case(name))
                });
                found.map(Some).ok_or_else(|| Error::Invalid(format!("it has no column {name:?}, only {}", listed())))
            }
            None => column_for(&headings, role),
        };
        let position = find("x")?.zip(find("y")?).map(<[usize; 2]>::from);
        let others =
            map.keys().map(String::as_str).filter(|role| !["x", "y", "u", "v", "w", "valid", "invalid"].contains(role));
        let mut channels = Vec::new();
        for role in VELOCITY.into_iter().chain(others) {
            channels.extend(find(role)?.map(|column| (role.to_owned(), column)));
        }
        let has = |role: &str| channels.iter().any(|(name, _)| name == role);
        match position {
            Some(_) if has("u") && has("v") || map.keys().any(|role| has(role)) => {}
            None if is_named
                && points.is_none()
                && !(has("u") && has("v"))
                && headings.len() >= text.first_row.len() =>
            {
                let name = |heading: &Heading| {
                    if heading.text.contains(['[', '(']) { heading.name.clone() } else { heading.text.clone() }
                };
                channels = headings.iter().map(name).zip(0..).collect();
                // A column of words, such as a remark, is no sensor. One word in a column of numbers is a fault.
                channels.retain(|(name, column)| !name.is_empty() && text.has_numbers_in(*column));
            }
            _ if is_named => bail!("x, y, u and v are not all among its columns ({}); {MAP_ADVICE}", listed()),
            _ => bail!("its {} columns have no names; {MAP_ADVICE}", text.first_row.len()),
        }

        let flag = |(column, heading): (usize, &Heading)| match heading.role().as_str() {
            "valid" | "isvalid" | "vectortype" | "typevector" | "chc" => {
                Some((column, Flag::ValidFrom(f64::MIN_POSITIVE)))
            }
            "flag" if ["PIVview", "Tecplot"].contains(&format) => Some((column, Flag::ValidFrom(3.0))),
            "flag" | "flags" | "mask" | "masked" | "invalid" | "outlier" | "status" => Some((column, Flag::Invalid)),
            _ => None,
        };
        let mut flags = Vec::new();
        for (role, rule) in [("valid", Flag::ValidFrom(f64::MIN_POSITIVE)), ("invalid", Flag::Invalid)] {
            flags
                .extend(map.contains_key(role).then(|| find(role)).transpose()?.flatten().map(|column| (column, rule)));
        }
        if flags.is_empty() {
            flags.extend(headings.iter().enumerate().filter_map(flag));
        }
        let unit = |column: usize| headings.get(column)?.unit.as_deref();
        let velocity =
            channels.iter().filter(|(name, _)| ["u", "v"].contains(&name.as_str())).map(|(_, column)| unit(*column));
        Ok(Self {
            length_unit: common(position.into_iter().flatten().map(unit))?,
            velocity_unit: common(velocity)?,
            units: headings.iter().map(|heading| heading.unit.clone()).collect(),
            zeros_missing: format == "DaVis",
            remark: remark.filter(|_| map.is_empty()),
            format,
            position,
            channels,
            flags,
            points,
        })
    }
}

/// The unit of a pair of columns, if it is a known one.
fn common<'a, Unit: std::str::FromStr + PartialEq + std::fmt::Display>(
    units: impl Iterator<Item = Option<&'a str>>,
) -> Result<Option<Unit>> {
    let mut known = units.filter_map(|unit| unit?.parse::<Unit>().ok());
    match (known.next(), known.next()) {
        (Some(first), Some(second)) if first != second => {
            bail!("one component is in {first} and the other in {second}; export both in one unit")
        }
        (first, _) => Ok(first),
    }
}
