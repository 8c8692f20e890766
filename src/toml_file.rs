//! Settings that users type.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Error, InFile, Result};

const MAX_BYTES: u64 = 1 << 20;

/// A file's keys, and its text. `top_keys` are those that belong before the first section.
pub(crate) fn read<T: DeserializeOwned>(path: &Path, top_keys: &[&str]) -> Result<(T, String)> {
    if std::fs::metadata(path).in_file(path)?.len() > MAX_BYTES {
        return Err(Error::file(path, "over 1 MiB, and so not a file of settings"));
    }
    let text = std::fs::read_to_string(path)
        .map_err(|cause| Error::file(path, format!("cannot be read as UTF-8 text: {cause}")))?;
    let keys = toml::from_str(&text).map_err(|error| Error::file(path, explain(&error, &text, top_keys)))?;
    Ok((keys, text))
}

/// The line at fault and the cause, with the likely cure.
fn explain(error: &toml::de::Error, text: &str, top_keys: &[&str]) -> String {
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
        None if typed.as_deref().is_some_and(|key| top_keys.contains(&key)) => {
            "; this key belongs at the top, before the first `[section]`".into()
        }
        None if ["[source]", "[mask]"].contains(&line.as_str()) => format!("; write `[{line}]`"),
        None if line.contains('\\') => "; put a Windows path in 'single quotes'".into(),
        None => String::new(),
    };
    format!("line {} ({line}): {cause}{cure}", number + 1)
}
