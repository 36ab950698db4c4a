//! The area of a search, and the squares of the grid that cover it.

use super::grid::{EARTH_RADIUS_METERS, FINEST_LEVEL, Point, Square};

/// In meters.
#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Circle { radius: f64 },
    Box { half_width: f64, half_height: f64 },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Area {
    pub center: Point,
    pub shape: Shape,
}

impl Area {
    /// How far `point` is from the center, if it is inside.
    pub fn meters_to(self, point: Point) -> Option<f64> {
        match self.shape {
            Shape::Circle { radius } => Some(self.center.meters_to(point)).filter(|&m| m <= radius),
            Shape::Box { half_width, half_height } => {
                let abreast = Point { longitude: self.center.longitude, ..point };
                let is_inside = point.meters_north_or_south(self.center) <= half_height
                    && point.meters_to(abreast) <= half_width;
                is_inside.then(|| self.center.meters_to(point))
            }
        }
    }

    /// The center's square and those of its neighbours that the area reaches. Their size and order
    /// are Valkey's, because they decide the order of an unsorted reply.
    pub fn squares(self) -> Vec<Square> {
        const STEPS: [(i32, i32); 9] =
            [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];
        let (south_west, north_east) = self.corners();
        // Whether the area goes on beyond `square`, in the direction of a step.
        let exceeds = |square: Square, (east, north): (i32, i32)| {
            let (longitudes, latitudes) = (square.longitudes(), square.latitudes());
            (east <= 0 || longitudes.end <= north_east.longitude)
                && (east >= 0 || longitudes.start >= south_west.longitude)
                && (north <= 0 || latitudes.end <= north_east.latitude)
                && (north >= 0 || latitudes.start >= south_west.latitude)
        };
        let mut level = self.level();
        let guess = Square::around(self.center, level);
        if level > 1 && STEPS[1..5].iter().any(|&step| exceeds(guess.moved(step.0, step.1), step)) {
            level -= 1;
        }
        let (middle, mut squares) = (Square::around(self.center, level), Vec::new());
        for step in STEPS.into_iter().filter(|&step| level == 1 || exceeds(middle, step)) {
            let square = middle.moved(step.0, step.1);
            if !squares.contains(&square) {
                squares.push(square);
            }
        }
        squares
    }

    /// A level whose squares are about as big as the area.
    fn level(self) -> u32 {
        const HALF_EQUATOR_METERS: f64 = 20_037_726.37;
        let reach = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { half_width, half_height } => half_width.hypot(half_height),
        };
        let doublings = (0..32).take_while(|&n| reach * 2f64.powi(n) < HALF_EQUATOR_METERS).count();
        // Squares get narrower towards the poles.
        let polar = [66.0, 80.0].iter().filter(|&&edge| self.center.latitude.abs() > edge).count();
        (doublings.saturating_sub(1 + polar) as u32).clamp(1, FINEST_LEVEL)
    }

    /// The south-west and north-east corners of a box around it.
    fn corners(self) -> (Point, Point) {
        let (half_width, half_height) = match self.shape {
            Shape::Circle { radius } => (radius, radius),
            Shape::Box { half_width, half_height } => (half_width, half_height),
        };
        let Point { longitude, latitude } = self.center;
        let along = (half_height / EARTH_RADIUS_METERS).to_degrees();
        let poleward = (latitude.abs() + along).to_radians();
        let across = (half_width / EARTH_RADIUS_METERS / poleward.cos()).to_degrees();
        (
            Point { longitude: longitude - across, latitude: latitude - along },
            Point { longitude: longitude + across, latitude: latitude + along },
        )
    }
}
