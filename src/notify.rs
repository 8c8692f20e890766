//! Alerts to a webhook, or to a program. Each receiver has a thread and a queue of its own, so that a
//! slow or dead one holds nothing up.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::error::{Error, Result, bail};
use crate::event::Encoded;
use crate::queue::{self, WhenFull};
use crate::threads;

/// What an argument of a command can stand for.
const KEYS: [&str; 7] = ["text", "message", "kind", "state", "frame", "source", "rig"];
const QUEUE_BYTES: usize = 64 << 10;
/// How long one delivery may take.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long the end of a run waits for deliveries.
const LINGER: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

/// Where alerts go.
#[derive(Debug, Clone)]
pub enum Receiver {
    /// A URL to post to. It often holds a secret, so no message repeats it.
    Webhook(String),
    /// A program and its arguments.
    Command(Vec<String>),
}

impl Receiver {
    /// Checks what can be checked without sending anything.
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Webhook(url) => {
                let is_web =
                    |uri: ureq::http::Uri| uri.host().is_some() && matches!(uri.scheme_str(), Some("http" | "https"));
                if !url.parse().is_ok_and(is_web) {
                    bail!("`webhook` must be a URL that starts with http:// or https://");
                }
            }
            Self::Command(words) => {
                let Some(program) = words.first() else { bail!("`command` needs a program") };
                let is_mistaken = |word: &&String| match word.strip_prefix('{').and_then(|word| word.strip_suffix('}'))
                {
                    Some(key) if key.chars().all(|c| c.is_ascii_alphabetic() || c == '_') => !KEYS.contains(&key),
                    _ => KEYS.iter().any(|key| word.contains(&format!("{{{key}}}"))),
                };
                if let Some(word) = words.iter().find(is_mistaken) {
                    bail!(
                        "`command`: {word:?} would be passed as it is; only a whole argument is replaced, and only {{{}}}",
                        KEYS.join("}, {")
                    );
                }
                which::which(program).map_err(|_| {
                    Error::Invalid(format!(
                        "`command`: no program {program:?} is found; give it and each argument as a string of its own"
                    ))
                })?;
            }
        }
        Ok(())
    }

    fn deliver(&self, alert: &Value) -> Result<(), String> {
        match self {
            Self::Webhook(url) => {
                post(url, alert).map_err(|cause| format!("the webhook did not take an alert: {cause}"))
            }
            Self::Command(words) => {
                execute(words, alert).map_err(|cause| format!("the alert's command failed: {cause}"))
            }
        }
    }
}

/// The settings of every request that this program makes.
pub(crate) fn client() -> ureq::config::ConfigBuilder<ureq::typestate::AgentScope> {
    #[allow(deprecated, reason = "zenoh builds this provider already, and a second one would leave it no default")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build();
    ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(TIMEOUT)).max_redirects(0)
}

fn post(url: &str, alert: &Value) -> Result<(), ureq::Error> {
    match client().build().new_agent().post(url).content_type("application/json").send(alert.to_string())?.status() {
        status if status.is_success() => Ok(()),
        status => Err(ureq::Error::StatusCode(status.as_u16())),
    }
}

fn execute(words: &[String], alert: &Value) -> std::io::Result<()> {
    // Only a whole argument is replaced: inside a script for a shell, the text would be run.
    let argument = |word: &String| match word.strip_prefix('{').and_then(|word| alert.get(word.strip_suffix('}')?)) {
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
        None => word.clone(),
    };
    let mut child = Command::new(&words[0])
        .args(words[1..].iter().map(argument))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()?;
    // The program need not read this, and it is smaller than a pipe's buffer.
    child.stdin.take().into_iter().for_each(|mut input| _ = writeln!(input, "{alert}"));
    let end = Instant::now() + TIMEOUT;
    while Instant::now() < end {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(std::io::Error::other(status.to_string())),
            None => std::thread::sleep(POLL),
        }
    }
    child.kill().and_then(|()| child.wait())?;
    Err(std::io::Error::other(format!("it was ended after {} s", TIMEOUT.as_secs())))
}

/// Hands alerts to the receivers.
pub struct Notifier {
    queues: Vec<queue::Sender<Arc<Encoded>>>,
    offered: AtomicU64,
    counts: Arc<Counts>,
    failures: mpsc::Receiver<String>,
}

#[derive(Default)]
struct Counts {
    delivered: AtomicU64,
    failed: AtomicU64,
}

impl Notifier {
    /// `rig` is the name that the alerts go out under.
    pub fn start(receivers: &[Receiver], rig: &str) -> Result<Self> {
        let (counts, (report, failures)) = (Arc::<Counts>::default(), mpsc::sync_channel(receivers.len()));
        let start = |receiver: &Receiver| {
            let (sender, mut alerts) = queue::bounded::<Arc<Encoded>>(QUEUE_BYTES);
            let (receiver, rig, counts, report) = (receiver.clone(), rig.to_owned(), counts.clone(), report.clone());
            threads::spawn("notify", move || {
                let mut was_failing = false;
                while let Some(encoded) = alerts.wait() {
                    let outcome = receiver.deliver(&payload(&encoded, &rig));
                    let failing = outcome.is_err();
                    outcome.err().filter(|_| !was_failing).into_iter().for_each(|cause| _ = report.try_send(cause));
                    if failing { &counts.failed } else { &counts.delivered }.fetch_add(1, Ordering::Relaxed);
                    was_failing = failing;
                }
            })
            .map(|_| sender)
        };
        Ok(Self { queues: receivers.iter().map(start).collect::<Result<_>>()?, offered: 0.into(), counts, failures })
    }

    /// Queues an alert for every receiver.
    pub fn alert(&self, encoded: &Arc<Encoded>) {
        self.offered.fetch_add(self.queues.len() as u64, Ordering::Relaxed);
        self.queues.iter().for_each(|queue| queue.send(encoded.clone(), encoded.json.len(), WhenFull::Drop));
    }

    /// Why a receiver has begun to fail, once for each time that it does.
    pub fn next_failure(&self) -> Option<String> {
        self.failures.try_recv().ok()
    }

    /// Deliveries that failed, or found their queue full.
    pub fn dropped(&self) -> u64 {
        self.counts.failed.load(Ordering::Relaxed) + self.queues.iter().map(queue::Sender::dropped).sum::<u64>()
    }

    /// Gives the queued alerts a moment. Returns how many deliveries were not made, for whatever reason.
    pub fn finish(&self) -> u64 {
        let undelivered = || self.offered.load(Ordering::Relaxed) - self.counts.delivered.load(Ordering::Relaxed);
        let end = Instant::now() + LINGER;
        while undelivered() > self.dropped() && Instant::now() < end {
            std::thread::sleep(POLL);
        }
        undelivered()
    }
}

/// The event, the rig's name, and one line under the key that chat services show.
fn payload(encoded: &Encoded, rig: &str) -> Value {
    let mut alert = serde_json::json!(encoded.event);
    let [kind, state, message] =
        ["kind", "state", "message"].map(|key| alert[key].as_str().unwrap_or_default().to_owned());
    (alert["rig"], alert["text"]) = (rig.into(), format!("wakecast {rig}: {kind} {state}: {message}").into());
    alert
}
