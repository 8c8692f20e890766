//! `wakecast eval`

use std::path::{Path, PathBuf};

use super::options::{DataOptions, Forecasting, Probes, parse_count, protect_inputs};
use super::show::{self, Output, note, progress_bar};
use crate::adapt::Options;
use crate::daemon::{Alerting, conditions_of};
use crate::error::{InFile, Result, bail};
use crate::evaluate::Evaluation;
use crate::files::write_whole;
use crate::formats::{Part, Subset};
use crate::model::Model;
use crate::monitor::{Findings, Rival, Settings};
use crate::plot::Chart;

/// Score a model on stored data, exactly as a live run would, beside simple rivals.
#[derive(clap::Args)]
pub(super) struct Eval {
    /// The model file.
    model: PathBuf,
    /// HDF5, NPY or Arrow files, recordings, folders of them, or a RealPDEBench scenario.
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// Frames between forecasts [default: the model's horizon].
    #[arg(long, value_name = "N", value_parser = parse_count)]
    stride: Option<usize>,
    /// Feed the forecast back this many times in all.
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 1)]
    rounds: usize,
    /// Score only the windows that RealPDEBench's index files list for this.
    #[arg(long, value_enum, ignore_case = true, conflicts_with = "stride")]
    split: Option<Subset>,
    /// Also score the forecasts as the corrector of `[adapt]` makes them, learning as it goes.
    #[arg(long)]
    adapt: bool,
    /// Do so, and write the model with the corrector that this has warmed.
    #[arg(long, value_name = "MODEL")]
    save_corrector: Option<PathBuf>,
    /// Write the RMSE at each lead, of the model, its channels and the rivals.
    #[arg(long, value_name = "FILE.csv")]
    csv: Option<PathBuf>,
    /// Plot the RMSE against lead.
    #[arg(long, value_name = "FILE.svg", value_parser = parse_svg)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    probes: Probes,
    #[command(flatten)]
    reading: DataOptions,
    #[command(flatten)]
    forecasting: Forecasting,
}

fn parse_svg(text: &str) -> Result<PathBuf, &'static str> {
    text.to_lowercase().ends_with(".svg").then(|| text.into()).ok_or("plots are SVG, so the name has to end in .svg")
}

impl Eval {
    pub fn execute(self, output: Output) -> Result<()> {
        let model = Model::open(&self.model)?;
        let (task, mut data) = (&model.spec().task, self.reading.open(&self.data, Part::Real)?);
        for written in self.csv.iter().chain(&self.plot).chain(&self.save_corrector) {
            protect_inputs(
                written,
                data.iter().map(|trajectory| trajectory.path.as_path()).chain([self.model.as_path()]),
            )?;
        }
        let mut settings =
            Settings { stride: self.stride.unwrap_or(task.horizon), rounds: self.rounds, probes: self.probes.cells };
        if let Some(subset) = self.split {
            let frames = task.horizon.saturating_mul(self.rounds).saturating_add(task.offset());
            data = data
                .iter()
                .map(|trajectory| trajectory.listed_windows(subset, frames))
                .collect::<Result<Vec<_>>>()?
                .concat();
            // Each is one window long, and gets one forecast.
            settings.stride = frames;
            if data.is_empty() {
                bail!("the index files list no such window of {frames} frames");
            }
        }
        if let Some((stride, rounds)) =
            data[0].recorded_with().filter(|&live| self.stride.is_none() && live != (settings.stride, settings.rounds))
        {
            note(format!("note: `--stride {stride} --rounds {rounds}` would score this recording as its run did"));
        }
        let is_problem = data[0].problem().is_some();
        let mut evaluation = Evaluation::new(task, data, &settings, &self.reading.constants())?;
        if self.adapt || self.save_corrector.is_some() {
            evaluation.watch(|binding| {
                let (conditions, monitored) =
                    (conditions_of(task, &settings, binding), (binding, model.spec(), settings.stride));
                Alerting::default().watching(None, &conditions, monitored)
            })?;
            evaluation.adapt(&model, Options::default())?;
        }
        let forecaster = self.forecasting.load(&model, &self.model)?;
        let bar = progress_bar(evaluation.frames(), "frames");
        let findings = evaluation.run(forecaster, || bar.inc(1));
        drop(bar);
        evaluation.notes.iter().for_each(|text| note(format!("note: {text}")));
        let findings = findings?;
        let is_coupled =
            is_problem || task.is_soft_sensor() || findings.report.fields.iter().any(|field| field.collapsed);
        output.result(&findings, || {
            let fields = is_coupled.then(|| format!("\n\n{}", show::fields(&findings.report.fields)));
            show::findings(&findings) + &fields.unwrap_or_default()
        })?;
        if let Some((path, corrector)) = self.save_corrector.as_ref().zip(evaluation.into_corrector()) {
            if !corrector.has_learnt() {
                bail!("no window was sound, so there is no corrector to save");
            }
            model.save_with(path, &corrector.into_tensors())?;
            note(format!("wrote {}", path.display()));
        }
        self.csv.iter().try_for_each(|path| write_csv(&findings, path))?;
        self.plot.iter().try_for_each(|path| plot(&findings, path))
    }
}

fn write_csv(Findings { report, rivals, adapted, .. }: &Findings, path: &Path) -> Result<()> {
    // With a prefix, a spreadsheet never takes a channel's name for a formula.
    let mut columns = vec![("rmse".to_owned(), &report.breakdown.rmse_by_lead)];
    columns.extend(
        report.breakdown.channels.iter().map(|channel| (format!("rmse_{}", channel.name), &channel.rmse_by_lead)),
    );
    columns.extend(
        rivals.iter().map(|rival| {
            (format!("{}_rmse", rival.name.label().to_lowercase().replace(' ', "_")), &rival.rmse_by_lead)
        }),
    );
    columns.extend(adapted.iter().map(|errors| ("adapted_rmse".into(), &errors.adapted_rmse_by_lead)));
    write_whole(path, |temporary| {
        let mut writer = csv::Writer::from_path(temporary).in_file(path)?;
        writer
            .write_record(std::iter::once("lead").chain(columns.iter().map(|(name, _)| name.as_str())))
            .in_file(path)?;
        for lead in 0..report.breakdown.rmse_by_lead.len() {
            writer
                .serialize((lead + 1, columns.iter().map(|(_, values)| values[lead]).collect::<Vec<_>>()))
                .in_file(path)?;
        }
        writer.flush().in_file(path)
    })
}

fn plot(Findings { report, rivals, adapted, .. }: &Findings, path: &Path) -> Result<()> {
    let points = |values: &[Option<f64>]| {
        values.iter().zip(1..).filter_map(|(value, lead)| Some((f64::from(lead), (*value)?))).collect::<Vec<_>>()
    };
    let mut lines = vec![("model", points(&report.breakdown.rmse_by_lead))];
    lines.extend(adapted.iter().map(|errors| ("adapted", points(&errors.adapted_rmse_by_lead))));
    lines.extend(rivals.iter().map(|rival| (rival.name.label(), points(&rival.rmse_by_lead))));
    // DMD can grow without bound, and would flatten the other lines.
    let ceiling = lines
        .iter()
        .filter(|(name, _)| *name != Rival::Dmd.label())
        .flat_map(|(_, points)| points)
        .map(|point| 1.5 * point.1)
        .reduce(f64::max);
    let title = format!("Error against lead, over {} windows", report.windows);
    Chart { title: &title, axes: ["frames ahead", "RMSE"], lines, logarithmic: false, ceiling }.save(path)
}
