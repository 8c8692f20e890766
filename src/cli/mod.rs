//! The command line. Results go to standard output, for people or with `--json` for programs;
//! notes and progress go to standard error.

mod bench;
mod calibrate;
mod check;
mod control;
mod coupled;
mod demo;
mod eval;
mod export;
mod import;
mod init;
mod inspect;
mod options;
mod play;
mod predict;
mod protocol;
mod report;
mod run;
mod score;
mod show;
mod signals;
mod simulate;
mod status;
mod train;
mod training;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use show::Output;

/// Forecasts a running flow experiment, scores each forecast as its frames arrive, and records the run.
#[derive(Parser)]
#[command(name = "wakecast", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON (for `run` and `demo`, one event a line).
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Run(run::Run),
    Control(control::Control),
    Init(init::Init),
    Check(check::Check),
    Calibrate(calibrate::Calibrate),
    Import(import::Import),
    Train(train::Train),
    Protocol(protocol::Protocol),
    Eval(eval::Eval),
    Predict(predict::Predict),
    Score(score::Score),
    Play(play::Play),
    Simulate(simulate::Simulate),
    Inspect(inspect::Inspect),
    Export(export::Export),
    Report(report::Report),
    Bench(bench::Bench),
}

/// Runs the command in the process's arguments. Exits with 1 if it fails, and 2 if it is mistyped.
pub fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let output = Output { json };
    let outcome = match command {
        Command::Demo(command) => command.execute(output),
        Command::Run(command) => return exit_code(command.execute(output)),
        Command::Control(command) => command.execute(output),
        Command::Report(command) => command.execute(output),
        Command::Init(command) => command.execute(output),
        Command::Check(command) => command.execute(output),
        Command::Calibrate(command) => command.execute(output),
        Command::Import(command) => command.execute(output),
        Command::Train(command) => command.execute(output),
        Command::Protocol(command) => command.execute(output),
        Command::Eval(command) => command.execute(output),
        Command::Predict(command) => command.execute(output),
        Command::Score(command) => command.execute(output),
        Command::Play(command) => command.execute(output),
        Command::Simulate(command) => command.execute(output),
        Command::Inspect(command) => command.execute(output),
        Command::Export(command) => command.execute(output),
        Command::Bench(command) => command.execute(output),
    };
    exit_code(outcome.map(|()| ExitCode::SUCCESS))
}

fn exit_code(outcome: crate::Result<ExitCode>) -> ExitCode {
    match outcome {
        Ok(code) => code,
        Err(error) => {
            show::note(format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}
