//! Why a command, or the start of a run, failed.
//!
//! Faults that a run survives are not errors: a bad message is a [`crate::wire::BadMessage`], and
//! a dead device is a [`crate::source::Link`] state.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A failure, worded for the person who has to mend it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be read or written, or holds the wrong thing.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file at fault.
        path: PathBuf,
        /// What was found, and what was expected.
        cause: String,
    },
    /// Settings or data that do not fit together.
    #[error("{0}")]
    Invalid(String),
    /// A GPU, serial port, socket or thread is not available.
    #[error("{0}")]
    Unavailable(String),
    /// The work was asked to stop.
    #[error("interrupted")]
    Interrupted,
    /// A tensor operation failed.
    #[error("tensor operation failed: {0}")]
    Tensor(#[from] candle_core::Error),
}

/// The result of anything that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Blames `path`.
    pub fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }

    /// Blames `path`, unless the error has a culprit already.
    pub fn about(self, path: &Path) -> Self {
        match self {
            Self::Invalid(cause) => Self::file(path, cause),
            other => other,
        }
    }
}

/// Attaches a file's name to another library's error.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::file(path, cause))
    }
}

/// Returns [`Error::Invalid`] with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::Error::Invalid(format!($($message)*)))
    };
}
pub(crate) use bail;
