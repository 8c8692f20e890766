//! A run: sources, recorder, monitor, model and outputs, joined by bounded queues.
//!
//! ```text
//! source -> intake -> recorder
//!                  -> loop (monitor) <-> model
//!                          -> recorder, zenoh, page, terminal, webhook
//! ```
//!
//! With live sources nothing waits for anything after it: a full queue drops and counts. Files can wait,
//! so they do, and nothing is skipped.

mod adapting;
mod alerting;
mod controller;
mod forecasting;
mod intake;
mod machine;
mod outputs;
mod page;
mod plan;
mod rig;
mod run;
mod sources;
mod watch;

use std::sync::Arc;
use std::time::Instant;

use zenoh::Session;

use crate::error::{Error, Result};
use crate::event::{Encoded, Event, Ready};
use crate::formats::Stream;
use crate::formats::recording::{self, Manifest};
use crate::frame::{Grid, Sequencer};
use crate::model::Backend;
use crate::network::{DEFAULT_ENDPOINT, KEY_ROOT};
use crate::notify::Notifier;
use crate::publish::Publisher;
use crate::queue::{self, WhenFull};
use crate::record::{Preamble, Recorder};
use crate::source::{FileSource, FolderSource, SerialSource, Sink, Source, TcpSource, ZenohSource};
use crate::web::{About, Board, Server};
use crate::workers::{self, Workers};
pub use adapting::Adapt;
use adapting::{Roster, Trainer, Tuner};
pub use alerting::{Alerting, conditions_of};
use controller::Controller;
use forecasting::Forecasting;
use intake::Intake;
use outputs::Outputs;
pub use page::{DEFAULT_ADDRESS, Page};
pub use plan::{Plan, Purpose};
use run::{Arrivals, Run, Tutor, Watched};
pub use sources::{SourcePlan, Transport};
use watch::Watch;

/// Frames that may wait for the monitor: two seconds at the rates that it is built for.
const INPUT_QUEUE_BYTES: usize = 64 << 20;

/// Those that could as well wait on the disk.
const STORED_QUEUE_BYTES: usize = 4 << 20;

/// Runs until `stop` completes or a file source ends. Every event is sent to `viewer`, the summary last.
///
/// It blocks while it starts and while it closes, so give it the thread: call it from `block_on` of a
/// multi-threaded tokio runtime.
pub async fn run(
    mut plan: Plan,
    backend: Backend,
    viewer: queue::Sender<Arc<Encoded>>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (task, backend) = (plan.model.spec().task.clone(), plan.backend(&backend)?);
    let (leads, replay) = (task.horizon * plan.settings.rounds, plan.is_replay());
    let when_full = if replay { WhenFull::Wait } else { WhenFull::Drop };
    let frozen = (plan.model_path.clone(), plan.conditions.model_sha256.clone());
    let roster = plan
        .adapt
        .as_ref()
        .filter(|_| !plan.workers)
        .map(|_| Arc::new(Roster::new(frozen, task.clone(), backend.clone(), plan.folder.clone())));
    let mut forecasting = Forecasting::start(&plan.model, &backend, leads, roster.clone())
        .map_err(|error| error.about(&plan.model_path))?;
    let listener = plan.page.as_ref().map(Page::bind).transpose()?;
    let session = open_session(&mut plan)?;
    if let Some(session) = session.as_ref().filter(|_| plan.workers) {
        let key = workers::key_of(&plan.conditions.model_sha256, plan.conditions.precision);
        forecasting.workers = Some(Workers::new(session, key, task.clone(), plan.settings.rounds)?);
        forecasting.keeps_order = plan.adapt.is_some();
    }
    let zenoh = session
        .map(|session| Publisher::start(&session, &plan.prefix, leads).map(|publisher| (session, publisher)))
        .transpose()?;
    let recorder =
        plan.recordings.as_ref().map(|parent| Recorder::start(parent, preamble(&plan), plan.keep)).transpose()?;
    let notifier = Notifier::start(&plan.alerting.receivers(), &plan.name)?;
    let sensors = sensors(&plan);
    let about = About {
        rig: plan.name.clone(),
        model: preamble(&plan).manifest.model,
        source: plan.sources[plan.monitored].stream.name.clone(),
        scene: plan.scene.clone(),
        is_recorded: recorder.is_some(),
    };
    let board = listener.as_ref().map(|_| Board::new(about, &sensors).map(Arc::new)).transpose()?;
    let (episodes, sums) = Default::default();
    let outputs =
        Outputs { recorder, zenoh, notifier, viewer, when_full, episodes, board: board.clone(), server: None, sums };

    let ((inputs, live), (stored_inputs, stored)) =
        (queue::bounded(INPUT_QUEUE_BYTES), queue::bounded(STORED_QUEUE_BYTES));
    let (mut watched, mut intakes, mut sources) = (Vec::new(), Vec::new(), Vec::new());
    for (index, source) in plan.sources.iter().enumerate() {
        let is_sensor = source.stream.channels.iter().any(|name| task.inputs.contains(name));
        let intake = Arc::new(Intake {
            latest: Default::default(),
            source: index,
            channels: source.stream.channels.len(),
            grid: if index == plan.monitored {
                source.stream.measured_grid().or(Some(task.grid))
            } else {
                is_sensor.then_some(Grid { rows: 1, columns: 1 })
            },
            tally: Arc::default(),
            recorder: outputs.recorder.as_ref().map(|recorder| recorder.inlet.clone()),
            inputs: if source.transport.can_wait() { &stored_inputs } else { &inputs }.clone(),
            when_full: if source.transport.can_wait() { WhenFull::Wait } else { WhenFull::Drop },
        });
        intakes.push(intake.clone());
        watched.push(Watched {
            watch: Watch::new(&source.stream.name, source.silence, Instant::now()),
            tally: intake.tally.clone(),
            can_wait: source.transport.can_wait(),
            sequencer: (index != plan.monitored).then(|| Sequencer::new(source.stream.counter_bits)),
        });
        sources.push(start_source(
            &plan,
            &source.transport,
            outputs.zenoh.as_ref().map(|(session, _)| session),
            intake.into_sink(),
        )?);
    }

    let tareable = sensors.iter().map(|stream| stream.map(|stream| stream.channels.clone()).unwrap_or_default());
    let controller = Arc::new(Controller::new(intakes, plan.monitored, tareable.collect(), roster.clone()));
    let tuner = outputs
        .recorder
        .as_ref()
        .zip(roster)
        .and_then(|(recorder, roster)| start_tuner(&plan, &backend, recorder, roster));
    let dt = plan.frame_seconds.filter(|_| !replay);
    let mut run =
        Run::new((plan.monitor, plan.joiner), forecasting, (watched, controller.clone()), outputs, inputs, dt);
    run.tutor = tuner.transpose()?.map(Tutor::new);
    run.show_status();
    let outputs = &mut run.outputs;
    if let Some(((listener, notice), board)) = listener.zip(board) {
        let token = plan.page.and_then(|page| page.token);
        outputs.server =
            Some(Server::start(listener, token, board, Box::new(move |command| controller.give(command)))?);
        plan.warnings.extend(notice);
    }
    outputs.emit(Event::Ready(Ready {
        recording: outputs.recorder.as_ref().map(|recorder| recorder.folder.clone()),
        web: outputs.server.as_ref().map(|server| server.url.clone()),
        device: backend.to_string(),
        model_sha256: plan.conditions.model_sha256,
        baseline: plan.baseline_path.clone(),
        listen: plan.endpoints.map(|endpoints| endpoints.listen).unwrap_or_default(),
        publishes: outputs.zenoh.is_some().then_some(plan.prefix),
    }));
    plan.warnings.into_iter().for_each(|message| outputs.emit(Event::Notice { message }));
    run.until(stop, Arrivals { live, stored }, sources).await
}

/// For each source, its stream if its messages are, or may be, single readings.
fn sensors(plan: &Plan) -> Vec<Option<&Stream>> {
    let grid = |index, stream: &Stream| stream.measured_grid().or((index == plan.monitored).then_some(plan.scene.grid));
    let streams = plan.sources.iter().map(|source| &source.stream).enumerate();
    streams.map(|(index, stream)| grid(index, stream).is_none_or(|grid| grid.cells() == 1).then_some(stream)).collect()
}

fn start_tuner(plan: &Plan, backend: &Backend, recorder: &Recorder, roster: Arc<Roster>) -> Option<Result<Tuner>> {
    let (adapt, task) = (plan.adapt.as_ref().filter(|adapt| adapt.fine_tune)?, &plan.model.spec().task);
    let calibration = plan.sources[plan.monitored].stream.calibration.iter();
    let needs_all_files = calibration
        .flat_map(|calibration| calibration.channels.values())
        .any(|response| response.tare > 0)
        || sensors(plan).iter().flatten().flat_map(|stream| &stream.channels).any(|name| task.inputs.contains(name));
    let (program, recording) = (plan.trainer.clone(), recorder.folder.clone());
    Some(Tuner::start(adapt, Trainer { program, backend: backend.clone(), recording, needs_all_files }, roster))
}

fn open_session(plan: &mut Plan) -> Result<Option<Session>> {
    let Some(endpoints) = &plan.endpoints else { return Ok(None) };
    match endpoints.open() {
        Ok(session) => Ok(Some(session)),
        Err(error) if plan.zenoh_optional => {
            plan.warnings.push(format!(
                "nothing is published, since {DEFAULT_ENDPOINT} is taken; set `[zenoh] listen` ({error})"
            ));
            plan.endpoints = None;
            Ok(None)
        }
        Err(error) if endpoints.listen.is_empty() => Err(error),
        Err(error) => Err(Error::Unavailable(format!(
            "{error}; if another program has the port, set `[zenoh] listen` to another"
        ))),
    }
}

fn preamble(plan: &Plan) -> Preamble {
    let manifest = Manifest {
        format_version: recording::FORMAT_VERSION,
        wakecast_version: crate::VERSION.into(),
        only_around_alerts: plan.keep.around_alerts.is_some(),
        model: plan.model_path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        model_sha256: plan.conditions.model_sha256.clone(),
        model_format_version: plan.model.format_version(),
        grid: plan.model.spec().task.grid,
        window: plan.model.spec().task.window,
        horizon: plan.model.spec().task.horizon,
        stride: plan.settings.stride,
        rounds: plan.settings.rounds,
        constants: plan.conditions.constants.clone(),
        sources: plan.sources.iter().map(|source| source.stream.clone()).collect(),
        monitored: plan.monitored,
        run: None,
        scene: Some(plan.scene.clone()),
    };
    Preamble { manifest, rig_file: plan.rig_file.clone() }
}

fn start_source(plan: &Plan, transport: &Transport, session: Option<&Session>, sink: Sink) -> Result<Box<dyn Source>> {
    Ok(match transport {
        Transport::Zenoh(key) => {
            let keys = plan.sources.iter().filter_map(|source| match &source.transport {
                Transport::Zenoh(key) => Some(key.clone()),
                _ => None,
            });
            let session = session.expect("a zenoh source makes the session a must");
            Box::new(ZenohSource::start(session, key, keys.chain([KEY_ROOT.to_owned()]).collect(), sink)?)
        }
        Transport::Serial(port, baud, lines) => {
            Box::new(SerialSource::start(port.clone(), *baud, lines.clone(), sink)?)
        }
        Transport::Tcp(address) => Box::new(TcpSource::start(*address, sink)?),
        Transport::Folder(following) => Box::new(FolderSource::start((**following).clone(), sink)?),
        Transport::File(data) => Box::new(FileSource::start(data.clone(), sink)?),
    })
}
