//! Checks a person's commands, and puts each among the messages of the source that it concerns.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::adapting::Roster;
use super::intake::Intake;
use crate::control::{Command, Control};
use crate::error::{Result, bail};

pub(super) struct Controller {
    intakes: Vec<Arc<Intake>>,
    monitored: usize,
    /// The channels of each source that may be tared.
    sensors: Vec<Vec<String>>,
    resume_at: Mutex<Option<Instant>>,
    roster: Option<Arc<Roster>>,
}

impl Controller {
    pub fn new(
        intakes: Vec<Arc<Intake>>,
        monitored: usize,
        sensors: Vec<Vec<String>>,
        roster: Option<Arc<Roster>>,
    ) -> Self {
        Self { intakes, monitored, sensors, resume_at: Mutex::default(), roster }
    }

    /// Waits for room in the queues, so the run's loop must not call it.
    pub fn give(&self, command: Command) -> Result<Control> {
        command.validate()?;
        let source = match &command {
            Command::Tare { channel, .. } => self.source_of(channel)?,
            _ => self.monitored,
        };
        match &command {
            Command::Pause { minutes } => {
                *self.resume_at() = Some(Instant::now() + Duration::from_secs_f64(60.0 * minutes))
            }
            Command::Resume {} => *self.resume_at() = None,
            Command::Swap { model } => self.roster()?.swap(model.trim().as_ref())?,
            Command::Undo {} => self.roster()?.undo()?,
            Command::Start { .. } | Command::Baseline {} => self.roster.iter().for_each(|roster| roster.release()),
            _ => {}
        }
        Ok(self.intakes[source].command(command))
    }

    /// The minutes that are left of a pause. Ends it when none are.
    pub fn mind_pause(self: &Arc<Self>, now: Instant) -> Option<f64> {
        if self.resume_at().take_if(|end| *end <= now).is_some() {
            let controller = self.clone();
            tokio::task::spawn_blocking(move || controller.give(Command::Resume {}));
        }
        self.resume_at().map(|end| (end - now).as_secs_f64() / 60.0)
    }

    fn roster(&self) -> Result<&Roster> {
        self.roster
            .as_deref()
            .map_or_else(|| bail!("swapping takes an `[adapt]` section in the rig file, and no `workers`"), Ok)
    }

    fn resume_at(&self) -> MutexGuard<'_, Option<Instant>> {
        self.resume_at.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn source_of(&self, channel: &String) -> Result<usize> {
        let all = self.sensors.concat().join(", ");
        match (0..self.sensors.len()).filter(|&source| self.sensors[source].contains(channel)).collect::<Vec<_>>()[..] {
            [source] => Ok(source),
            [] if all.is_empty() => bail!("this rig has no sensor to tare"),
            [] => bail!("{channel:?} is not one of the sensors, which are {all}"),
            _ => bail!("more than one source has a channel {channel:?}"),
        }
    }
}
