//! The rig file: what a user writes, before it is checked against the model and the machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::page::Web;
use super::{Adapt, Alerting};
use crate::error::{Result, bail};
use crate::join::JoinBy;
use crate::kernels::Precision;
use crate::network::Endpoints;
use crate::record::Keep;
use crate::toml_file;

/// A rig file's keys.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rig {
    pub model: PathBuf,
    pub name: Option<String>,
    pub stride: Option<usize>,
    pub rounds: Option<usize>,
    #[serde(default)]
    pub precision: Precision,
    #[serde(default)]
    pub workers: bool,
    #[serde(default)]
    pub probes: Vec<(usize, usize)>,
    #[serde(default)]
    pub constants: BTreeMap<String, f32>,
    #[serde(default)]
    pub source: Vec<SourceKeys>,
    pub zenoh: Option<Endpoints>,
    #[serde(default)]
    pub record: Record,
    pub baseline: Option<PathBuf>,
    pub operating_point: Option<String>,
    #[serde(default)]
    pub alerts: Alerting,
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
    pub format: Option<SerialFormat>,
    pub columns: Option<Vec<String>>,
    pub listen: Option<String>,
    pub path: Option<PathBuf>,
    pub skip_existing: Option<bool>,
    pub join: Option<JoinBy>,
    pub join_offset: Option<f64>,
    pub channels: Option<Vec<String>>,
    #[serde(default)]
    pub units: BTreeMap<String, String>,
    pub calibration: Option<PathBuf>,
    pub counter_bits: Option<u8>,
    pub silence_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SourceKind {
    Zenoh,
    Serial,
    Tcp,
    Folder,
    File,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SerialFormat {
    Binary,
    Text,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Record {
    pub enabled: bool,
    pub dir: PathBuf,
    pub max_gigabytes: Option<f64>,
    pub seconds_around_alerts: Option<f64>,
}

impl Default for Record {
    fn default() -> Self {
        Self { enabled: true, dir: "runs".into(), max_gigabytes: None, seconds_around_alerts: None }
    }
}

impl Record {
    pub fn keep(&self) -> Result<Keep> {
        if self.max_gigabytes.is_some_and(|limit| limit.is_nan() || limit <= 0.0) {
            bail!("`[record] max_gigabytes` must be positive");
        } else if self.seconds_around_alerts.is_some_and(|seconds| !(0.1..=3600.0).contains(&seconds)) {
            bail!("`[record] seconds_around_alerts` must be from 0.1 to 3600");
        }
        Ok(Keep {
            bytes: self.max_gigabytes.map_or(u64::MAX, |gigabytes| (gigabytes * 1e9) as u64),
            around_alerts: self.seconds_around_alerts.map(Duration::from_secs_f64),
        })
    }
}

impl Rig {
    /// The keys, with paths made relative to the working folder, and the file's text.
    pub fn read(path: &Path) -> Result<(Self, String)> {
        let (mut rig, text): (Self, _) = toml_file::read(
            path,
            &["model", "stride", "rounds", "precision", "workers", "probes", "baseline", "operating_point"],
        )?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let sources = rig.source.iter_mut().flat_map(|source| source.path.iter_mut().chain(&mut source.calibration));
        let config = rig.zenoh.iter_mut().filter_map(|zenoh| zenoh.config.as_mut());
        for relative in
            [&mut rig.model, &mut rig.record.dir].into_iter().chain(sources).chain(config).chain(&mut rig.baseline)
        {
            *relative = folder.join(&relative);
        }
        rig.alerts.resolve(folder);
        // The text goes into recordings, which get shared, and whoever has a webhook's address can post to it.
        let secrets = rig.alerts.webhook.iter().chain(rig.web.iter().flat_map(|web| &web.token));
        let text = secrets
            .filter(|secret| !secret.is_empty())
            .fold(text, |text, secret| text.replace(secret, "(not recorded)"));
        Ok((rig, text))
    }

    /// The rig's name, if its file is at `path`.
    pub fn name_at(&self, path: &Path) -> Result<String> {
        let stem = || safe_name(&path.file_stem().unwrap_or_default().to_string_lossy());
        self.name.clone().map_or_else(|| Ok(stem()), check_name)
    }
}

fn is_safe(character: char) -> bool {
    character.is_alphanumeric() || "-_".contains(character)
}

/// Names become zenoh keys and file names.
pub(super) fn check_name(name: String) -> Result<String> {
    if name.is_empty() || !name.chars().all(is_safe) {
        bail!("the name {name:?} may hold only letters, digits, `-` and `_`");
    }
    Ok(name)
}

pub(super) fn safe_name(text: &str) -> String {
    text.replace(|character| !is_safe(character), "-")
}
