//! Virtual rigs: a flow whose faults are known, for those who have no tunnel at hand.
//!
//! Everything here is simulated, the lab view too. That view differs from the simulation view in
//! the ways that a tunnel differs from a solver, so that there is a gap to measure and to close.

mod body;
mod camera;
mod coupled;
mod dataset;
mod faults;
mod flame;
mod lattice;
mod rigs;
#[cfg(test)]
mod tests;
mod tunnel;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::error::{Result, bail};
use crate::formats::Stream;
pub use crate::formats::View;
use crate::frame::Field;
use crate::wire::{Layout, Message, SampleType};
use camera::Camera;
pub use coupled::Sampler;
pub use dataset::write_data_set;
use faults::Schedule;
pub use faults::{Fault, FaultKind};
pub use rigs::{Parameter, Point, Rig};
use tunnel::Tunnel;

/// The share of the lab view's frames that never arrive.
const LOST_FRAMES: f64 = 1e-3;
/// The name of the driven cylinder's signal: its place across the stream, in m.
pub const ACTUATOR: &str = "position";

/// What to simulate.
#[derive(Debug, Clone)]
pub struct Setup {
    /// The rig.
    pub rig: Rig,
    /// How it is seen.
    pub view: View,
    /// One of [`Rig::points`].
    pub point: Point,
    /// What goes wrong, and when.
    pub faults: Vec<Fault>,
    /// The same seed gives the same frames.
    pub seed: u64,
}

impl Rig {
    /// The names and units of a view's channels. What a lab measures comes first.
    pub fn channels(self, view: View) -> &'static [(&'static str, &'static str)] {
        const FLOW: [(&str, &str); 3] = [("u", "m/s"), ("v", "m/s"), ("p", "Pa")];
        const FLAME: [(&str, &str); 5] = [
            ("intensity", "counts"),
            ("temperature", "K"),
            ("velocity_i", "m/s"),
            ("velocity_j", "m/s"),
            ("pressure", "Pa"),
        ];
        match (self, view) {
            (Self::Flame, View::Simulation) => &FLAME,
            (Self::Flame, View::Lab) => &FLAME[..1],
            (_, View::Simulation) => &FLOW,
            (_, View::Lab) => &FLOW[..2],
        }
    }
}

impl Setup {
    /// What its frames mean.
    pub fn stream(&self) -> Stream {
        let units = self.rig.channels(self.view).iter().map(|&(name, unit)| (name.to_owned(), unit.to_owned()));
        Stream { channels: units.clone().map(|(name, _)| name).collect(), units: units.collect(), ..Stream::default() }
    }

    /// The type and shape of its frames.
    pub fn layout(&self) -> Layout {
        let sample = if (self.rig, self.view) == (Rig::Flame, View::Lab) { SampleType::U16 } else { SampleType::F32 };
        Layout { sample, channels: self.rig.channels(self.view).len(), grid: self.rig.grid() }
    }

    /// Checks that the faults can happen to this rig.
    pub fn validate(&self) -> Result<()> {
        let (rig, range) = (self.rig.name(), &self.rig.parameters()[0].range);
        for &Fault { kind, size, .. } in &self.faults {
            match (kind, size * self.point["re"]) {
                (FaultKind::Speed, re) if re > *range.end() => {
                    bail!("`speed={size}` takes `re` to {re}, but the {rig} rig runs up to {}", range.end())
                }
                (FaultKind::Seeding, _) if self.rig == Rig::Flame => {
                    bail!("the flame has no `seeding`: its camera sees its own light")
                }
                (FaultKind::Seeding | FaultKind::Noise, _) if self.view == View::Simulation => {
                    bail!("the simulation view has no seeding and no noise to go wrong; use `--view lab`")
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// What a rig sends at one tick of its clock.
pub struct Shot {
    /// The camera's frame, unless it is lost.
    pub frame: Option<Message>,
    /// The driven cylinder's [`ACTUATOR`] signal, as a frame of one value under the same number.
    pub actuator: Option<Message>,
}

/// A rig that is running.
pub struct Experiment {
    setup: Setup,
    schedule: Schedule,
    tunnel: Tunnel,
    camera: Camera,
    random: StdRng,
    number: i64,
    picture: Option<Field>,
}

impl Experiment {
    /// Starts the flow and lets it settle, which takes about a second.
    pub fn start(setup: Setup) -> Result<Self> {
        setup.validate()?;
        // Each operating point has noise of its own.
        let point = crc32fast::hash(setup.rig.label(&setup.point).as_bytes());
        let mut random = StdRng::seed_from_u64(setup.seed ^ u64::from(point) << 32);
        let tunnel = Tunnel::new(&setup, random.random());
        let camera = Camera::new(setup.rig, setup.view, &tunnel, random.random());
        Ok(Self { schedule: Schedule::new(&setup.faults), setup, tunnel, camera, random, number: 0, picture: None })
    }

    /// Advances by one frame. Frames count from 0.
    pub fn shoot(&mut self) -> Result<Shot> {
        let (Setup { rig, view, point, .. }, number) = (&self.setup, self.number);
        let time = number as f64 * rig.dt();
        // Half a frame on, so that rounding never delays a fault that starts at a frame's time.
        let fault = |kind| self.schedule.size(kind, time + rig.dt() / 2.0);
        self.number += 1;
        self.tunnel.advance(fault(FaultKind::Speed));
        if !self.tunnel.flow.sum().is_finite() {
            bail!("the solver became unstable at frame {number} of {}; lower the speed", rig.label(point));
        }
        let frozen = self.picture.take().filter(|_| fault(FaultKind::Freeze) > 0.0);
        let picture = self.picture.insert(frozen.unwrap_or_else(|| self.camera.shoot(&self.tunnel, fault)));

        const FITS: &str = "a rig's frames are small";
        let mut frame = Message::zeroed(self.setup.layout(), number, time).expect(FITS);
        if frame.layout().sample == SampleType::U16 {
            let counts: Vec<_> = picture.iter().map(|&counts| counts as u16).collect();
            frame.set_channels(0, bytemuck::cast_slice(&counts));
        } else {
            frame = Message::from_field(picture.view(), number, time).expect(FITS);
        }
        let position = Field::from_elem((1, 1, 1), (self.tunnel.body.displacement * rig.scale().metres) as f32);
        Ok(Shot {
            frame: (*view == View::Simulation || number == 0 || !self.random.random_bool(LOST_FRAMES)).then_some(frame),
            actuator: (*rig == Rig::Driven).then(|| Message::from_field(position.view(), number, time).expect(FITS)),
        })
    }
}
