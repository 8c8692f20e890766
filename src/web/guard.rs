//! Who is answered.
//!
//! Another site in the same browser can send requests here. It cannot read the answers, since none allows it to,
//! unless it has its own name resolve to this machine: hence the check of `Host`. It cannot send JSON without asking
//! first, and browsers say where a request comes from.

use std::net::IpAddr;

use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode, header};
use subtle::ConstantTimeEq;

/// A status, and the cause in words.
pub(super) type Refusal = (StatusCode, String);

pub(super) fn admit(request: &Parts, given: Option<&str>, token: Option<&str>) -> Result<(), Refusal> {
    let text = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = text(header::HOST.as_str()).unwrap_or_default();
    let origin = text(header::ORIGIN.as_str()).map(|origin| origin.split_once("://").map_or("", |(_, host)| host));
    // Following a link to the page shows it to the user alone.
    let is_link =
        request.method == Method::GET && request.uri.path() == "/" && text("sec-fetch-dest") == Some("document");
    let is_foreign = !is_link && matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"));
    if is_foreign || origin.is_some_and(|origin| !origin.eq_ignore_ascii_case(host)) {
        return Err((StatusCode::FORBIDDEN, "requests from other sites are refused".into()));
    }
    let given = text(header::AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer ")).or(given);
    match token {
        Some(token) if bool::from(token.as_bytes().ct_eq(given.unwrap_or_default().as_bytes())) => Ok(()),
        Some(_) => Err((StatusCode::UNAUTHORIZED, "this takes the rig file's `[web] token`".into())),
        None if is_loopback(host) => Ok(()),
        None => {
            Err((StatusCode::FORBIDDEN, "without a `[web] token`, only localhost and 127.0.0.1 are answered".into()))
        }
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
