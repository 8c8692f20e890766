//! The rig file: what a user writes, before it is checked against the model and the machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::error::{Error, InFile, Result};
use crate::network::Endpoints;

const MAX_RIG_BYTES: u64 = 1 << 20;

/// A rig file's keys.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rig {
    pub model: PathBuf,
    pub name: Option<String>,
    pub stride: Option<usize>,
    pub rounds: Option<usize>,
    #[serde(default)]
    pub probes: Vec<(usize, usize)>,
    #[serde(default)]
    pub constants: BTreeMap<String, f32>,
    #[serde(default)]
    pub source: Vec<SourceKeys>,
    pub zenoh: Option<Endpoints>,
    #[serde(default)]
    pub record: Record,
    /// Part of the rig file's fixed format, for features that this version lacks; it says so.
    pub baseline: Option<PathBuf>,
    pub web: Option<Web>,
    pub adapt: Option<Adapt>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SourceKeys {
    pub kind: SourceKind,
    pub name: Option<String>,
    pub key: Option<String>,
    pub port: Option<String>,
    pub baud: Option<u32>,
    pub path: Option<PathBuf>,
    pub channels: Option<Vec<String>>,
    #[serde(default)]
    pub units: BTreeMap<String, String>,
    pub counter_bits: Option<u8>,
    pub silence_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SourceKind {
    Zenoh,
    Serial,
    File,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Record {
    pub enabled: bool,
    pub dir: PathBuf,
}

impl Default for Record {
    fn default() -> Self {
        Self { enabled: true, dir: "runs".into() }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Web {
    pub listen: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Adapt {
    pub enabled: Option<bool>,
}

impl Rig {
    /// The keys, with paths made relative to the working folder, and the file's text.
    pub fn read(path: &Path) -> Result<(Self, String)> {
        if std::fs::metadata(path).in_file(path)?.len() > MAX_RIG_BYTES {
            return Err(Error::file(path, "over 1 MiB, and so not a rig file"));
        }
        let text = std::fs::read_to_string(path)
            .map_err(|cause| Error::file(path, format!("cannot be read as UTF-8 text: {cause}")))?;
        let mut rig: Self = toml::from_str(&text).map_err(|error| Error::file(path, explain(&error, &text)))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let sources = rig.source.iter_mut().filter_map(|source| source.path.as_mut());
        let config = rig.zenoh.iter_mut().filter_map(|zenoh| zenoh.config.as_mut());
        for relative in [&mut rig.model, &mut rig.record.dir].into_iter().chain(sources).chain(config) {
            *relative = folder.join(&relative);
        }
        Ok((rig, text))
    }
}

/// The line at fault and the cause, with the likely cure.
fn explain(error: &toml::de::Error, text: &str) -> String {
    let cause = error.message().replace("field `", "key `").replace("unknown variant", "unknown kind");
    let Some(span) = error.span().filter(|span| span.end > 0) else { return cause };
    let number = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    let line: String = text.lines().nth(number).unwrap_or_default().trim().chars().take(100).collect();

    // serde quotes the unknown name first, and then the known ones.
    let mut quoted = cause.split('`').skip(1).step_by(2);
    let typed = quoted.next().filter(|_| cause.starts_with("unknown")).map(str::to_lowercase);
    let nearest = typed.as_deref().and_then(|typed| {
        quoted
            .map(|known| (strsim::jaro_winkler(typed, known), known))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|best| best.0 > 0.75)
    });
    let cure = match nearest {
        Some((_, known)) => format!("; did you mean `{known}`?"),
        None if typed.as_deref().is_some_and(|key| ["model", "stride", "rounds", "probes"].contains(&key)) => {
            "; this key belongs at the top, before the first `[section]`".into()
        }
        None if line == "[source]" => "; write `[[source]]`".into(),
        None if line.contains('\\') => "; put a Windows path in 'single quotes'".into(),
        None => String::new(),
    };
    format!("line {} ({line}): {cause}{cure}", number + 1)
}
