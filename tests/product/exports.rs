//! Files from PIV packages and cameras: stored, through `init`, and as a folder grows.

#[cfg(unix)]
use std::io::Write;

use ndarray::{Array4, s};

use crate::support::*;

const HEADER: &str = "x [mm],y [mm],u [m/s],v [m/s]\n";
const FOLDER: &str = "[[source]]\nkind = 'folder'\npath = 'incoming'";

/// The rows of the test flow's frame, on points 2 mm apart.
fn rows(number: i64) -> Vec<String> {
    let field = field(GRID, number);
    let row = |(row, column): (usize, usize)| {
        format!("{},{},{},{}\n", 2 * column, 2 * row, field[[0, row, column]], field[[1, row, column]])
    };
    ndarray::indices((GRID.rows, GRID.columns)).into_iter().map(row).collect()
}

fn export(number: i64) -> String {
    HEADER.to_owned() + &rows(number).concat()
}

fn lab_with(folder: &str) -> Lab {
    let lab = Lab::new();
    std::fs::create_dir(lab.path(folder)).unwrap();
    lab
}

#[cfg(unix)]
fn follow(lab: &Lab, more: &str) -> Daemon {
    lab.start(&format!("zenoh.listen = ['{}']\n{FOLDER}\n{more}", free_endpoint()))
}

#[test]
fn stored_exports_come_in_numeric_order_with_a_gap_for_each_missing_or_unreadable_file() {
    let lab = lab_with("run");
    (1..=30).filter(|&number| number != 7).for_each(|number| lab.write(&format!("run/f{number}.csv"), export(number)));
    lab.write("run/f20.csv", export(20).replace("\n2,0,", "\n2,0,x"));
    lab.write("run/readme.txt", "the second day");
    let done = lab.command("eval model.safetensors run --json").output().unwrap();
    let (scores, notes): (serde_json::Value, _) =
        (serde_json::from_slice(&done.stdout).unwrap(), String::from_utf8(done.stderr).unwrap());
    assert_eq!((&scores["frames_lost"], &scores["windows"]), (&2.into(), &6.into()));
    assert!(notes.contains("f20.csv: line 3") && notes.contains("readme.txt"), "{notes}");
    assert_same_scores(&lab.json("eval model.safetensors run/f2?.csv"), &lab.offline_scores(21..30));
    lab.text("train run -o trained.safetensors --window 1 --width 4 --layers 1 --modes 2,2 --updates 30 --dt 0.01");
    let trained = lab.json("inspect trained.safetensors");
    assert_eq!((&trained["extent"]["x"][1], &trained["units"]["u"]), (&0.006.into(), &"m/s".into()));
    lab.write("B00001.vc7", [0; 64]);
    lab.refuses("inspect B00001.vc7", &["B00001.vc7", "lvpyio"]);
}

#[test]
fn one_vortex_saved_y_up_in_si_and_y_down_in_pixels_is_the_same_field_once_declared() {
    let lab = lab_with("si");
    let vortex = |number: i64, x: f64, y: f64| {
        let (dx, dy) = (x - 0.003 - 1e-4 * number as f64, y - 0.004);
        [-dy, dx].map(|arm| 300.0 * arm * (-(dx * dx + dy * dy) / 2e-5).exp())
    };
    // A pixel is 0.1 mm, the pulses are 0.5 ms apart, and the picture is 10 mm high.
    type Saved = fn([f64; 4]) -> [f64; 4];
    let ways: [(&str, &str, Saved); 4] = [
        ("si", "x [m],y [m],u [m/s],v [m/s]", |point| point),
        ("pixels", "x [px],y [px],u [px/frame],v [px/frame]", |[x, y, u, v]| {
            [x * 1e4, 100.0 - y * 1e4, u * 5.0, -v * 5.0]
        }),
        ("mixed", "x [px],y [px],u [m/s],v [m/s]", |[x, y, u, v]| [x * 1e4, 100.0 - y * 1e4, u, -v]),
        ("turned", "x [mm],y [mm],u [mm/s],v [mm/s]", |[x, y, u, v]| [-y * 1e3, x * 1e3, -v * 1e3, u * 1e3]),
    ];
    for ((folder, header, saved), number) in ways.into_iter().flat_map(|way| (0..40).map(move |number| (way, number))) {
        let point = |(row, column): (usize, usize)| {
            let (x, y) = (0.002 * column as f64, 0.002 * row as f64);
            saved([x, y, vortex(number, x, y)[0], vortex(number, x, y)[1]]).map(|value| value.to_string()).join(",")
                + "\n"
        };
        std::fs::create_dir_all(lab.path(folder)).unwrap();
        lab.write(
            &format!("{folder}/{number}.txt"),
            format!("{header}\n{}", ndarray::indices((5, 4)).into_iter().map(point).collect::<String>()),
        );
    }
    lab.text("train si -o vortex.safetensors --window 2 --width 4 --layers 1 --modes 2,2 --updates 60 --dt 0.01");
    let expected = lab.json("eval vortex.safetensors si")["rmse"].as_f64().unwrap();
    let assert_same = |data: &str| {
        let found = lab.json(&format!("eval vortex.safetensors {data}"))["rmse"].as_f64().unwrap();
        assert!((found / expected - 1.0).abs() < 1e-4, "{data}: {found}, not {expected}");
    };

    lab.refuses("eval vortex.safetensors pixels", &["px/frame", "`pulse_separation`"]);
    lab.refuses(
        "init pixels --model vortex.safetensors -o pixels.toml",
        &["--pixel-size", "--pulse-separation", "--y-axis"],
    );
    let init = "init pixels/0.txt --model vortex.safetensors -o pixels.toml --pixel-size 1e-4 --pulse-separation 5e-4 --y-axis down";
    lab.refuses(init, &["covers only 0 %", "--origin"]);
    assert!(
        !lab.path("pixels.toml").exists() && lab.text(&format!("{init} --origin 0,100 --rate 100")).contains("|####")
    );
    assert_same("pixels --calibration calibration/pixels.toml");
    assert_eq!(lab.json("check pixels.toml")["share_of_windows"], 1.0);
    lab.refuses(&format!("{init} --origin 0,100"), &["exists already"]);

    lab.write("mixed.toml", "measured.pixel_size = 1e-4\n[axes]\norigin = [0, 100]\nflip_y = true");
    assert_same("mixed --calibration mixed.toml");
    lab.write("turned.toml", "axes.rotation = 90");
    assert_same("turned --calibration turned.toml");
    lab.refuses("eval vortex.safetensors turned", &["turned", "of the model's grid"]);
    lab.refuses("eval vortex.safetensors pixels --calibration turned.toml", &["`[measured] pixel_size`"]);
}

#[test]
fn frames_are_thinned_to_the_models_rate_and_another_rate_is_refused() {
    let lab = lab_with("incoming");
    (0..90).for_each(|number| {
        lab.write(&format!("incoming/{number}.csv"), export(if number % 3 == 0 { number / 3 } else { 999 }))
    });
    lab.write("fast.toml", "measured.rate = 300");
    assert_same_scores(
        &lab.json("eval model.safetensors incoming --calibration fast.toml"),
        &lab.offline_scores(0..30),
    );
    // Half the size and half the speed leave the time step as it is, and double the values.
    lab.write(
        "scaled.toml",
        "measured.rate = 300\nscale = { length = 0.5, speed = 0.5 }\nchannels.u.gain = 0.5\nchannels.v.gain = 0.5",
    );
    assert_same_scores(
        &lab.json("eval model.safetensors incoming --calibration scaled.toml"),
        &lab.offline_scores(0..30),
    );
    lab.write("fast.toml", "measured.rate = 125");
    lab.write("rig.toml", format!("model = 'model.safetensors'\n{FOLDER}\ncalibration = 'fast.toml'"));
    lab.refuses("check rig.toml", &["125 Hz", "model's at 100 Hz"]);
}

#[test]
fn pictures_lose_their_dark_frame_and_are_cropped_and_binned() {
    let camera = wakecast::model::Task {
        inputs: names("intensity"),
        outputs: names("intensity"),
        unmeasured: Vec::new(),
        ..task(GRID)
    };
    let lab = Lab::with_model(camera, 4);
    let light = Array4::from_shape_fn((12, 5, 4, 1), |(time, row, column, _)| {
        (300 + 40 * ((time + 2 * row + 3 * column) % 7)) as f32
    });
    let dark = |cell: usize| 100 + cell as u16;
    let picture = |time: usize| -> Vec<u16> {
        let at = |cell: usize| {
            light
                .get((time, (cell / 8).wrapping_sub(1) / 2, cell % 8 / 2, 0))
                .map_or(9e3, |light| light + [5.0, -5.0][cell % 2])
        };
        (0..11 * 8).map(|cell| dark(cell) + at(cell) as u16).collect()
    };
    let tiff = |name: &str, pages: Vec<Vec<u16>>| {
        let mut file = tiff::encoder::TiffEncoder::new(std::fs::File::create(lab.path(name)).unwrap()).unwrap();
        pages.iter().for_each(|page| file.write_image::<tiff::encoder::colortype::Gray16>(8, 11, page).unwrap());
    };
    ["tiff", "png"].iter().for_each(|folder| std::fs::create_dir(lab.path(folder)).unwrap());
    for time in 0..12 {
        tiff(&format!("tiff/Cam1_{time:04}.TIF"), vec![picture(time)]);
        let mut png = png::Encoder::new(std::fs::File::create(lab.path(&format!("png/{time}.png"))).unwrap(), 8, 11);
        png.set_depth(png::BitDepth::Sixteen);
        png.write_header()
            .unwrap()
            .write_image_data(&picture(time).iter().flat_map(|count| count.to_be_bytes()).collect::<Vec<_>>())
            .unwrap();
    }
    tiff("stack.tif", (0..12).map(picture).collect());
    tiff("dark.tif", vec![(0..11 * 8).map(dark).collect()]);
    lab.write(
        "camera.toml",
        "[measured]\ndark_frame = 'dark.tif'\ncrop = { rows = [1, 10], columns = [0, 7] }\nbinning = 2",
    );
    lab.write_npy("light.npy", &light.clone().into_dyn());
    let expected = lab.json("eval model.safetensors light.npy");
    for data in ["tiff", "png", "stack.tif"] {
        assert_same_scores(&lab.json(&format!("eval model.safetensors {data} --calibration camera.toml")), &expected);
    }
    let mut daemon = lab.start("[[source]]\nkind = 'file'\npath = 'png'\ncalibration = 'camera.toml'");
    daemon.next("summary", |_| true);
    std::fs::remove_file(lab.path("dark.tif")).unwrap();
    assert_same_scores(&lab.json(&format!("eval model.safetensors {}", daemon.recording)), &expected);
    lab.refuses("eval model.safetensors png", &["11 x 8", "`wakecast init`"]);
}

#[test]
fn zeros_can_stand_for_missing_and_other_units_are_noticed_at_once() {
    let lab = Lab::new();
    lab.write_frames("data.npy", 0..200);
    let mut frames = read_npy(lab.path("data.npy"));
    lab.text("train data.npy -o model.safetensors --window 3 --width 4 --layers 1 --modes 2,2 --updates 20");
    for (name, hole) in [("zeros.npy", 0.0), ("holes.npy", f32::NAN)] {
        frames.slice_mut(s![.., 1, 1, ..]).fill(hole);
        lab.write_npy(name, &frames);
    }
    lab.write("zeros.toml", "measured.zeros_missing = true");
    assert_same_scores(
        &lab.json("eval model.safetensors zeros.npy --calibration zeros.toml"),
        &lab.json("eval model.safetensors holes.npy"),
    );

    lab.write_npy("data.npy", &(frames * 1000.0));
    let alert = lab.start("[[source]]\nkind = 'file'\npath = 'data.npy'").next("alert", |_| true);
    assert!(alert["frame"] == 4 && alert["message"].as_str().unwrap().contains("in its units"), "{alert}");
}

#[cfg(unix)]
#[test]
fn a_burst_in_any_order_gives_each_frame_once_and_skips_no_window() {
    use rand::SeedableRng;
    use rand::seq::SliceRandom;

    let lab = lab_with("incoming");
    let mut daemon = follow(&lab, "");
    let mut numbers: Vec<_> = (12..4012).collect();
    numbers.shuffle(&mut rand::rngs::StdRng::seed_from_u64(0));
    let name = |number: i64| format!("incoming/Run{number:06}.T000.D000.P000.H001.L.vec");
    numbers.into_iter().for_each(|number| lab.write(&name(number), export(number)));
    daemon.await_frames(4000);
    lab.write(&name(4000), export(0));
    (4012..4015).for_each(|number| lab.write(&name(number), export(number)));
    let summary = daemon.stop();
    assert_eq!((&summary["frames_received"], &summary["frames_lost"]), (&4003.into(), &0.into()));
    assert_same_scores(&summary, &lab.offline_scores(12..4015));
    assert_same_scores(&summary, &lab.json(&format!("eval model.safetensors {}", daemon.recording)));
}

#[cfg(unix)]
#[test]
fn an_acquisition_that_writes_over_the_last_is_taken_and_a_mere_copy_is_not() {
    let lab = lab_with("incoming");
    let mut daemon = follow(&lab, "");
    let acquire =
        |first: i64| (0..20).for_each(|index| lab.write(&format!("incoming/B{index:05}.dat"), export(first + index)));
    acquire(0);
    daemon.await_frames(20);
    acquire(0);
    (0..3).for_each(|_| _ = daemon.next("status", |_| true));
    acquire(100);
    daemon.await_frames(40);
    let summary = daemon.stop();
    assert_eq!([&summary["frames_received"], &summary["restarts"], &summary["windows"]], [40, 1, 10]);
}

#[cfg(unix)]
#[test]
fn a_file_is_taken_only_when_whole_and_an_unreadable_one_is_named_and_lost() {
    let lab = lab_with("incoming");
    lab.write("incoming/f0.txt", export(0));
    let mut daemon = follow(&lab, "skip_existing = true");
    (1..10).for_each(|number| lab.write(&format!("incoming/f{number}.txt"), export(number)));
    daemon.await_frames(9);

    // The header first, then whole lines of points, then all but the last digits.
    let (mut file, text) = (std::fs::File::create(lab.path("incoming/f10.txt")).unwrap(), export(10));
    let cuts = [0, HEADER.len(), HEADER.len() + rows(10)[..8].concat().len(), text.len() - 4, text.len()];
    for piece in cuts.windows(2) {
        file.write_all(&text.as_bytes()[piece[0]..piece[1]]).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(if piece[1] == cuts[3] { 600 } else { 40 }));
    }
    (11..30).for_each(|number| {
        lab.write(
            &format!("incoming/f{number}.txt"),
            export(number).replace(if number == 18 { "\n4,2," } else { "none" }, "\n4,2,?"),
        )
    });
    daemon.await_frames(28);
    let summary = daemon.stop();
    assert_eq!((&summary["frames_lost"], &summary["bad_messages"]), (&1.into(), &1.into()));
    assert!(matches!(daemon.alerts("data", "raised")[..], [alert] if alert.contains("f18.txt: line 8")));
    std::fs::remove_file(lab.path("incoming/f0.txt")).unwrap();
    assert_same_scores(&summary, &lab.json("eval model.safetensors incoming"));
}

#[cfg(unix)]
#[test]
fn a_tcp_sender_may_cut_its_bytes_anywhere_and_come_back() {
    let (lab, address) = (Lab::new(), free_endpoint().replace("tcp/", ""));
    let mut daemon =
        lab.start(&format!("zenoh.listen = ['{}']\n[[source]]\nkind = 'tcp'\nlisten = '{address}'", free_endpoint()));
    let (mut sender, bytes) = (
        std::net::TcpStream::connect(&address).unwrap(),
        (0..21).flat_map(|number| frame(number).into_bytes()).collect::<Vec<_>>(),
    );
    sender.set_nodelay(true).unwrap();
    bytes[..bytes.len() - 9].chunks(37).for_each(|piece| sender.write_all(piece).unwrap());
    drop(sender);
    assert!(daemon.next("alert", |alert| alert["kind"] == "data")["message"].as_str().unwrap().contains("151 follow"));
    std::net::TcpStream::connect(&address).unwrap().write_all(&[b'x'; 40]).unwrap();
    daemon.next("status", |status| status["bad_messages"] == 2);
    let mut sender = std::net::TcpStream::connect(&address).unwrap();
    (20..30).for_each(|number| sender.write_all(frame(number).bytes()).unwrap());
    daemon.await_frames(30);
    assert_same_scores(&daemon.stop(), &lab.offline_scores(0..30));
}
