//! The pages, each one HTML file that loads nothing else. Only its own script and style are allowed to run.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

const STYLE: &str = include_str!("assets/style.css");
const DRAWING: [&str; 3] =
    [include_str!("assets/text.js"), include_str!("assets/chart.js"), include_str!("assets/field.js")];

pub(super) static LIVE: LazyLock<String> =
    LazyLock::new(|| document(include_str!("assets/live.html"), include_str!("assets/live.js"), "'self'"));
pub(super) static LOGIN: LazyLock<String> = LazyLock::new(|| document(include_str!("assets/login.html"), "", "'none'"));

/// A report that shows `data`.
pub(crate) fn report_document(data: &impl serde::Serialize) -> String {
    // Without `<`, no text in it can end the element.
    let json = serde_json::to_string(data).expect("reports have only text keys").replace('<', "\\u003c");
    let body = format!(
        "{}<script type=\"application/json\" id=\"data\">{json}</script>\n",
        include_str!("assets/report.html")
    );
    document(&body, include_str!("assets/report.js"), "'none'")
}

fn document(body: &str, script: &str, connections: &str) -> String {
    // Browsers hash the text after turning CRLF, which a checkout on Windows may have, into LF.
    let [style, script] = [STYLE.to_owned(), DRAWING.concat() + script].map(|text| text.replace('\r', ""));
    let [style_hash, script_hash] = [&style, &script].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'sha256-{style_hash}'; \
         script-src 'sha256-{script_hash}'; connect-src {connections}; img-src data:; base-uri 'none'; form-action 'self'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>wakecast</title>\n\
         <style>{style}</style>\n{body}<script type=\"module\">{script}</script>\n</html>\n"
    )
}
