//! `wakecast control`

use std::path::PathBuf;

use serde_json::Value;

use super::show::Output;
use crate::control::Command;
use crate::daemon::{DEFAULT_ADDRESS, Page};
use crate::error::{Error, Result, bail};
use crate::{notify, web};

/// Tell a run that is going on to name itself, take a note, pause its alerts, learn a baseline, tare a sensor or swap its model.
#[derive(clap::Args)]
pub(super) struct Control {
    #[command(subcommand)]
    command: Command,
    /// The run's rig file, for its address and its token.
    #[arg(long, global = true, value_name = "RIG.toml")]
    rig: Option<PathBuf>,
    /// The address of its page [default: the rig file's, or http://127.0.0.1:8470]. WAKECAST_TOKEN may hold a token.
    #[arg(long, global = true)]
    url: Option<String>,
}

impl Control {
    pub fn execute(mut self, output: Output) -> Result<()> {
        self.command.validate()?;
        // The run has another working folder. A path that is not here may be one on its machine.
        if let Command::Swap { model } = &mut self.command
            && let Ok(path) = std::fs::canonicalize(&model)
        {
            *model = path.to_string_lossy().into_owned();
        }
        let (page, rig) = self.rig.as_deref().map(Page::of_rig).transpose()?.unzip();
        let own = page.as_ref().map_or(format!("http://{DEFAULT_ADDRESS}"), |page| web::url_of(page.address));
        let url = self.url.map_or(own, |url| if url.contains("://") { url } else { format!("http://{url}") });
        let (url, query) = url.split_once('?').unwrap_or((&url, ""));
        let token = query.strip_prefix("token=").map(str::to_owned).or(page.and_then(|page| page.token));

        let agent = notify::client().proxy(None).http_status_as_error(false).build().new_agent();
        let mut request =
            agent.post(format!("{}/api/control", url.trim_end_matches('/'))).query_pairs(rig.map(|rig| ("rig", rig)));
        if let Some(token) = token.or(std::env::var("WAKECAST_TOKEN").ok()) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let answer = request.content_type("application/json").send(serde_json::json!(self.command).to_string());
        let answer = answer.and_then(|mut answer| answer.body_mut().read_to_vec()).map_err(|cause| {
            Error::Unavailable(format!("no run answers at {url} ({cause}); give its live page as `--url`"))
        })?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        match [&answer["rig"], &answer["message"], &answer["error"]].map(Value::as_str) {
            [Some(rig), Some(message), _] => output.result(&answer, || format!("{rig}: {message}")),
            [.., Some(error)] => bail!("{url}: {error}"),
            _ => bail!("what answers at {url} is not wakecast"),
        }
    }
}
