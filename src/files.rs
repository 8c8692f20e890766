//! Writing a file so that it is whole or absent.

use std::path::Path;

use tempfile::TempPath;

use crate::error::{InFile, Result};

/// Has `write` fill a temporary file beside `path`, and renames it once it is on disk.
pub(crate) fn write_whole(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let temporary = temporary_beside(path)?;
    // safetensors puts a private file of its own in this one's place.
    let permissions = std::fs::metadata(&temporary).in_file(path)?.permissions();
    write(&temporary)?;
    // Some network shares have no permissions to set.
    let _ = std::fs::set_permissions(&temporary, permissions);
    commit(temporary, path)
}

/// The folder that holds `path`.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A new hidden file in the folder of `path`, which is deleted unless it is committed.
pub(crate) fn temporary_beside(path: &Path) -> Result<TempPath> {
    let folder = folder_of(path);
    std::fs::create_dir_all(folder).in_file(path)?;
    // `tempfile`'s own files are private to their owner; results are as readable as any other file.
    Ok(tempfile::Builder::new()
        .prefix(".wakecast-")
        .suffix(".partial")
        .make_in(folder, |name| std::fs::File::create_new(name))
        .in_file(path)?
        .into_temp_path())
}

/// Gives a finished temporary file its name, once it is on disk.
pub(crate) fn commit(temporary: TempPath, path: &Path) -> Result<()> {
    let written = std::fs::File::options().write(true).open(&temporary);
    written.and_then(|file| file.sync_all()).in_file(path)?;
    temporary.persist(path).in_file(path)
}

/// Unix goes on using an open file that nobody else will be able to open.
pub(crate) fn is_deleted(file: &std::fs::File) -> std::io::Result<bool> {
    #[cfg(unix)]
    return Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) == 0);
    #[cfg(not(unix))]
    file.metadata().map(|_| false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model");
        std::fs::write(&path, "old").unwrap();
        let result = write_whole(&path, |temporary| {
            std::fs::write(temporary, "half").unwrap();
            Err(Error::Invalid("stopped".into()))
        });
        assert!(result.is_err());
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
