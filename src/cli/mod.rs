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
mod repair;
mod report;
mod run;
mod score;
mod show;
mod signals;
mod simulate;
mod status;
mod train;
mod training;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    Worker(worker::Worker),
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
    Repair(repair::Repair),
    Bench(bench::Bench),
    /// Print a script that completes commands and flags in a shell.
    Completions {
        /// The shell.
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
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
        Command::Worker(command) => command.execute(output),
        Command::Repair(command) => command.execute(output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "wakecast", &mut script);
            let script = String::from_utf8_lossy(&script).into_owned();
            output.result(&script, || script.clone())
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_in_the_manual_is_accepted() {
        let pages = ["README.md", "docs/*.md", "models/*.md"]
            .map(|pages| glob::glob(&format!("{}/{pages}", env!("CARGO_MANIFEST_DIR"))).unwrap());
        let mut count = 0;
        for page in pages.into_iter().flatten() {
            let text = std::fs::read_to_string(page.unwrap()).unwrap().replace("\\\n", " ");
            let blocks = text.split("```sh").skip(1).filter_map(|rest| rest.split("```").next());
            for line in blocks.flat_map(str::lines).map(str::trim).filter(|line| line.starts_with("wakecast ")) {
                let words =
                    shlex::split(line).unwrap().into_iter().take_while(|word| !["&", ">", "|"].contains(&&word[..]));
                assert_eq!(Arguments::try_parse_from(words).err().map(|error| error.to_string()), None, "{line}");
                count += 1;
            }
        }
        assert!(count > 40, "{count}");
    }
}
