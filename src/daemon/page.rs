//! The rig file's `[web]`, and the socket that it leads to.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;

use serde::Deserialize;

use super::rig::Rig;
use crate::error::{Error, Result, bail};

/// Where the page is served unless the rig file says otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8470";
const LEAST_TOKEN_CHARACTERS: usize = 16;

/// The keys of `[web]`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Web {
    enabled: Option<bool>,
    listen: Option<String>,
    pub token: Option<String>,
}

/// Where the page is served, and to whom.
#[derive(Debug, Clone)]
pub struct Page {
    /// The address.
    pub address: SocketAddr,
    /// What every request has to carry, if anything.
    pub token: Option<String>,
    /// Whether another port will do.
    is_default: bool,
}

impl Web {
    pub fn check(&self) -> Result<Option<Page>> {
        let listen = self.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
        let Some(address) = listen.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6))
        else {
            bail!("`listen`: {listen:?} is not an address, such as \"{DEFAULT_ADDRESS}\"");
        };
        let is_fit = |token: &String| {
            token.len() >= LEAST_TOKEN_CHARACTERS
                && token.chars().all(|character| character.is_ascii_alphanumeric() || "-_.~".contains(character))
        };
        let example = format!("token = \"{}\"", hex::encode(rand::random::<[u8; 16]>()));
        if self.enabled == Some(false) {
            return Ok(None);
        } else if self.token.as_ref().is_some_and(|token| !is_fit(token)) {
            bail!("`token` needs at least {LEAST_TOKEN_CHARACTERS} letters, digits, `-` or `_`, such as {example}");
        } else if self.token.is_none() && !address.ip().is_loopback() {
            bail!("others can reach {address}, so it needs a token, such as {example}");
        }
        Ok(Some(Page { address, token: self.token.clone(), is_default: self.listen.is_none() }))
    }
}

impl Page {
    /// That of a rig file, with the rig's name.
    pub fn of_rig(path: &Path) -> Result<(Self, String)> {
        let (rig, _) = Rig::read(path)?;
        match rig.web.clone().unwrap_or_default().check().map_err(|error| error.about(path))? {
            Some(page) => Ok((page, rig.name_at(path)?)),
            None => Err(Error::file(path, "`[web] enabled` is false, so the run takes no commands")),
        }
    }

    /// Returns the socket, and what to say if it is not where it usually is.
    pub(super) fn bind(&self) -> Result<(TcpListener, Option<String>)> {
        let refusal = |cause| {
            let address = self.address;
            Error::Unavailable(format!(
                "the page cannot be served on {address}: {cause}; set `[web] listen` to another"
            ))
        };
        match TcpListener::bind(self.address) {
            Err(_) if self.is_default => {
                let notice = format!("{DEFAULT_ADDRESS} is taken, so the page is on another port; set `[web] listen`");
                TcpListener::bind((self.address.ip(), 0)).map(|listener| (listener, Some(notice))).map_err(refusal)
            }
            outcome => outcome.map(|listener| (listener, None)).map_err(refusal),
        }
    }
}
