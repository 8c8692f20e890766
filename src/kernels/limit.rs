//! The least time that a forecast can take on this machine: its multiply-adds at the processor's peak, plus its
//! spectral weights at the memory's.

use std::hint::black_box;
use std::time::{Duration, Instant};

use ndarray::{Array2, ArrayView1};

use super::domain::Domain;
use super::matmul::matmul_in;
use super::{Buffer, Isa, Lanes, Network, Precision, Start, vectorised};
use crate::error::Result;

/// What one GELU costs, in multiply-adds.
const GELU: usize = 12;
/// Larger weights are read no faster or slower than this many bytes.
const BEYOND_THE_CACHES: usize = 256 << 20;
const MEASURING: Duration = Duration::from_millis(40);
/// The best of these counts, since the machine may be busy with something else for a moment.
const ATTEMPTS: usize = 2;

/// What one run of a network takes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Work {
    /// Multiply-adds in f32, and in bf16.
    multiply_adds: [usize; 2],
    weight_bytes: usize,
}

/// That work against the machine.
#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct Limit {
    /// The arithmetic in a forecast, with a multiply-add as two operations.
    pub gflop: f64,
    /// What all threads together reach in f32.
    pub peak_gflops: f64,
    /// The spectral weights.
    pub weights_mb: f64,
    /// How fast they read that much.
    pub peak_gb_per_second: f64,
    /// The time for both.
    pub floor_ms: f64,
}

impl Work {
    pub fn of(domain: &Domain, Network { passes, convolutions }: &Network) -> Self {
        let mut work = Self::default();
        for (pass, stages) in passes.iter().enumerate() {
            let bases = domain.bases(pass);
            let points = bases.lines * bases.columns.points();
            for stage in stages {
                let values = points * stage.shape.outputs;
                work.multiply_adds[stage.precision() as usize] += values * stage.shape.inputs;
                work.multiply_adds[0] += values * GELU * usize::from(stage.shape.gelu);
            }
            let synthesised = stages.first().filter(|_| pass > 0).map_or(0, |stage| stage.shape.outputs);
            let analysed = convolutions.get(pass).map_or(0, |spectral| spectral.inputs);
            let (time, rows, columns) = (&bases.time, &bases.rows, &bases.columns);
            let each_frequency = 2 * (time.points() * rows.products() + 2 * rows.frequencies() * time.products());
            let transform = bases.lines * columns.products() + columns.frequencies() * each_frequency;
            work.multiply_adds[0] += (synthesised + analysed) * transform;
        }
        // Their products are done while the next weights arrive.
        work.weight_bytes = convolutions.iter().map(|spectral| size_of_val(&spectral.weights[..])).sum();
        work
    }

    pub fn limit(self, isa: Isa) -> Result<Limit> {
        let (bandwidth, peaks) = (
            bandwidth(isa, self.weight_bytes)?,
            [Precision::F32, Precision::Bf16].map(|precision| peak(isa, precision)),
        );
        let arithmetic: f64 = self.multiply_adds.iter().zip(peaks).map(|(&count, peak)| count as f64 / peak).sum();
        Ok(Limit {
            gflop: 2e-9 * self.multiply_adds.iter().sum::<usize>() as f64,
            peak_gflops: 2e-9 * peaks[0],
            weights_mb: 1e-6 * self.weight_bytes as f64,
            peak_gb_per_second: 1e-9 * bandwidth,
            floor_ms: 1e3 * (arithmetic + self.weight_bytes as f64 / bandwidth),
        })
    }
}

/// Multiply-adds a second, in a product whose operands are one cache line and one row.
fn peak(isa: Isa, precision: Precision) -> f64 {
    const SHAPE: (usize, usize, usize) = (96, 1024, 64);
    let (rows, depth, columns) = SHAPE;
    let values = if precision == Precision::Bf16 { 2 } else { 1 };
    (rows * depth * columns * values) as f64
        * rate(|_| {
            #[repr(align(64))]
            struct Aligned([f32; SHAPE.2]);
            let row = Aligned([1.0; SHAPE.2]);
            let (one, row) = (ArrayView1::from(&row.0[..1]), ArrayView1::from(&row.0));
            let (a, b) = one.broadcast((rows, depth)).zip(row.broadcast((depth, columns))).expect("rows broadcast");
            matmul_in(precision, isa, black_box(Array2::zeros((rows, columns)).view_mut()), Start::Zero, a, b);
        })
}

/// Bytes a second.
fn bandwidth(isa: Isa, bytes: usize) -> Result<f64> {
    let threads = rayon::current_num_threads();
    let share = (bytes.min(BEYOND_THE_CACHES) / size_of::<f32>() / threads).next_multiple_of(4 * Lanes::COUNT);
    let mut values = Buffer::zeroed(share * threads)?;
    values.fill(1.0);
    let read = |thread: usize| {
        let blocks = Lanes::of(&values[thread * share..][..share]).as_chunks::<4>().0;
        black_box(vectorised!(isa, {
            let mut sums = [Lanes::splat(0.0); 4];
            for [a, b, c, d] in blocks {
                sums = [sums[0] + *a, sums[1] + *b, sums[2] + *c, sums[3] + *d];
            }
            sums
        }));
    };
    Ok((share * size_of::<f32>()) as f64 * rate(read))
}

/// How often a second all threads together get through `work`, which is told its thread.
fn rate(work: impl Fn(usize) + Sync) -> f64 {
    let own_rate = |thread: rayon::BroadcastContext| {
        let (start, mut count) = (Instant::now(), 0.0);
        while start.elapsed() < MEASURING {
            work(thread.index());
            count += 1.0;
        }
        count / start.elapsed().as_secs_f64()
    };
    (0..ATTEMPTS).map(|_| rayon::broadcast(own_rate).into_iter().sum()).fold(0.0, f64::max)
}
