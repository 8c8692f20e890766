//! A folder that grows by a file a frame.
//!
//! It is listed again and again, which works on a network share, where nothing tells of new files. Each
//! file is handed on once, in the order of the numbers, and only when it is whole. Files can wait, so
//! the sink may take as long as it likes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rayon::prelude::*;

use super::{Arrival, Link, Reported, Sink, Source};
use crate::calibration::{Columns, Measured, Velocity};
use crate::error::{Error, Result, bail};
use crate::formats::{Numbering, Place, Selection, read_picture};
use crate::threads::Background;
use crate::wire::{BadMessage, Message};

const LEAST_PAUSE: Duration = Duration::from_millis(10);
/// Listing takes at most one part in this many of the time.
const LISTING_SHARE: u32 = 5;
/// A missing number is waited for until files have come only in their order for this long.
const HOLE_PATIENCE: Duration = Duration::from_millis(700);
/// A file that may lack its end, like the one before it, is taken once it has not changed for this long...
const SETTLED: Duration = Duration::from_millis(300);
/// ...and any other after this long, which is also when one that cannot be read is reported.
const GIVE_UP: Duration = Duration::from_secs(2);
/// Files are parsed side by side, about this many cells at a time.
const BATCH_CELLS: usize = 1 << 18;

/// Which files to take, and what they have to be like.
#[derive(Debug, Clone)]
pub struct Following {
    /// The folder.
    pub selection: Selection,
    /// Whether to pass over the files that are there at the start.
    pub skip_existing: bool,
    /// Which columns hold what.
    pub columns: Columns,
    /// The channels to hand on.
    pub channels: Vec<String>,
    /// Their grid and units.
    pub measured: Measured,
}

/// Follows one folder.
pub struct FolderSource {
    shared: Arc<Shared>,
    link: Reported,
    _reader: Background,
}

#[derive(Default)]
struct Shared {
    waiting: AtomicU64,
    /// The run is ending, and nothing is waited for any more.
    hurry: AtomicBool,
}

impl FolderSource {
    /// Starts following.
    pub fn start(following: Following, sink: Sink) -> Result<Self> {
        let (folder, shared) = (following.selection.folder.display().to_string(), Arc::<Shared>::default());
        let quiet = Link::Up(format!("no new file appears in {folder}"));
        let (link, state) = (Reported::new(quiet.clone()), shared.clone());
        let mut existing = following.selection.names().unwrap_or_default();
        let found = (!following.skip_existing).then(|| std::mem::take(&mut existing).len()).filter(|&count| count > 0);
        let (reported, known) = (link.clone(), existing.into_iter().map(|name| (name, 0)).collect());
        let pool = rayon::ThreadPoolBuilder::new().thread_name(|index| format!("folder-{index}")).build();
        let pool = pool.map_err(|cause| Error::Unavailable(format!("cannot start the folder's threads: {cause}")))?;
        let reader = Background::spawn("folder", move |stopped| {
            if let Some(count) = found {
                sink(Arrival::Note(format!(
                    "{folder} holds {count} files already, which are read first; `skip_existing = true` passes over them"
                )));
            }
            let mut follower = Follower {
                following,
                sink,
                pool,
                known,
                listings: 0,
                unplaced: Vec::new(),
                numbering: None,
                pending: BTreeMap::new(),
                taken: BTreeMap::new(),
                overwritten: None,
                last: None,
                last_was_whole: true,
                disorder: Instant::now(),
                noted: false,
            };
            while !stopped() {
                let (hurry, start) = (state.hurry.load(Ordering::Relaxed), Instant::now());
                reported.set(&follower.list().err().unwrap_or(quiet.clone()));
                let pause = LEAST_PAUSE.max(start.elapsed() * LISTING_SHARE);
                let mut is_busy = true;
                while is_busy && !stopped() && (hurry || start.elapsed() < 20 * pause) {
                    is_busy = follower.deliver(hurry);
                    state.waiting.store(follower.pending.len() as u64, Ordering::Relaxed);
                }
                if hurry {
                    return (follower.sink)(Arrival::End(Ok(Vec::new())));
                }
                std::thread::sleep(if is_busy { Duration::ZERO } else { pause.saturating_sub(start.elapsed()) });
            }
        })?;
        Ok(Self { shared, link, _reader: reader })
    }
}

impl Source for FolderSource {
    fn link(&mut self, _silent: bool) -> Link {
        self.link.get()
    }

    fn waiting(&self) -> u64 {
        self.shared.waiting.load(Ordering::Relaxed)
    }

    fn wind_down(&self) -> bool {
        self.shared.hurry.store(true, Ordering::Relaxed);
        true
    }
}

/// A file's size and time.
type Stamp = Option<(u64, Option<SystemTime>)>;

struct Pending {
    name: String,
    /// What it was like when it was last read, and since when it has been so.
    tried: Option<(Stamp, Instant)>,
    /// Its frame and whether that is surely whole, or why it gave none.
    outcome: Option<Result<(Message, bool)>>,
    reported: bool,
}

struct Taken {
    name: String,
    stamp: Stamp,
    fingerprint: u32,
}

fn stamp_of(path: &Path) -> Stamp {
    std::fs::metadata(path).ok().map(|file| (file.len(), file.modified().ok()))
}

struct Follower {
    following: Following,
    sink: Sink,
    pool: rayon::ThreadPool,
    /// Every name that has been seen, and the listing that last had it.
    known: HashMap<String, u64>,
    listings: u64,
    /// Names from before the numbering could be told.
    unplaced: Vec<String>,
    numbering: Option<Numbering>,
    pending: BTreeMap<Place, Pending>,
    /// The files that have been handed on, as they were then.
    taken: BTreeMap<Place, Taken>,
    /// The latest of them that was found written anew.
    overwritten: Option<Place>,
    last: Option<Place>,
    last_was_whole: bool,
    /// When a file last came out of its order.
    disorder: Instant,
    /// Whether files of other names have been mentioned.
    noted: bool,
}

impl Follower {
    /// Takes in the new names, or says why there can be none.
    fn list(&mut self) -> Result<(), Link> {
        let folder = self.following.selection.folder.display();
        let names = self
            .following
            .selection
            .names()
            .map_err(|cause| Link::Down(format!("{folder} cannot be listed: {cause}")))?;
        self.listings += 1;
        for name in names {
            match self.known.get_mut(&name) {
                Some(listing) => *listing = self.listings,
                None => self
                    .unplaced
                    .extend([name.clone()].into_iter().inspect(|_| _ = self.known.insert(name.clone(), self.listings))),
            }
        }
        // A name that has gone and comes again is a new acquisition's.
        self.known.retain(|_, listing| *listing == self.listings);
        self.unplaced.retain(|name| self.known.contains_key(name));
        self.taken.retain(|_, file| self.known.contains_key(&file.name));
        if self.numbering.is_none() || self.known.len() == self.unplaced.len() && self.pending.is_empty() {
            self.numbering = Numbering::find(self.unplaced.iter().map(String::as_str))
                .map_err(|cause| Link::Garbled(format!("{folder}: {cause}")))?;
        }
        let Some(numbering) = &self.numbering else { return Ok(()) };
        let mut placed = Vec::new();
        // A new acquisition may write over the old files, from the first on.
        let later = self.overwritten.clone().map_or(Bound::Unbounded, Bound::Excluded);
        for start in [later, Bound::Unbounded] {
            let is_changed = |(place, file): &(&Place, &Taken)| {
                self.pending.contains_key(place)
                    || stamp_of(&self.following.selection.folder.join(&file.name)) != file.stamp
            };
            for (place, file) in self.taken.range((start, Bound::Unbounded)).take_while(is_changed) {
                placed.extend((!self.pending.contains_key(place)).then(|| (place.clone(), file.name.clone())));
                self.overwritten = Some(place.clone());
            }
        }
        for name in self.unplaced.drain(..) {
            match numbering.place(&name) {
                Some(place) => placed.push((place, name)),
                None if std::mem::replace(&mut self.noted, true) => {}
                None => (self.sink)(Arrival::Note(format!(
                    "{folder}: {name} is not named like the other files, and is passed over with any such"
                ))),
            }
        }
        let highest = self.pending.keys().next_back().cloned();
        let first_new = placed.iter().map(|(place, _)| place).min();
        if first_new.is_some_and(|first| highest.is_none_or(|highest| *first < highest)) {
            self.disorder = Instant::now();
        }
        self.pending.extend(
            placed
                .into_iter()
                .map(|(place, name)| (place, Pending { name, tried: None, outcome: None, reported: false })),
        );
        Ok(())
    }

    /// Hands on the next batch of files, as far as they are ready. Returns whether any was.
    fn deliver(&mut self, hurry: bool) -> bool {
        let batch = (BATCH_CELLS / self.following.measured.grid().map_or(1, |grid| grid.cells())).clamp(2, 256);
        let (following, next) = (&self.following, self.pending.iter_mut().take(batch).collect::<Vec<_>>());
        self.pool.install(|| next.into_par_iter().for_each(|((_, number), file)| file.attempt(following, *number)));

        let before = self.pending.len();
        while let more = self.pending.len() > 1
            && let Some(mut entry) = self.pending.first_entry()
        {
            let (run, number) = entry.key().clone();
            let follows = self.last.as_ref().is_some_and(|last| last.0 == run && last.1 + 1 == number);
            let (file, is_due) = (entry.get_mut(), follows || hurry || self.disorder.elapsed() > HOLE_PATIENCE);
            let Some((_, since)) = file.tried.filter(|_| is_due) else { break };
            let patience = if self.last_was_whole && !hurry { GIVE_UP } else { SETTLED };
            match &file.outcome {
                Some(Ok((_, whole))) if *whole || since.elapsed() > patience || hurry && more => {}
                Some(Err(error)) if since.elapsed() > GIVE_UP || hurry => {
                    if !std::mem::replace(&mut file.reported, true) {
                        (self.sink)(Arrival::Bad(BadMessage::File(error.to_string())));
                    }
                    // The newest file may yet be finished.
                    if !more {
                        break;
                    }
                }
                Some(Ok(_)) if hurry => {
                    std::thread::sleep(SETTLED);
                    return true;
                }
                _ => break,
            }
            let (place, Pending { name, tried, outcome, .. }) = entry.remove_entry();
            let frame = outcome.and_then(Result::ok);
            let fingerprint = frame.as_ref().map_or(0, |(message, _)| message.fingerprint());
            let before =
                self.taken.insert(place, Taken { name, stamp: tried.and_then(|(stamp, _)| stamp), fingerprint });
            if let Some((message, whole)) =
                frame.filter(|_| before.is_none_or(|before| before.fingerprint != fingerprint))
            {
                self.last_was_whole = whole;
                (self.sink)(Arrival::Message(message));
            }
            self.last = Some((run, number));
        }
        self.pending.len() < before
    }
}

impl Pending {
    /// Reads the file, unless it is as it was.
    fn attempt(&mut self, Following { selection, columns, channels, measured, .. }: &Following, number: i64) {
        let path = selection.folder.join(&self.name);
        let stamp = stamp_of(&path);
        let is_same = self.tried.is_some_and(|(before, _)| before == stamp);
        // A writer may hold it locked, and a share may be late to show its new size.
        if is_same && matches!(self.outcome, Some(Ok(_))) {
            return;
        }
        let read = || {
            let picture = read_picture(&path, columns)?;
            if let (None, Some(unit)) = (measured.velocity_unit, picture.measured.velocity_unit)
                && unit != Velocity::SI
            {
                bail!("its velocities are in {unit}, which no calibration declares; `wakecast init` writes one");
            }
            let whole = picture.whole;
            picture.into_frame(number, channels, measured).map(|message| (message, whole))
        };
        self.outcome = Some(read().map_err(|error| error.about(&path)));
        self.tried = self.tried.filter(|_| is_same).or(Some((stamp, Instant::now())));
    }
}
