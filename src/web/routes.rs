//! What each address answers.

use std::sync::Arc;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode, header};
use serde::Deserialize;
use serde_json::json;

use super::document::{LIVE, LOGIN};
use super::guard::{Refusal, admit};
use super::{Board, Commander, prometheus};
use crate::event::{Event, Health};

const MAX_BODY_BYTES: usize = 32 << 10;
/// A run whose status is older than this many seconds is stuck.
const STUCK_SECONDS: f64 = 10.0;
const JSON: &str = "application/json";
const HTML: &str = "text/html; charset=utf-8";

pub(super) struct Site {
    pub token: Option<String>,
    pub board: Arc<Board>,
    pub commander: Commander,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Query {
    token: Option<String>,
    /// The rig that a command is meant for.
    rig: Option<String>,
    /// What the viewer has already.
    after: u64,
    lead: usize,
    channels: String,
    adapted: bool,
}

type Answer = (StatusCode, &'static str, Bytes);

fn bad(cause: impl ToString) -> Refusal {
    (StatusCode::BAD_REQUEST, cause.to_string())
}

impl Site {
    pub async fn answer(self: &Arc<Self>, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (request, body) = request.into_parts();
        let (status, kind, body) = match self.route(&request, body).await {
            Ok(answer) => answer,
            Err((status @ StatusCode::UNAUTHORIZED, _)) if request.uri.path() == "/" => {
                (status, HTML, LOGIN.as_str().into())
            }
            Err((status, cause)) => (status, JSON, json!({"error": cause}).to_string().into()),
        };
        let headers = [
            ("content-type", kind),
            ("cache-control", "no-store"),
            ("x-content-type-options", "nosniff"),
            ("x-frame-options", "DENY"),
            ("cross-origin-resource-policy", "same-origin"),
            ("cross-origin-opener-policy", "same-origin"),
            ("referrer-policy", "same-origin"),
        ];
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer"));
        let response = headers
            .into_iter()
            .chain(challenge)
            .fold(Response::builder(), |all, (name, value)| all.header(name, value));
        response.status(status).body(Full::new(body)).expect("the headers are fixed")
    }

    async fn route(self: &Arc<Self>, request: &Parts, body: Incoming) -> Result<Answer, Refusal> {
        let query: Query = serde_urlencoded::from_str(request.uri.query().unwrap_or_default()).map_err(bad)?;
        admit(request, query.token.as_deref(), self.token.as_deref())?;
        let (age, encoded) = self.board.latest_status();
        let Some((Event::Status(status), status_json)) =
            encoded.as_ref().map(|encoded| (&encoded.event, &encoded.json))
        else {
            return Err((StatusCode::SERVICE_UNAVAILABLE, "the run is starting".into()));
        };
        let ok = |kind, body: Vec<u8>| Ok((StatusCode::OK, kind, body.into()));
        match (request.method.as_str(), request.uri.path()) {
            ("GET" | "HEAD", "/") => Ok((StatusCode::OK, HTML, LIVE.as_str().into())),
            ("GET" | "HEAD", "/health") => {
                let code = if age < STUCK_SECONDS { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
                let state = if code.is_success() { Health::NAMES[status.state as usize] } else { "stuck" };
                Ok((code, JSON, json!({"state": state}).to_string().into()))
            }
            ("GET", "/metrics") => {
                ok(prometheus::CONTENT_TYPE, prometheus::exposition(self.board.rig(), status).into())
            }
            ("GET", "/api/status") => ok(JSON, status_json.clone().into()),
            ("GET", "/api/view") => ok(JSON, self.board.view(query.after)),
            ("GET", "/api/fields") => {
                let outputs: Vec<_> =
                    query.channels.split(',').take(2).map(str::parse).collect::<Result<_, _>>().map_err(bad)?;
                let fields = self.board.fields(query.after, (query.lead, query.adapted), &outputs).map_err(bad)?;
                let code = if fields.is_some() { StatusCode::OK } else { StatusCode::NO_CONTENT };
                Ok((code, "application/octet-stream", fields.unwrap_or_default().into()))
            }
            ("POST", "/api/control") => ok(JSON, self.command(request, query.rig, body).await?.into()),
            (_, "/api/control") => Err((StatusCode::METHOD_NOT_ALLOWED, "commands are sent by POST".into())),
            _ => Err((StatusCode::NOT_FOUND, "there is nothing at this address".into())),
        }
    }

    async fn command(
        self: &Arc<Self>,
        request: &Parts,
        rig: Option<String>,
        body: Incoming,
    ) -> Result<String, Refusal> {
        let own = self.board.rig();
        if !request.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(JSON.as_bytes())) {
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("a command needs `Content-Type: {JSON}`")));
        } else if let Some(rig) = rig.filter(|rig| rig != own) {
            return Err((StatusCode::CONFLICT, format!("this is the rig {own:?}, and not {rig:?}")));
        }
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|_| {
            (StatusCode::PAYLOAD_TOO_LARGE, format!("the command is cut short, or over {} KiB", MAX_BODY_BYTES >> 10))
        })?;
        let (command, site) = (serde_json::from_slice(&body.to_bytes()).map_err(bad)?, self.clone());
        let control =
            tokio::task::spawn_blocking(move || (site.commander)(command)).await.map_err(bad)?.map_err(bad)?;
        Ok(json!({"rig": own, "frame": control.frame, "message": control.message}).to_string())
    }
}
