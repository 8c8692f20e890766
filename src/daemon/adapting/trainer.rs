//! `wakecast train` as a child process, which may fail or be killed without harm to the run.

use std::io::{Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use crate::error::{Error, InFile, Result};
use crate::formats::recording;
use crate::model::Backend;

/// What the recorder's clock and the disk's may differ by.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// How a run's recording is trained on.
pub struct Trainer {
    /// wakecast's binary.
    pub program: PathBuf,
    pub backend: Backend,
    /// The recording's folder.
    pub recording: PathBuf,
    /// Whether a tare, which may lie anywhere in the recording, bears on the frames.
    pub needs_all_files: bool,
}

/// The process is killed if this is dropped first.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Trainer {
    /// Fine-tunes `from` on these spans of the recorder's clock. `wait` lets some time pass, and may end it.
    pub(super) fn train(
        &self,
        [from, to]: [&Path; 2],
        (spans, updates, seed): (&[Range<u64>], usize, u64),
        mut wait: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let folder = crate::files::folder_of(to);
        std::fs::create_dir_all(folder).in_file(folder)?;
        let mut log = tempfile::tempfile_in(folder).in_file(folder)?;
        let spans_text: Vec<_> = spans.iter().map(|span| format!("{}..{}", span.start, span.end)).collect();
        let mut command = Command::new(&self.program);
        command.args(["train", "--background", "--received", &spans_text.join(",")]);
        command.args([format!("--updates={updates}"), format!("--seed={seed}")]);
        command.args(["--device", if self.backend.device().is_cpu() { "cpu" } else { "cuda" }]);
        // In full, so that no name can be taken for a flag.
        let full = |path: &Path| std::path::absolute(path).in_file(path);
        command.arg("--from").arg(full(from)?).arg("--output").arg(full(to)?).arg("--");
        command.args(self.files(spans.first().map_or(0, |span| span.start))?);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone().in_file(folder)?);
        // Its threads wait for each other, so with more than the cores to spare it would crawl.
        command.env("RAYON_NUM_THREADS", (rayon::current_num_threads() / 2).max(1).to_string());
        // Ctrl-C is for the run, which then ends this.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        #[cfg(windows)]
        std::os::windows::process::CommandExt::creation_flags(&mut command, 0x40 /* IDLE_PRIORITY_CLASS */);

        let mut child = Running(command.spawn().in_file(&self.program)?);
        let status = loop {
            match child.0.try_wait().in_file(&self.program)? {
                Some(status) => break status,
                None => wait()?,
            }
        };
        let mut said = String::new();
        log.rewind().and_then(|()| log.read_to_string(&mut said)).in_file(folder)?;
        let cause = said.lines().find_map(|line| line.strip_prefix("error: ")).map_or(status.to_string(), Into::into);
        if status.success() { Ok(()) } else { Err(Error::Unavailable(cause)) }
    }

    /// Those that may hold anything from this time on, so that the work does not grow with the run.
    fn files(&self, since: u64) -> Result<Vec<PathBuf>> {
        let since = SystemTime::UNIX_EPOCH + Duration::from_nanos(since).saturating_sub(CLOCK_SLACK);
        let is_old = |file: &PathBuf| file.metadata().and_then(|about| about.modified()).is_ok_and(|time| time < since);
        let recent: Vec<_> = recording::segments(&self.recording)?.into_iter().filter(|file| !is_old(file)).collect();
        Ok(if self.needs_all_files || recent.is_empty() { vec![self.recording.clone()] } else { recent })
    }
}
