//! zenoh sessions that reach only what they are told to.
//!
//! zenoh's defaults listen on every interface and scout by multicast. Every session is opened here,
//! with those turned off.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;
use serde_json::json;
use zenoh::config::EndPoint;
use zenoh::key_expr::KeyExpr;
use zenoh::pubsub::Subscriber;
use zenoh::sample::{Sample, SampleKind};
use zenoh::{Config, Session, Wait};

use crate::error::{Error, InFile, Result, bail};
use crate::wire::MAX_MESSAGE_BYTES;

/// The start of every key that any wakecast publishes on.
pub const KEY_ROOT: &str = "wakecast";

/// Where a run listens unless it is told otherwise.
pub const DEFAULT_ENDPOINT: &str = "tcp/127.0.0.1:7447";

/// The most keys that a [`Presence`] follows.
const MAX_PRESENT: usize = 256;

/// Where a session listens, and what it connects to.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Endpoints {
    /// Such as `tcp/127.0.0.1:7447`.
    pub listen: Vec<String>,
    /// Other daemons, senders or routers.
    pub connect: Vec<String>,
    /// A zenoh configuration file, for TLS and access control.
    pub config: Option<PathBuf>,
}

impl Endpoints {
    /// For a sender or a worker. Told nothing, it connects to where a run listens by default.
    pub fn towards(mut connect: Vec<String>, config: Option<PathBuf>) -> Self {
        connect.extend((connect.is_empty() && config.is_none()).then(|| DEFAULT_ENDPOINT.into()));
        Self { listen: Vec::new(), connect, config }
    }

    /// Checks the endpoints and the file, and gives the configuration to open.
    pub fn configuration(&self) -> Result<Config> {
        for (key, endpoints) in [("listen", &self.listen), ("connect", &self.connect)] {
            let known = |endpoint: &EndPoint| {
                let has_port =
                    endpoint.address().as_str().rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
                has_port && ["tcp", "tls"].contains(&endpoint.protocol().as_str())
            };
            if let Some(bad) =
                endpoints.iter().find(|endpoint| !endpoint.parse().is_ok_and(|endpoint| known(&endpoint)))
            {
                bail!("`{key}`: \"{bad}\" is not a zenoh endpoint, such as \"tcp/127.0.0.1:7447\"");
            }
        }
        let defaults = Config::default();
        let mut config = match &self.config {
            Some(path) => Config::from_file(path).map_err(plain).in_file(path)?,
            None => defaults.clone(),
        };
        let ours = [
            ("listen/endpoints", json!(self.listen), !self.listen.is_empty()),
            ("connect/endpoints", json!(self.connect), !self.connect.is_empty()),
            ("scouting/multicast/enabled", json!(false), false),
            ("scouting/gossip/enabled", json!(false), false),
            ("connect/retry", json!({"period_init_ms": 100, "period_max_ms": 100}), false),
            // Above our own limit, so that an oversized message reaches us and is reported.
            ("transport/link/rx/max_message_size", json!(4 * MAX_MESSAGE_BYTES), false),
        ];
        for (key, value, given) in ours {
            // What the file says stands, but what it leaves out must not fall to zenoh's defaults.
            if given || config.get_json(key).ok() == defaults.get_json(key).ok() {
                config
                    .insert_json5(key, &value.to_string())
                    .map_err(|cause| Error::Invalid(format!("zenoh `{key}`: {}", plain(cause))))?;
            }
        }
        Ok(config)
    }

    /// Opens a session.
    pub fn open(&self) -> Result<Session> {
        let opened = zenoh::open(self.configuration()?).wait().map_err(unavailable);
        opened.map_err(|error| match &self.config {
            // zenoh does not tell a refusal from an absence.
            Some(path) => {
                Error::file(path, format!("{error} Is the router up, and are the certificate and the password right?"))
            }
            None => error,
        })
    }
}

/// Who is on the network, by zenoh's liveliness tokens.
pub struct Presence {
    /// The tokens, and how many have gone.
    roll: Arc<Mutex<(BTreeSet<String>, u64)>>,
    _subscriber: Subscriber<()>,
}

impl Presence {
    /// Follows the tokens that match `keys`.
    pub fn of(session: &Session, keys: String) -> Result<Self> {
        let roll = Arc::new(Mutex::new((BTreeSet::new(), 0)));
        let shared = roll.clone();
        let note = move |sample: Sample| {
            let (present, gone) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
            match sample.kind() {
                SampleKind::Put if present.len() < MAX_PRESENT => _ = present.insert(sample.key_expr().to_string()),
                SampleKind::Put => {}
                SampleKind::Delete => *gone += u64::from(present.remove(sample.key_expr().as_str())),
            }
        };
        let subscriber = session.liveliness().declare_subscriber(keys).history(true).callback(note).wait();
        Ok(Self { roll, _subscriber: subscriber.map_err(unavailable)? })
    }

    /// The first token that is `wanted`.
    pub fn find(&self, wanted: impl Fn(&String) -> bool) -> Option<String> {
        self.roll.lock().unwrap_or_else(PoisonError::into_inner).0.iter().find(|key| wanted(key)).cloned()
    }

    /// How many tokens there are, and how many have gone.
    pub fn counts(&self) -> (usize, u64) {
        let (present, gone) = &*self.roll.lock().unwrap_or_else(PoisonError::into_inner);
        (present.len(), *gone)
    }
}

/// Checks that `key` names one zenoh key, with no wildcard.
pub fn check_key(key: &str) -> Result<()> {
    if KeyExpr::try_from(key).is_err() || key.contains('*') {
        bail!(
            "\"{key}\" is not a zenoh key, such as \"rig/piv\": use no `*`, `?`, `#` or `$`, and no `/` at either end"
        );
    }
    Ok(())
}

/// A zenoh failure as ours.
pub fn unavailable(cause: zenoh::Error) -> Error {
    Error::Unavailable(format!("zenoh: {}", plain(cause)))
}

/// zenoh's message without the places in its source code.
fn plain(cause: zenoh::Error) -> String {
    let text = cause.to_string();
    let words: Vec<_> = text.split(' ').collect();
    let is_place = |index: usize| words.get(index).is_some_and(|word| word.contains(".rs:"));
    let kept =
        words.iter().enumerate().filter(|&(index, word)| !(is_place(index) || *word == "at" && is_place(index + 1)));
    kept.map(|(_, word)| *word).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_opened_or_scouted_unasked_even_with_a_file() {
        let file = tempfile::Builder::new().suffix(".json5").tempfile().unwrap();
        std::fs::write(&file, "{ transport: { auth: { usrpwd: { user: 'rig', password: 'secret' } } } }").unwrap();
        for config in [None, Some(file.path().to_owned())] {
            let opened = Endpoints { config: config.clone(), ..Endpoints::default() }.configuration().unwrap();
            assert_eq!(opened.get_json("listen/endpoints").unwrap(), "[]");
            assert_eq!(opened.get_json("scouting/multicast/enabled").unwrap(), "false");
            assert_eq!(opened.get_json("scouting/gossip/enabled").unwrap(), "false");
            assert_eq!(opened.get_json("transport/auth/usrpwd/user").unwrap() == "\"rig\"", config.is_some());
        }
    }
}
