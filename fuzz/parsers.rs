//! Any bytes, to the parser that `PARSER` names. None may panic, hang or take much memory. See docs/architecture.md.

#![no_main]

use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use wakecast::calibration::Calibration;
use wakecast::formats::{self, table};
use wakecast::frame::Grid;
use wakecast::model::{Backend, DeviceChoice, Forecaster, ImportHints, Model, Task, import};
use wakecast::wire::Message;
use wakecast::wire::lines::{LineFormat, LineReader};
use wakecast::wire::serial::Deframer;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("PARSER names a parser"));
static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let saved = |name: &str| {
        let path = FOLDER.path().join(name);
        std::fs::write(&path, bytes).map(|()| path).unwrap()
    };
    match &PARSER[..] {
        "wire" => wire(bytes),
        "table" => drop(table::parse(bytes, &Default::default())),
        "pickle" => checkpoint(bytes),
        "model" => drop(model(&saved("model"))),
        "calibration" => drop(Calibration::read(&saved("calibration.toml"))),
        extension => drop(data(&saved(&format!("1.{extension}")))),
    }
});

fn wire(bytes: &[u8]) {
    drop(Message::parse(bytes.to_vec()).map(|message| message.field()));
    let columns = ["count", "a", "_", "b"].map(String::from).to_vec();
    let mut lines = LineReader::new(LineFormat { columns, grid: Grid { rows: 1, columns: 1 } }, 0);
    let mut packets = Deframer::default();
    for piece in bytes.chunks(37) {
        packets.feed(piece, drop);
        lines.feed(piece, drop);
    }
}

/// The bytes take the place of the pickle in a real checkpoint, since the archive's CRC would stop them otherwise.
fn checkpoint(pickle: &[u8]) {
    let real = include_bytes!("../tests/fixtures/awkward/bare.pth");
    let (mut real, path) =
        (zip::ZipArchive::new(std::io::Cursor::new(real)).unwrap(), FOLDER.path().join("checkpoint"));
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for index in 0..real.len() {
        let entry = real.by_index(index).unwrap();
        let name = entry.name().unwrap().into_owned();
        if name.ends_with("data.pkl") {
            archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(pickle).unwrap();
        } else {
            archive.raw_copy_file(entry).unwrap();
        }
    }
    std::fs::write(&path, archive.finish().unwrap().into_inner()).unwrap();
    let (grid, channels) = (Grid { rows: 5, columns: 4 }, vec!["u".to_owned(), "v".to_owned()]);
    let task = Task {
        window: 3,
        horizon: 3,
        steady: false,
        grid,
        inputs: channels.clone(),
        outputs: channels,
        unmeasured: Vec::new(),
        dt: None,
        extent: None,
        units: Default::default(),
    };
    drop(import(&path, None, task, &ImportHints::default()));
}

fn model(path: &Path) -> wakecast::Result<()> {
    let model = Model::open(path)?;
    model.corrector()?;
    // A larger grid is allowed, and only takes long.
    if model.spec().task.grid.cells() * model.spec().task.window < 10_000 {
        Forecaster::new(&model, &Backend::fastest_on(DeviceChoice::Cpu.open()?))?.warm_up(model.spec().task.horizon)?;
    }
    Ok(())
}

fn data(path: &Path) -> wakecast::Result<()> {
    formats::open(path)?.iter().take(4).try_for_each(|trajectory| trajectory.read(|_| Ok(())).map(drop))
}
