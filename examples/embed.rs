//! The monitor inside another program: frames go in, and scores come out. It opens nothing and starts no thread.
//!
//!     cargo run --release --example embed -- models/cylinder.safetensors

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;

use wakecast::formats::Stream;
use wakecast::frame::Field;
use wakecast::model::{Backend, DeviceChoice, Forecaster, Model};
use wakecast::monitor::{Binding, Monitor, Responder, Settings};
use wakecast::wire::Message;

fn main() -> Result<(), Box<dyn Error>> {
    let model = Model::open(&PathBuf::from(std::env::args_os().nth(1).ok_or("name a model file")?))?;
    let task = &model.spec().task;
    let mut responder = Responder::new(Forecaster::new(&model, &Backend::fastest_on(DeviceChoice::Auto.open()?))?);

    let stream = Stream { channels: task.measured_inputs(), ..Stream::default() };
    let settings = Settings { stride: task.horizon, rounds: 1, probes: Vec::new() };
    let mut monitor = Monitor::new(task, &settings, Binding::new(task, &stream, &BTreeMap::new())?)?;

    for number in 0..50 {
        // Your acquisition goes here. This is a wave that travels downstream.
        let shape = (stream.channels.len(), task.grid.rows, task.grid.columns);
        let field = Field::from_shape_fn(shape, |(.., column)| 0.1 * (0.1 * (column as f32 - number as f32)).sin());
        monitor.push(Message::from_field(field.view(), number, f64::NAN)?, &[])?;

        // A request may be answered later, or on another thread, while more frames are pushed.
        while let Some(request) = monitor.next_request() {
            monitor.finish(responder.answer(request));
        }
        while let Some(score) = monitor.next_score() {
            println!("from frame {}: RMSE {:.4}", score.frame, score.breakdown.errors.rmse.unwrap_or(f64::NAN));
        }
    }
    println!("{} windows", monitor.findings().report.windows);
    Ok(())
}
