//! The model file: safetensors, with f32 tensors under their PyTorch names, and the [`Spec`] as
//! JSON under the metadata key `wakecast`.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use safetensors::tensor::{Dtype, Metadata, TensorInfo, TensorView};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::blueprint::Blueprint;
use super::{Spec, Task};
use crate::error::{Error, InFile, Result, bail};
use crate::files::write_whole;

/// The version of a model file that needs nothing later.
const FORMAT_VERSION: u32 = 1;
/// That of one that is steady, takes logarithms or has a corrector. It is the newest that this wakecast reads.
const NEWEST_VERSION: u32 = 2;
const CORRECTOR_PREFIX: &str = "corrector.";
const METADATA_KEY: &str = "wakecast";
const MAX_HEADER_BYTES: u64 = 16 << 20;

/// One tensor, row-major. A complex tensor has a last axis of 2.
#[derive(Debug, Clone, PartialEq)]
pub struct Weights {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// As many as the shape has.
    pub values: Vec<f32>,
}

/// A valid [`Spec`], and exactly the tensors that it calls for.
pub struct Model {
    spec: Spec,
    store: Store,
}

enum Store {
    Memory(BTreeMap<String, Weights>),
    /// Read a tensor at a time: a forecaster keeps its own arrangement of the weights, and a
    /// second whole copy would double the memory.
    File {
        path: PathBuf,
        file: Mutex<File>,
        data_start: u64,
        index: Metadata,
    },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format_version: u32,
    #[serde(flatten)]
    content: T,
}

impl Model {
    /// Joins a description and its tensors.
    pub fn new(spec: Spec, tensors: BTreeMap<String, Weights>) -> Result<Self> {
        check_tensors(&spec, tensors.iter().map(|(name, tensor)| (name.as_str(), &tensor.shape[..])).collect())?;
        tensors.iter().try_for_each(|(name, tensor)| check_finite(name, &tensor.values))?;
        Ok(Self { spec, store: Store::Memory(tensors) })
    }

    /// Reads and checks a file's header. The tensors are read when they are needed.
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path).in_file(path)?;
        let (spec, index, data_start) = read_header(&mut file).map_err(|error| error.about(path))?;
        Ok(Self { spec, store: Store::File { path: path.to_owned(), file: Mutex::new(file), data_start, index } })
    }

    /// The description.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// The values of a tensor that the architecture names.
    pub fn tensor(&self, name: &str) -> Result<Cow<'_, [f32]>> {
        let missing = || Error::Invalid(format!("tensor `{name}` is missing"));
        match &self.store {
            Store::Memory(tensors) => Ok(Cow::Borrowed(&tensors.get(name).ok_or_else(missing)?.values)),
            Store::File { path, file, data_start, index } => {
                let (start, end) = index.info(name).ok_or_else(missing)?.data_offsets;
                let mut values = vec![0f32; (end - start) / size_of::<f32>()];
                {
                    let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                    file.seek(SeekFrom::Start(data_start + start as u64)).in_file(path)?;
                    file.read_exact(bytemuck::cast_slice_mut(&mut values)).in_file(path)?;
                }
                check_finite(name, &values).map_err(|error| error.about(path))?;
                Ok(Cow::Owned(values))
            }
        }
    }

    /// The tensors of the corrector that was saved with it; none as a rule.
    pub fn corrector(&self) -> Result<BTreeMap<String, Weights>> {
        let Store::File { index, .. } = &self.store else { return Ok(BTreeMap::new()) };
        let read = |(name, info): (String, &TensorInfo)| {
            let own = name.strip_prefix(CORRECTOR_PREFIX)?.to_owned();
            Some(self.tensor(&name).map(|values| (own, Weights { shape: info.shape.clone(), values: values.into() })))
        };
        index.tensors().into_iter().filter_map(read).collect()
    }

    /// Whether a corrector was saved with it.
    pub fn has_corrector(&self) -> bool {
        matches!(&self.store, Store::File { index, .. } if index.tensors().keys().any(|name| name.starts_with(CORRECTOR_PREFIX)))
    }

    /// The version of its file's format.
    pub fn format_version(&self) -> u32 {
        self.version_with(self.has_corrector())
    }

    fn version_with(&self, has_corrector: bool) -> u32 {
        let is_plain = !has_corrector && !self.spec.task.steady && self.spec.normaliser.logarithms.is_empty();
        if is_plain { FORMAT_VERSION } else { NEWEST_VERSION }
    }

    /// The SHA-256 of the file that the model was opened from, as `sha256sum` prints it.
    pub fn sha256(&self) -> Result<Option<String>> {
        let Store::File { path, file, .. } = &self.store else { return Ok(None) };
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        file.rewind().and_then(|()| sha256(&mut *file)).map(Some).in_file(path)
    }

    /// The same weights, described otherwise.
    pub fn described(mut self, provenance: BTreeMap<String, String>, dt: Option<f64>) -> Self {
        (self.spec.provenance, self.spec.task.dt) = (provenance, dt);
        self
    }

    /// A copy in memory.
    pub fn copied(&self) -> Result<Self> {
        self.for_task(self.spec.task.clone())
    }

    /// The same for another task that its tensors fit.
    pub fn for_task(&self, task: Task) -> Result<Self> {
        let read = |(name, shape): (String, _)| {
            Ok((self.tensor(&name)?.into_owned(), name)).map(|(values, name)| (name, Weights { shape, values }))
        };
        Self::new(Spec { task, ..self.spec.clone() }, self.spec.tensors().into_iter().map(read).collect::<Result<_>>()?)
    }

    /// Writes the model, whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.save_with(path, &BTreeMap::new())
    }

    /// The same, with a corrector's tensors.
    pub fn save_with(&self, path: &Path, corrector: &BTreeMap<String, Weights>) -> Result<()> {
        corrector.iter().try_for_each(|(name, tensor)| check_finite(name, &tensor.values))?;
        self.write(path, corrector, false)
    }

    /// Writes the weights as PyTorch's `load_state_dict` takes them: complex ones as complex, and
    /// with batch norm's counters. The description goes under the metadata key `wakecast_spec`.
    pub fn save_for_pytorch(&self, path: &Path) -> Result<()> {
        self.write(path, &BTreeMap::new(), true)
    }

    fn write(&self, path: &Path, corrector: &BTreeMap<String, Weights>, for_pytorch: bool) -> Result<()> {
        let format_version = self.version_with(!corrector.is_empty());
        let description = serde_json::to_string(&Versioned { format_version, content: &self.spec }).in_file(path)?;
        let (blueprint, tensors) = (self.spec.blueprint(), self.spec.tensors());
        let values = tensors.iter().map(|(name, _)| self.tensor(name)).collect::<Result<Vec<_>>>()?;
        let mut views = Vec::new();
        for ((name, mut shape), values) in tensors.into_iter().zip(&values) {
            let complex = for_pytorch && blueprint.as_ref().is_some_and(|blueprint| blueprint.is_spectral(&name));
            shape.truncate(shape.len() - usize::from(complex));
            views.push((
                name,
                TensorView::new(if complex { Dtype::C64 } else { Dtype::F32 }, shape, bytemuck::cast_slice(values))
                    .in_file(path)?,
            ));
        }
        for (name, Weights { shape, values }) in corrector {
            let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).in_file(path)?;
            views.push((format!("{CORRECTOR_PREFIX}{name}"), view));
        }
        for norm in
            blueprint.iter().flat_map(Blueprint::stages).filter_map(|dense| dense.norm.as_ref()).filter(|_| for_pytorch)
        {
            views.push((
                format!("{norm}.num_batches_tracked"),
                TensorView::new(Dtype::I64, Vec::new(), &[0; 8]).in_file(path)?,
            ));
        }
        let metadata =
            HashMap::from([(if for_pytorch { "wakecast_spec" } else { METADATA_KEY }.to_owned(), description)]);
        write_whole(path, |temporary| safetensors::serialize_to_file(views, Some(metadata), temporary).in_file(path))
    }
}

pub(super) fn sha256(mut reader: impl Read) -> std::io::Result<String> {
    let (mut hasher, mut block) = (Sha256::new(), vec![0; 1 << 18]);
    loop {
        match reader.read(&mut block)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&block[..count]),
        }
    }
}

fn read_header(file: &mut File) -> Result<(Spec, Metadata, u64)> {
    const FOREIGN: &str = "not a wakecast model; `wakecast import` makes one from a PyTorch checkpoint";
    let invalid = |cause: &dyn std::fmt::Display| Error::Invalid(format!("the model's header is damaged: {cause}"));
    let mut length = [0; 8];
    if file.read_exact(&mut length).is_err() || u64::from_le_bytes(length) > MAX_HEADER_BYTES {
        bail!("{FOREIGN}");
    }
    let mut header = vec![0; u64::from_le_bytes(length) as usize];
    file.read_exact(&mut header).map_err(|cause| invalid(&cause))?;
    let index: Metadata = serde_json::from_slice(&header).map_err(|cause| invalid(&cause))?;
    let Some(description) = index.metadata().as_ref().and_then(|metadata| metadata.get(METADATA_KEY)) else {
        bail!("{FOREIGN}");
    };
    let Versioned::<()> { format_version, .. } = serde_json::from_str(description).map_err(|cause| invalid(&cause))?;
    if format_version > NEWEST_VERSION {
        bail!(
            "the model is of format {format_version}, and this wakecast reads up to {NEWEST_VERSION}: upgrade wakecast"
        );
    }
    let spec: Spec = serde_json::from_str(description).map_err(|cause| invalid(&cause))?;

    let tensors = index.tensors();
    let network = tensors.iter().filter(|(name, _)| !name.starts_with(CORRECTOR_PREFIX));
    check_tensors(&spec, network.map(|(name, info)| (name.as_str(), &info.shape[..])).collect())?;
    if let Some((name, info)) = tensors.iter().find(|(_, info)| info.dtype != Dtype::F32) {
        bail!("tensor `{name}` is {}, not F32", info.dtype);
    }
    let data_start = (length.len() + header.len()) as u64;
    let (found, expected) =
        (file.metadata().map_err(|cause| invalid(&cause))?.len(), data_start + index.data_len() as u64);
    if found != expected {
        bail!("the file has {found} bytes, but its header announces {expected}: it is cut short or damaged");
    }
    Ok((spec, index, data_start))
}

fn check_tensors(spec: &Spec, mut found: BTreeMap<&str, &[usize]>) -> Result<()> {
    spec.validate()?;
    for (name, expected) in spec.architecture.tensors(&spec.task) {
        match found.remove(name.as_str()) {
            None => bail!("tensor `{name}` is missing"),
            Some(shape) if shape != expected => bail!("tensor `{name}` has shape {shape:?}; expected {expected:?}"),
            Some(_) => {}
        }
    }
    match found.keys().next() {
        Some(name) => bail!("tensor `{name}` has no place in {}", spec.architecture),
        None => Ok(()),
    }
}

fn check_finite(name: &str, values: &[f32]) -> Result<()> {
    // Without an early exit, so that it vectorises.
    if !values.iter().fold(true, |finite, value| finite & value.is_finite()) {
        bail!("tensor `{name}` holds NaN or infinity");
    }
    Ok(())
}
