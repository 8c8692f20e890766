//! `wakecast worker`

use std::path::PathBuf;

use zenoh::Wait;

use super::options::Forecasting;
use super::show::{Output, note};
use super::signals::polling_for_stop;
use crate::error::Result;
use crate::model::Model;
use crate::network::Endpoints;
use crate::workers;

/// Forecast for runs on other machines, until Ctrl-C. They need `workers = true`, and the same model file.
#[derive(clap::Args)]
pub(super) struct Worker {
    /// The model file.
    model: PathBuf,
    /// A router, or where a run listens; may be repeated [default: tcp/127.0.0.1:7447, or as in `--config`].
    #[arg(long, value_name = "ENDPOINT")]
    connect: Vec<String>,
    /// A zenoh configuration file, for TLS and passwords.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    forecasting: Forecasting,
}

impl Worker {
    pub fn execute(self, output: Output) -> Result<()> {
        let (model, endpoints) = (Model::open(&self.model)?, Endpoints::towards(self.connect, self.config));
        endpoints.configuration()?;
        let mut forecaster = self.forecasting.load(&model, &self.model)?;
        forecaster.warm_up(model.spec().task.horizon)?;
        let hash = model.sha256()?.unwrap_or_default();
        let served = polling_for_stop(|stopped| {
            let session = endpoints.open()?;
            note(format!("the model's SHA-256 is {hash}"));
            let served = workers::serve(
                &session,
                &workers::key_of(&hash, self.forecasting.precision),
                forecaster,
                stopped,
                |state| note(state),
            );
            // This fails if a peer has stopped reading, which is its loss alone.
            let _ = session.close().wait();
            served
        })?;
        output.result(&served, || format!("forecast {} windows, and refused {}", served.windows, served.refused))
    }
}
