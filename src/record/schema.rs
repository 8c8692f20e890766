//! JSON schemas of the events, by which Foxglove knows what it can plot.
//!
//! Each key has one plain type, since Foxglove's reader takes no lists of types. Any value may be `null`.

use serde_json::{Map, Value, json};

const ERRORS: [&str; 8] =
    ["rmse", "mae", "max_error", "brmse", "frmse_low", "frmse_mid", "frmse_high", "persistence_rmse"];
const ADAPTED: [&str; 3] = ["adapted_rmse", "coverage", "interval"];
const TRAFFIC: [&str; 7] =
    ["seconds", "baseline_rmse", "frames_received", "frames_recorded", "frames_lost", "windows", "windows_skipped"];

fn object(numbers: &[&[&str]], texts: &[&str], lists: &[&str]) -> Value {
    let number = json!({"type": "number"});
    let keys = [(numbers.concat(), number.clone()), (texts.to_vec(), json!({"type": "string"}))];
    let keys = keys.into_iter().chain([(lists.to_vec(), json!({"type": "array", "items": number}))]);
    let properties: Map<_, _> =
        keys.flat_map(|(names, schema)| names.into_iter().map(move |name| (name.to_owned(), schema.clone()))).collect();
    json!({"type": "object", "properties": properties})
}

/// The main keys of the events of this kind.
pub(super) fn of(kind: &str) -> Value {
    match kind {
        "score" => {
            let by_lead = [
                "rmse_by_lead",
                "persistence_rmse_by_lead",
                "window_mean_rmse_by_lead",
                "dmd_rmse_by_lead",
                "adapted_rmse_by_lead",
            ];
            let mut score = object(&[&["frame", "values"], &ERRORS, &ADAPTED], &["event", "run"], &by_lead);
            score["properties"]["late"] = json!({"type": "boolean"});
            score["properties"]["channels"] =
                json!({"type": "array", "items": object(&[&ERRORS], &["name"], &["rmse_by_lead"])});
            score
        }
        "status" => {
            let own = ["learning", "disk_minutes", "forecast_ms", "latency_ms"];
            object(&[&TRAFFIC, &own, &ERRORS, &ADAPTED], &["event", "state"], &[])
        }
        "summary" => object(&[&TRAFFIC, &ERRORS, &ADAPTED], &["event", "state"], &["rmse_by_lead"]),
        "alert" => object(&[&["frame"]], &["event", "kind", "state", "source", "message"], &[]),
        "control" | "swap" => object(&[&["frame"]], &["event", "message"], &[]),
        "notice" => object(&[], &["event", "message"], &[]),
        _ => object(&[], &["event", "recording", "web", "device", "model_sha256"], &[]),
    }
}
