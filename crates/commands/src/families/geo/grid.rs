//! Points on a spherical Earth, and the grid that turns them into scores.
//!
//! A score interleaves 26 bits of longitude with 26 of latitude, so each square of a coarser grid
//! is one range of scores.

use std::ops::Range;

pub(super) const FINEST_LEVEL: u32 = 26;
pub(super) const EARTH_RADIUS_METERS: f64 = 6_372_797.560_856;
const MAX_LONGITUDE: f64 = 180.0;
/// Where the Web Mercator map ends.
const MAX_LATITUDE: f64 = 85.051_128_78;

/// In degrees.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    pub fn is_on_map(self) -> bool {
        self.longitude.abs() <= MAX_LONGITUDE && self.latitude.abs() <= MAX_LATITUDE
    }

    pub fn score(self) -> f64 {
        Square::around(self, FINEST_LEVEL).interleaved() as f64
    }

    /// The middle of a score's square. Any score gives a point on the map.
    pub fn of_score(score: f64) -> Point {
        let bits = if score < 0.0 { score as i64 as u64 } else { score as u64 };
        let square = Square { column: gather(bits >> 1), row: gather(bits), level: FINEST_LEVEL };
        let middle = |span: Range<f64>, max: f64| ((span.start + span.end) / 2.0).clamp(-max, max);
        Point {
            longitude: middle(square.longitudes(), MAX_LONGITUDE),
            latitude: middle(square.latitudes(), MAX_LATITUDE),
        }
    }

    /// The standard geohash, whose grid reaches the poles. Its last letter is only padding.
    pub fn geohash(self) -> [u8; 11] {
        const LETTERS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let row = index_of(self.latitude, 90.0, FINEST_LEVEL);
        let bits = Square { row, ..Square::around(self, FINEST_LEVEL) }.interleaved();
        std::array::from_fn(|at| {
            LETTERS[if at < 10 { bits >> (47 - 5 * at) & 31 } else { 0 } as usize]
        })
    }

    pub fn meters_north_or_south(self, other: Point) -> f64 {
        EARTH_RADIUS_METERS * (other.latitude.to_radians() - self.latitude.to_radians()).abs()
    }

    /// By the haversine formula.
    pub fn meters_to(self, other: Point) -> f64 {
        let half_sine = |from: f64, to: f64| ((to.to_radians() - from.to_radians()) / 2.0).sin();
        let across = half_sine(self.longitude, other.longitude);
        if across == 0.0 {
            return self.meters_north_or_south(other);
        }
        let along = half_sine(self.latitude, other.latitude);
        let narrowing = self.latitude.to_radians().cos() * other.latitude.to_radians().cos();
        let haversine = along * along + narrowing * across * across;
        2.0 * EARTH_RADIUS_METERS * haversine.sqrt().min(1.0).asin()
    }
}

/// One square of the grid that has `2^level` to a side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Square {
    column: u32,
    row: u32,
    level: u32,
}

impl Square {
    pub fn around(point: Point, level: u32) -> Square {
        let column = index_of(point.longitude, MAX_LONGITUDE, level);
        Square { column, row: index_of(point.latitude, MAX_LATITUDE, level), level }
    }

    /// The grid wraps round at its edges.
    pub fn moved(self, east: i32, north: i32) -> Square {
        let step = |index: u32, by| match by {
            0 => index,
            _ => index.wrapping_add_signed(by) % (1 << self.level),
        };
        Square { column: step(self.column, east), row: step(self.row, north), ..self }
    }

    pub fn longitudes(self) -> Range<f64> {
        span_of(self.column, MAX_LONGITUDE, self.level)
    }

    pub fn latitudes(self) -> Range<f64> {
        span_of(self.row, MAX_LATITUDE, self.level)
    }

    pub fn scores(self) -> Range<f64> {
        let score = |bits: u64| (bits << (2 * (FINEST_LEVEL - self.level))) as f64;
        score(self.interleaved())..score(self.interleaved() + 1)
    }

    fn interleaved(self) -> u64 {
        spread(self.column) << 1 | spread(self.row)
    }
}

/// Which of the `2^level` equal parts of `-max..max` has `degrees`.
fn index_of(degrees: f64, max: f64, level: u32) -> u32 {
    ((degrees + max) / (2.0 * max) * f64::from(1 << level)) as u32
}

fn span_of(index: u32, max: f64, level: u32) -> Range<f64> {
    let edge = |index: f64| index / f64::from(1 << level) * (2.0 * max) - max;
    edge(index.into())..edge(f64::from(index) + 1.0)
}

/// Ones and zeros alternating in groups of `2^k`.
const fn stripes(k: u32) -> u64 {
    u64::MAX / ((1 << (1 << k)) + 1)
}

/// Puts a zero before each bit.
fn spread(bits: u32) -> u64 {
    (0..5).rev().fold(bits.into(), |bits: u64, k| (bits | bits << (1 << k)) & stripes(k))
}

/// Takes every second bit, from the lowest on.
fn gather(bits: u64) -> u32 {
    (0..5).fold(bits & stripes(0), |bits, k| (bits | bits >> (1 << k)) & stripes(k + 1)) as u32
}
