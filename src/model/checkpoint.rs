//! Reads what `torch.save` writes: a zip of one pickle and the tensors' storages.
//!
//! The pickle is parsed into plain data and nothing in it is ever called.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use candle_core::pickle::{Object, Stack};
use half::{bf16, f16};
use ndarray::{ArrayViewD, IxDyn, ShapeBuilder};
use serde_json::Value;

use super::Weights;
use super::spec::too_many_values;
use crate::error::{Error, InFile, Result, bail};

const MAX_PICKLE_BYTES: u64 = 64 << 20;
const MAX_NESTING: usize = 64;
/// Bounds the work of unpickling, where a few bytes can ask for an object to be doubled.
const MAX_OBJECT_VISITS: usize = 400_000_000;
/// A copy takes memory as well as time, so it counts as this many visits.
const COPY_COST: usize = 32;

/// Where training scripts put the tensors, beside losses and optimiser state.
const STATE_KEYS: [&str; 4] = ["model_state_dict", "state_fp16", "state_dict", "model"];

pub(super) struct Checkpoint {
    archive: zip::ZipArchive<BufReader<File>>,
    folder: String,
    root: Object,
    /// The storage last read.
    bytes: Vec<u8>,
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self> {
        let mut archive = zip::ZipArchive::new(BufReader::new(File::open(path).in_file(path)?)).map_err(|cause| {
            Error::file(path, format!("not a whole `torch.save` file of PyTorch 1.6 or later ({cause})"))
        })?;
        let folder = archive.file_names().flatten().find_map(|name| Some(name.strip_suffix("data.pkl")?.to_owned()));
        let folder =
            folder.ok_or_else(|| Error::file(path, "a zip file, but not one of `torch.save`: it has no data.pkl"))?;
        let mut pickle = Vec::new();
        let entry = archive.by_name(&format!("{folder}data.pkl")).in_file(path)?;
        if entry.size() > MAX_PICKLE_BYTES {
            return Err(Error::file(path, format!("data.pkl exceeds the limit of {} MiB", MAX_PICKLE_BYTES >> 20)));
        }
        entry
            .take(MAX_PICKLE_BYTES)
            .read_to_end(&mut pickle)
            .map_err(|cause| Error::file(path, format!("data.pkl: {cause}")))?;
        let root = unpickle(&pickle).map_err(|cause| Error::file(path, format!("data.pkl cannot be read: {cause}")))?;
        Ok(Self { archive, folder, root, bytes: Vec::new() })
    }

    fn state_dict(&self) -> &Object {
        STATE_KEYS.iter().find_map(|key| entry(&self.root, key)).unwrap_or(&self.root)
    }

    /// The arguments that neuraloperator saves with a network. A class or function gives its name.
    pub fn constructor(&self) -> Option<BTreeMap<String, Value>> {
        let Object::Dict(entries) = self.state_dict() else { return None };
        // PyTorch keeps versions of its own under the same name.
        let candidates = entries.iter().filter(|(key, _)| *key == Object::Unicode("_metadata".into()));
        let Object::Dict(arguments) =
            candidates.map(|(_, value)| value).find(|value| entry(value, "n_modes").is_some())?
        else {
            return None;
        };
        Some(arguments.iter().filter_map(|(key, value)| Some((key.clone().unicode().ok()?, as_json(value)))).collect())
    }

    /// Every tensor of the network. An entry that is not a readable tensor is an error.
    pub fn state(&mut self) -> Result<BTreeMap<String, Weights>> {
        let Object::Dict(entries) = self.state_dict().clone() else {
            bail!("holds no state dict: save `model.state_dict()`, not the model itself");
        };
        let mut tensors = BTreeMap::new();
        for (key, value) in entries {
            let Object::Unicode(name) = key else { bail!("the state dict has a key that is not text") };
            if name != "_metadata" {
                let tensor = self.tensor(&value).map_err(|cause| Error::Invalid(format!("`{name}`: {cause}")))?;
                // `DataParallel` and `torch.compile` wrap a network, and prefix its names.
                tensors.insert(name.trim_start_matches("module.").trim_start_matches("_orig_mod.").to_owned(), tensor);
            }
        }
        Ok(tensors)
    }

    /// The tensors of a file that holds a bare tuple or list of them.
    pub fn tuple(&mut self) -> Result<Vec<Weights>> {
        let (Object::Tuple(items) | Object::List(items)) = self.root.clone() else {
            bail!("holds no tuple of tensors")
        };
        let tensors = items.iter().enumerate();
        tensors
            .map(|(index, item)| self.tensor(item).map_err(|cause| Error::Invalid(format!("item {index}: {cause}"))))
            .collect()
    }

    fn tensor(&mut self, object: &Object) -> Result<Weights, String> {
        let view = View::of(object).ok_or_else(|| {
            format!("not a dense tensor; a state dict is looked for at the top, and under {}", STATE_KEYS.join(", "))
        })?;
        let name = format!("{}data/{}", self.folder, view.storage);
        self.bytes.clear();
        let mut entry = self.archive.by_name(&name).map_err(|cause| format!("{name}: {cause}"))?;
        entry.read_to_end(&mut self.bytes).map_err(|cause| format!("{name}: {cause}"))?;
        view.gather(&self.bytes)
    }
}

fn entry<'a>(dict: &'a Object, key: &str) -> Option<&'a Object> {
    let Object::Dict(entries) = dict else { return None };
    entries.iter().find(|(name, _)| matches!(name, Object::Unicode(name) if name == key)).map(|(_, value)| value)
}

fn as_json(object: &Object) -> Value {
    match object {
        Object::None => Value::Null,
        Object::Bool(value) => (*value).into(),
        Object::Int(value) => (*value).into(),
        Object::Long(value) => (*value).into(),
        Object::Float(value) => (*value).into(),
        Object::Unicode(text) | Object::Class { class_name: text, .. } => text.as_str().into(),
        Object::Tuple(items) | Object::List(items) => items.iter().map(as_json).collect(),
        Object::Reduce { callable, .. } | Object::Build { callable, .. } => as_json(callable),
        _ => "an object".into(),
    }
}

/// Steps candle's unpickler, which sets no limits of its own.
fn unpickle(mut bytes: &[u8]) -> Result<Object, String> {
    let (mut stack, mut visits) = (Stack::empty(), 0);
    loop {
        let copies = match bytes {
            [b'X', a, b, c, d, rest @ ..] if u32::from_le_bytes([*a, *b, *c, *d]) as usize > rest.len() => {
                return Err("a string runs past the end".into());
            }
            [0x8a, 9..=255, ..] => return Err("it holds an integer of more than 64 bits".into()),
            [0x80, protocol @ 4..=255, ..] => {
                return Err(format!("it uses pickle protocol {protocol}; save with the default, 2"));
            }
            [opcode, ..] => b"hjqr".contains(opcode),
            [] => return Err("it ends early".into()),
        };
        let brief = |cause: candle_core::Error| {
            cause.to_string().lines().next().unwrap_or_default().chars().take(100).collect()
        };
        if stack.read(&mut bytes).map_err::<String, _>(brief)? {
            return stack.finalize().map_err(brief);
        }
        let size = stack.stack().last().map_or(Some(0), |top| measure(top, MAX_NESTING));
        visits +=
            size.ok_or(format!("it nests deeper than {MAX_NESTING} levels"))? * if copies { COPY_COST } else { 1 };
        if visits > MAX_OBJECT_VISITS {
            return Err("it unfolds into too many objects".into());
        }
    }
}

/// An object's size in objects, unless it nests deeper than `depth`.
fn measure(object: &Object, depth: usize) -> Option<usize> {
    let inner = |object| measure(object, depth.checked_sub(1)?);
    Some(
        1 + match object {
            Object::Tuple(items) | Object::List(items) => items.iter().map(inner).sum::<Option<usize>>()?,
            Object::Dict(entries) => {
                entries.iter().map(|(key, value)| Some(inner(key)? + inner(value)?)).sum::<Option<usize>>()?
            }
            Object::Reduce { callable, args } | Object::Build { callable, args } => inner(callable)? + inner(args)?,
            Object::PersistentLoad(id) => inner(id)?,
            Object::Unicode(text) => text.len() / size_of::<Object>(),
            Object::Class { module_name, class_name } => (module_name.len() + class_name.len()) / size_of::<Object>(),
            _ => 0,
        },
    )
}

/// A tensor as PyTorch describes it: a strided window on a storage.
struct View<'a> {
    class: &'a str,
    storage: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
    /// PyTorch conjugates and negates lazily, by a flag.
    conjugate: bool,
    negative: bool,
}

impl<'a> View<'a> {
    fn of(object: &'a Object) -> Option<Self> {
        let Object::Reduce { callable, args } = object else { return None };
        let (Object::Class { class_name, .. }, Object::Tuple(args)) = (&**callable, &**args) else { return None };
        match (class_name.as_str(), &args[..]) {
            ("_rebuild_parameter" | "_rebuild_parameter_with_state", [tensor, ..]) => Self::of(tensor),
            (
                "_rebuild_tensor_v2",
                [Object::PersistentLoad(id), offset, Object::Tuple(shape), Object::Tuple(strides), rest @ ..],
            ) => {
                let Object::Tuple(id) = &**id else { return None };
                let [_, Object::Class { class_name: class, .. }, Object::Unicode(storage), ..] = &id[..] else {
                    return None;
                };
                let size = |object: &Object| usize::try_from(object.clone().int_or_long().ok()?).ok();
                let flag = |key| rest.get(2).and_then(|flags| entry(flags, key)) == Some(&Object::Bool(true));
                Some(Self {
                    class,
                    storage,
                    offset: size(offset)?,
                    shape: shape.iter().map(size).collect::<Option<_>>()?,
                    strides: strides.iter().map(size).collect::<Option<_>>()?,
                    conjugate: flag("conj"),
                    negative: flag("neg"),
                })
            }
            _ => None,
        }
    }

    fn gather(mut self, storage: &[u8]) -> Result<Weights, String> {
        fn decode<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
            bytes.as_chunks::<N>().0.iter().map(|&bytes| value(bytes)).collect()
        }
        let numbers = match self.class {
            "FloatStorage" | "ComplexFloatStorage" => decode(storage, f32::from_le_bytes),
            "DoubleStorage" | "ComplexDoubleStorage" => decode(storage, |bytes| f64::from_le_bytes(bytes) as f32),
            "HalfStorage" => decode(storage, |bytes| f16::from_le_bytes(bytes).to_f32()),
            "BFloat16Storage" => decode(storage, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            "LongStorage" => decode(storage, |bytes| i64::from_le_bytes(bytes) as f32),
            other => return Err(format!("its type, {other}, is not supported")),
        };
        let complex = self.class.starts_with("Complex");
        if complex {
            self.offset = self.offset.saturating_mul(2);
            self.strides = self.strides.iter().map(|stride| stride.saturating_mul(2)).chain([1]).collect();
            self.shape.push(2);
        }
        let outside = || format!("its shape {:?} does not fit its storage of {} values", self.shape, numbers.len());
        if self.shape.len() != self.strides.len() || too_many_values(self.shape.iter().copied()) {
            return Err(outside());
        }
        let layout = IxDyn(&self.shape).strides(IxDyn(&self.strides));
        let view =
            ArrayViewD::from_shape(layout, numbers.get(self.offset..).ok_or_else(outside)?).map_err(|_| outside())?;
        let whole = view.is_standard_layout() && view.len() == numbers.len();
        let mut values = if whole { numbers } else { view.iter().copied().collect() };
        if complex && self.conjugate {
            values.iter_mut().skip(1).step_by(2).for_each(|imaginary| *imaginary = -*imaginary);
        }
        if self.negative {
            values.iter_mut().for_each(|value| *value = -*value);
        }
        Ok(Weights { shape: self.shape, values })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_pickle_that_nests_or_doubles_without_end_is_refused() {
        let nested = [b"N".as_slice(), &[0x85; 100_000], b"."].concat();
        assert!(unpickle(&nested).unwrap_err().contains("nests deeper"));
        let doubling = [b"N".as_slice(), &b"q\0h\0\x86".repeat(60), b"."].concat();
        assert!(unpickle(&doubling).unwrap_err().contains("too many objects"));
    }

    proptest! {
        #![proptest_config(crate::seeded(2048))]

        #[test]
        fn any_run_of_opcodes_is_read_or_refused(
            bytes in prop::collection::vec(prop::sample::select(b"\x80\x02(N]})tRQbaesuqh\0\x01\x85\x86\x8aKXc\n\x09.".to_vec()), 0..40),
        ) {
            match unpickle(&bytes) {
                Ok(object) => prop_assert!(measure(&object, MAX_NESTING).is_some()),
                Err(cause) => prop_assert!(!cause.is_empty() && !cause.contains('\n')),
            }
        }
    }
}
