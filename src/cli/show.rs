//! Results as text for people, or as JSON.

use std::fmt::Display;
use std::io::Write;

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::adapt::AdaptedErrors;
use crate::error::{Error, Result};
use crate::metrics::{Errors, FieldErrors, Report};
use crate::monitor::{Findings, RivalErrors};

/// Standard output.
#[derive(Clone, Copy)]
pub(super) struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `result` as JSON, or the text.
    pub fn result(self, result: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let unwritable = |cause: &dyn Display| Error::Unavailable(format!("the result cannot be printed: {cause}"));
        let text = if self.json { serde_json::to_string(result).map_err(|cause| unwritable(&cause))? } else { text() };
        match writeln!(std::io::stdout(), "{text}") {
            Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => Err(unwritable(&cause)),
            _ => Ok(()),
        }
    }
}

/// A line on standard error. If that is closed, there is nobody left to tell.
pub(super) fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// Shown on a terminal only, and gone when dropped.
pub(super) fn progress_bar(total: Option<usize>, unit: &str) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total as u64), format!("{{wide_bar}} {{pos}}/{{len}} {unit}, {{eta}} left {{msg}}"))
        }
        None => (ProgressBar::no_length(), format!("{{pos}} {unit} in {{elapsed}}")),
    };
    bar.with_style(ProgressStyle::with_template(&template).expect("the templates are fixed"))
        .with_finish(ProgressFinish::AndClear)
}

/// Four significant digits, or a dash for what could not be measured.
pub(super) fn number(value: impl Into<Option<f64>>) -> String {
    match value.into() {
        None => "-".into(),
        Some(0.0) => "0".into(),
        Some(value) if (1e-3..1e6).contains(&value.abs()) => {
            format!("{value:.*}", (3.0 - value.abs().log10().floor()).max(0.0) as usize)
        }
        Some(value) => format!("{value:.3e}"),
    }
}

/// Aligned columns, without rules.
pub(super) fn table<Row: IntoIterator<Item: ToString>>(rows: impl IntoIterator<Item = Row>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A row of a label and cells.
pub(super) fn row(label: &str, cells: impl IntoIterator<Item = String>) -> Vec<String> {
    std::iter::once(label.to_owned()).chain(cells).collect()
}

/// Every metric, and the RMSE of any adapted forecast and rivals.
pub(super) fn report(report: &Report, adapted: Option<&AdaptedErrors>, rivals: &[RivalErrors]) -> String {
    let breakdown = &report.breakdown;
    let columns: Vec<&Errors> =
        std::iter::once(&breakdown.errors).chain(breakdown.channels.iter().map(|channel| &channel.errors)).collect();
    let metric =
        |label: &str, pick: fn(&Errors) -> Option<f64>| row(label, columns.iter().map(|errors| number(pick(errors))));
    let mut pooled = vec![
        row("", std::iter::once("all".to_owned()).chain(breakdown.channels.iter().map(|channel| channel.name.clone()))),
        metric("RMSE", |errors| errors.rmse),
    ];

    pooled.extend([
        metric("fRMSE, low", |errors| errors.frmse_low),
        metric("fRMSE, mid", |errors| errors.frmse_mid),
        metric("fRMSE, high", |errors| errors.frmse_high),
        metric("boundary RMSE", |errors| errors.brmse),
        metric("mean absolute error", |errors| errors.mae),
        metric("largest error", |errors| errors.max_error),
    ]);
    let whole = [
        ("relative L2", report.rel_l2),
        ("R2", report.r2),
        ("kinetic energy error", report.ke_error),
        ("frequency error", report.frequency_error),
        ("RealPDEBench's fRMSE", report.realpde_frmse),
    ];
    let whole = whole.into_iter().chain(report.mvpe.map(|mvpe| ("mean error at probes", Some(mvpe))));
    pooled.extend(whole.map(|(label, value)| row(label, [number(value)])));

    let leads = breakdown.rmse_by_lead.len();
    let mut shown: Vec<_> = (0..6).map(|step| (step * (leads - 1)).div_ceil(5)).collect();
    shown.dedup();
    let by_lead = |label: &str, all: Option<f64>, values: &[Option<f64>]| {
        row(label, [all].into_iter().chain(shown.iter().map(|&lead| values[lead])).map(number))
    };
    let heading = row(
        "RMSE by frames ahead",
        ["all".to_owned()].into_iter().chain(shown.iter().map(|lead| (lead + 1).to_string())),
    );
    let mut ahead = vec![heading, by_lead("forecast", breakdown.errors.rmse, &breakdown.rmse_by_lead)];
    ahead.extend(adapted.map(|errors| by_lead("adapted", errors.adapted_rmse, &errors.adapted_rmse_by_lead)));
    ahead.extend(rivals.iter().map(|rival| by_lead(rival.name.label(), rival.rmse, &rival.rmse_by_lead)));
    let best =
        rivals.iter().filter_map(|rival| Some((rival.rmse?, rival.name.label()))).min_by(|a, b| a.0.total_cmp(&b.0));
    let verdict = best.zip(breakdown.errors.rmse).map(|((rival, name), own)| match own < rival {
        true => format!(
            "\n\nThe model's RMSE is {:.0} % below that of the best simple rival ({name}).",
            100.0 * (1.0 - own / rival)
        ),
        false => format!("\n\nThe model is NO BETTER than a simple rival ({name})."),
    });
    let intervals =
        adapted.and_then(coverage).map(|coverage| format!("\nOf the adapted forecast's values, {coverage}."));
    format!("{}\n\n{}{}{}", table(pooled), table(ahead), verdict.unwrap_or_default(), intervals.unwrap_or_default())
}

/// Multiphysics Bench's table, and a word on any field that has collapsed.
pub(super) fn fields(fields: &[FieldErrors]) -> String {
    let heading = ["RMSE", "relative", "largest", "boundary", "fRMSE, low", "mid", "high"].map(String::from);
    let own = |field: &FieldErrors| {
        let FieldErrors { rmse, rel_l2, max_error, brmse, frmse_low, frmse_mid, frmse_high, .. } = *field;
        row(&field.name, [rmse, rel_l2, max_error, brmse, frmse_low, frmse_mid, frmse_high].map(number))
    };
    let collapsed: Vec<_> = fields.iter().filter(|field| field.collapsed).map(|field| field.name.as_str()).collect();
    let verdict = collapse(&collapsed).map(|text| format!("\n\n{text}")).unwrap_or_default();
    table([row("mean of the samples", heading)].into_iter().chain(fields.iter().map(own))) + &verdict
}

/// What to say if the model has collapsed in these fields.
pub(super) fn collapse(fields: &[impl AsRef<str>]) -> Option<String> {
    let names: Vec<_> = fields.iter().map(AsRef::as_ref).collect();
    (!names.is_empty())
        .then(|| format!("The model has COLLAPSED: it gives nearly the same {} for every input.", names.join(", ")))
}

/// In words, once there have been intervals.
pub(super) fn coverage(errors: &AdaptedErrors) -> Option<String> {
    Some(format!(
        "{:.1} % were within their interval (±{} on average)",
        100.0 * errors.coverage?,
        number(errors.interval)
    ))
}

/// The metrics, and every count that is not zero.
pub(super) fn findings(findings: &Findings) -> String {
    let Findings { counts, sequence, .. } = findings;
    let windows = [
        (counts.windows_skipped, "skipped"),
        (counts.windows_incomplete, "without all their frames"),
        (counts.windows_failed, "failed"),
        (counts.windows_late, "forecast late"),
    ];
    let frames = [
        (sequence.frames_lost, "lost"),
        (sequence.frames_duplicated, "repeated"),
        (sequence.frames_reordered, "put back in order"),
        (sequence.frames_stray, "too far out of order"),
        (counts.frames_withheld, "without a valid value"),
        (sequence.restarts, "restarts of the counter"),
    ];
    let mut text = format!("windows: {} scored", findings.report.windows);
    text.extend(listed(&windows).map(|list| format!(", {list}")));
    text.extend(listed(&frames).map(|list| format!("\nframes: {list}")));
    text.extend(findings.bf16.map(|rounding| format!("\n{rounding}")));
    if findings.report.windows == 0 {
        text + "\nNOT SCORED: no window was complete"
    } else if findings.report.fields.is_empty() {
        text.replace("scored", "forecast") + "\nNOT SCORED: none of the model's outputs is measured"
    } else {
        format!("{text}\n\n{}", report(&findings.report, findings.adapted.as_ref(), &findings.rivals))
    }
}

/// The counts that are not zero, if any.
pub(super) fn listed(counts: &[(u64, &str)]) -> Option<String> {
    let parts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
