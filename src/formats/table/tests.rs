use proptest::prelude::*;
use rand::SeedableRng;
use rand::seq::SliceRandom;

use super::*;
use crate::calibration::Column;

/// A 2 x 3 field with y falling, whose u is x + 0.5 and whose v is -y. `row` writes each point; the fourth is `bad`.
fn table(header: &str, row: impl Fn([f64; 4], bool) -> String) -> String {
    let points = [20.0, 10.0].into_iter().flat_map(|y| [1.5, 3.0, 4.5].map(|x| [x, y, x + 0.5, -y]));
    points.enumerate().fold(header.to_owned(), |text, (index, point)| text + &row(point, index == 3) + "\n")
}

fn read(text: &str) -> Result<Picture> {
    read_with(text.as_bytes(), &Columns::new())
}

fn read_with(bytes: &[u8], map: &Columns) -> Result<Picture> {
    parse(bytes, map).map(|table| if let Table::Field(picture) = table { *picture } else { panic!("a series") })
}

#[track_caller]
fn assert_is_the_field(picture: Result<Picture>, units: Option<(&str, &str)>) {
    let Picture { message, measured, channels, .. } = picture.unwrap();
    let values: Vec<_> =
        message.field().iter().take(12).map(|value| if value.is_nan() { 99.0 } else { *value }).collect();
    assert_eq!(values, [99.0, 3.5, 5.0, 2.0, 3.5, 5.0, 99.0, -10.0, -10.0, -20.0, -20.0, -20.0]);
    assert_eq!(
        (measured.grid, measured.x, measured.y, &channels[..2]),
        (Some([2, 3]), Some([1.5, 4.5]), Some([10.0, 20.0]), &["u".to_owned(), "v".into()][..])
    );
    let found = measured
        .length_unit
        .zip(measured.velocity_unit)
        .map(|(length, velocity)| (length.to_string(), velocity.to_string()));
    assert_eq!(found.as_ref().map(|(length, velocity)| (length.as_str(), velocity.as_str())), units);
}

fn or_zero([x, y, u, v]: [f64; 4], bad: bool) -> [f64; 4] {
    if bad { [x, y, 0.0, -0.0] } else { [x, y, u, v] }
}

fn joined(values: [f64; 4], separator: &str) -> String {
    values.map(|value| value.to_string()).join(separator)
}

fn plain() -> String {
    table(
        "x [mm],y [mm],u [m/s],v [m/s]\n",
        |[x, y, u, v], bad| if bad { format!("{x},{y},NaN,NaN") } else { joined([x, y, u, v], ",") },
    )
}

#[test]
fn columns_that_could_be_the_same_thing_are_told_apart_or_refused() {
    let point = |[x, y, u, v]: [f64; 4], bad| if bad { [x, y, f64::NAN, f64::NAN] } else { [x, y, u, v] };
    let with_speed = |values, bad| joined(point(values, bad), ",").replacen(',', ",5,", 1);
    assert_is_the_field(read(&table("x,V,y,Vx,Vy\n", with_speed)), None);
    assert_is_the_field(
        read(&table("x,y,u,v,valid\n", |values, bad| joined(values, ",") + if bad { ",0" } else { ",1" })),
        None,
    );
    let row = std::cell::Cell::new(0);
    let indexed = |values, bad| format!("{}\t{}", row.replace(row.get() + 1), joined(point(values, bad), "\t"));
    assert_is_the_field(read(&table("\tx\ty\tu\tv\n", indexed)), None);
    for (text, cause) in [
        (table("x,u (rms),y,u (mean),v\n", with_speed), "could be u"),
        (plain().replace(",3.5,", ",\"1,252\","), "may group thousands"),
    ] {
        assert!(read(&text).err().unwrap().to_string().contains(cause), "{text}");
    }
}

const SI: Option<(&str, &str)> = Some(("mm", "m/s"));

#[test]
fn each_packages_export_gives_the_same_field() {
    let flagged = |separator: &'static str, good: &'static str, wrong: &'static str| {
        move |point, bad| joined(point, separator) + if bad { wrong } else { good }
    };
    assert_is_the_field(
        read(&table("# x\ty\tu\tv\tflags\tmask\n", flagged("\t", "\t0.0e+00\t0.0e+00", "\t0.0e+00\t1.0e+00"))),
        None,
    );
    assert_is_the_field(read(&table("", flagged(" ", " 0 0", " 1 0"))), None);
    let pivlab = "PIVlab by somebody, ASCII chart output - 20-Jan-2021\nFRAME: 4, filenames: A: 1.tif & B: 2.tif\nx [px] y [px] u [px/frame] v [px/frame] Vector type [-]\n";
    assert_is_the_field(read(&table(pivlab, flagged(" ", " 2", " 0"))), Some(("px", "px/frame")));
    let davis8 = "#DaVis 8.1.6 2D-vector 32 2 3 \"position\" \"mm\" \"position\" \"mm\" \"velocity\" \"m/s\"\n";
    assert_is_the_field(read(&table(davis8, |point, bad| joined(or_zero(point, bad), "\t").replace('.', ","))), SI);
    let davis10 = "#DaVis 10.x 2C vector field 4 2 3 \"x [mm]\";\"y [mm]\";\"Vx [m/s]\";\"Vy [m/s]\"\n";
    assert_is_the_field(read(&table(davis10, |point, bad| joined(or_zero(point, bad), ";"))), SI);
    let tecplot = "TITLE = \"B1\"\nVARIABLES = \"x [mm]\"\n\"y [mm]\", \"Velocity u [m/s]\", \"Velocity v [m/s]\", \"isValid\"\nZONE T=\"Frame 0\", I=3, J=2, F=POINT\nSTRANDID=1, SOLUTIONTIME=0.5\n";
    assert_is_the_field(read(&table(tecplot, flagged(" ", " 1", " 0"))), SI);
    let pivview = "# PIVview\n# var 1: 'x' - X in [mm]\n# var 4: 'u' - X in [m/s]\nVARIABLES = \"x\", \"y\", \"z\", \"u\", \"v\", \"w\", \"flag\"\nZONE I=3, J=2, K=1\n";
    assert_is_the_field(
        read(&table(pivview, |[x, y, u, v], bad| format!("{x} {y} 0 {u} {v} 0 {} ", if bad { 2 } else { 5 }))),
        SI,
    );
    let insight = "TITLE=\"C:\\1.vec\" VARIABLES=\"X pixel\", \"Y pixel\", \"U pixel\", \"V pixel\", \"CHC\", DATASETAUXDATA Application=\"PIV\" ZONE I=3, J=2, F=POINT\n";
    assert_is_the_field(read(&table(insight, flagged(", ", ", 4", ", -1"))), Some(("px", "px/frame")));
    let dantec = ">>*HEADER*<<\nVersion:2\nGridSize:{Width=3, Height=2}\n\n>>*DATA*<<\nx,y,x (pix)[pix],y (pix)[pix],x (mm)[mm],y (mm)[mm],U[m/s],V[m/s],U pix[pix],V pix[pix],Status\n";
    for statuses in [["0", "16"], ["\"Valid\"", "\"Rejected\""]] {
        assert_is_the_field(
            read(&table(dantec, |point, bad| {
                format!("0,0,7,7,{},1,1,{}", joined(point, ","), statuses[usize::from(bad)])
            })),
            SI,
        );
    }
}

#[test]
fn a_table_as_windows_and_spreadsheets_save_it_gives_the_same_field() {
    let (text, quoted) = (plain(), |line: &str| format!("\"{}\"\n", line.replace(',', "\",\"").replace('.', ",")));
    for variant in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        text.replace('\n', "\r"),
        text.replace(',', ";").replace('.', ","),
        text.replace(',', " ").replace('.', ","),
        text.lines().map(quoted).collect(),
        format!("Run 12 of 3 May,,,\n,,,\n{}\n,,,\n", text.replace('\n', "\n\n")),
        text.to_uppercase(),
        text.replacen("\n", "\n-,-,-,-\n", 1),
        text.replace("NaN,NaN", ","),
        text.replace("NaN,NaN", "-nan(ind),Inf"),
        text.replace('\n', ",\n"),
        text.replace("x [mm],y [mm],u [m/s],v [m/s]", "X,Y,Vx,Vy\nmm,mm,m/s,m/s"),
        text.trim_end().to_owned(),
    ] {
        assert_is_the_field(read(&variant).inspect_err(|_| println!("{variant}")), SI);
    }
    let wide: Vec<u8> =
        [0xfeff].into_iter().chain(text.replace(',', "\t").encode_utf16()).flat_map(u16::to_le_bytes).collect();
    assert_is_the_field(read_with(&wide, &Columns::new()), SI);
}

#[test]
fn a_column_map_reads_what_no_dialect_does() {
    let text = table("ok;b;a;second;first;more\n", |[x, y, u, v], bad| format!("{};{y};{x};{v};{u};0", u8::from(!bad)));
    let map = [
        ("x", Column::Number(3)),
        ("y", Column::Number(2)),
        ("u", Column::Name("First".into())),
        ("v", Column::Name("second".into())),
        ("valid", Column::Number(1)),
    ];
    assert_is_the_field(read_with(text.as_bytes(), &map.map(|(name, column)| (name.to_owned(), column)).into()), None);
}

#[test]
fn what_cannot_be_read_is_named_with_its_line() {
    let text = plain();
    for (wrong, cause) in [
        (text.replace("3,10,3.5", "3,10,oops"), "line 6: \"oops\" in column 3"),
        (text.replace("1.5,20,", "about 1.5,20,"), "line 2: \"about 1.5\" in column 1"),
        (text.replace("3,10,", "#DIV/0!,10,"), "line 6: it has no x"),
        (text.replace("3,10,3.5,-10", "3,10"), "line 6: it has 2 fields"),
        (text.replace("3,10,3.5,-10", "3,10,3,5,-10"), "line 6: it has 5 fields"),
        (text.replace("3,10,", "3,20,"), "line 6: the point (3, 20) comes a second time"),
        (text.replace("3,10,", "NaN,10,"), "line 6: it has no x"),
        (text.replace("4.5,10,5,-10\n", ""), "cut short"),
        (text.replace(',', ";").replace("3.5;-10", "1.003,5;-10"), "one decimal mark"),
        (text.replace("u [m/s]", "u [mm/s]"), "both in one unit"),
        (text.replace("v [m/s]", "speed"), "not all among its columns"),
        (format!("VARIABLES=x,y,u,v\nZONE I=3 J=3\n{}", text.split_once('\n').unwrap().1), "announces 9 points"),
        (format!("{text}ZONE I=3 J=2\n"), "line 8: another zone"),
        (format!("{text}{}", "1".repeat(70_000)), "line 8 is over the limit"),
        ("1 2 3 4 5 6 7\n".into(), "7 columns have no names"),
        ("just words\n".into(), "no row of numbers"),
    ] {
        let message = read(&wrong).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(message.contains(cause), "no {cause:?} in {message:?}");
    }
}

#[test]
fn a_table_without_positions_is_a_log_of_sensors() {
    let Ok(Table::Series(series)) = parse(b"Time [ms];lift [N];drag\n0;1,5;2\n2,5;1,75;\n", &Columns::new()) else {
        panic!("no series")
    };
    assert_eq!(
        (series.channels, series.times, &series.values[0]),
        (vec!["lift".into(), "drag".into()], Some(vec![0.0, 0.0025]), &vec![1.5, 1.75])
    );
    assert!(series.values[1][1].is_nan() && series.units["lift"] == "N");
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn the_order_of_the_points_and_rounded_coordinates_make_no_difference(rows in 2..12usize, columns in 2..40usize, step in 0.01..50.0, origin in -3.0..3.0, seed: u64) {
        let point = |(row, column): (usize, usize)| format!("{:.4e} {:.4e} {row} {column}\n", step * (origin + column as f64), step * (row as f64 - origin));
        let mut lines: Vec<_> = ndarray::indices((rows, columns)).into_iter().map(point).collect();
        lines.shuffle(&mut rand::rngs::StdRng::seed_from_u64(seed));
        let field = read(&lines.concat()).unwrap().message.field();
        prop_assert_eq!(field, crate::frame::Field::from_shape_fn((2, rows, columns), |(channel, row, column)| [row, column][channel] as f32));
    }

    #[test]
    fn no_damage_causes_a_panic(edits in prop::collection::vec((0..400usize, "[-0-9eE.,;\t \n\"#=\\[\\]é]{0,3}"), 1..6), header in 0..3usize) {
        let header = ["", "#DaVis 8 2D-vector 2 3 \"p\" \"mm\"\n", "VARIABLES=\"x\",\"y\",\"u\",\"v\",\"CHC\" ZONE I=3, J=2\n"][header];
        let mut bytes = (header.to_owned() + &plain()).into_bytes();
        for (place, text) in edits {
            let place = place % bytes.len();
            bytes.splice(place..=place, text.bytes());
        }
        if let Ok(Table::Field(picture)) = parse(&bytes, &Columns::new()) {
            prop_assert!(picture.message.layout().grid.cells() <= 40);
        }
    }
}
