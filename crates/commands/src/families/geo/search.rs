//! Finding the places in an area.

use keyspace::{Collection, Db, ItemBuffer, Key, Scored, SortedSet};
use wire::Reply;

use super::area::{Area, Shape};
use super::grid::Point;
use super::{point, unit_meters, write_distance, write_point};
use crate::families::sorted_set::replace;
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result, score};

pub(in crate::families) const COMMANDS: &[Command] = &[
    <Command>::new(
        "georadius",
        -6,
        with!(search, Form::AroundPoint, true),
        "Gives or stores the places within a distance of a point.",
    )
    .event("georadiusstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[SOURCE, stored_after("STORE", 6), stored_after("STOREDIST", 6)]),
    <Command>::new(
        "georadius_ro",
        -6,
        with!(search, Form::AroundPoint, false),
        "Gives the places within a distance of a point.",
    )
    .flags(&[F::READONLY])
    .keys(&[SOURCE]),
    <Command>::new(
        "georadiusbymember",
        -5,
        with!(search, Form::AroundMember, true),
        "Gives or stores the places within a distance of another.",
    )
    .event("georadiusstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[SOURCE, stored_after("STORE", 5), stored_after("STOREDIST", 5)]),
    <Command>::new(
        "georadiusbymember_ro",
        -5,
        with!(search, Form::AroundMember, false),
        "Gives the places within a distance of another.",
    )
    .flags(&[F::READONLY])
    .keys(&[SOURCE]),
    <Command>::new(
        "geosearch",
        -7,
        with!(search, Form::Options, false),
        "Gives the places in a circle or a box.",
    )
    .flags(&[F::READONLY])
    .keys(&[SOURCE])
    .difference(NO_POLYGONS),
    <Command>::new(
        "geosearchstore",
        -8,
        with!(search, Form::Options, true),
        "Stores the places in a circle or a box.",
    )
    .event("geosearchstore")
    .flags(&[F::WRITE, F::DENYOOM])
    .keys(&[KeySpec::at(1, &[K::OW, K::UPDATE]), KeySpec::at(2, &[K::RO, K::ACCESS])])
    .difference(NO_POLYGONS),
];

const SOURCE: KeySpec = KeySpec::at(1, &[K::RO, K::ACCESS]);
const NO_POLYGONS: &str = "BYPOLYGON, which is new in Valkey 9, is refused.";

const fn stored_after(keyword: &'static str, from: usize) -> KeySpec {
    KeySpec::after(keyword, from, &[("STORE", 1), ("STOREDIST", 1)], &[K::OW, K::UPDATE])
}

/// How a command states its area.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    AroundPoint,
    AroundMember,
    Options,
}

#[derive(Default)]
struct Query<'a> {
    center: Option<Point>,
    is_from_member: bool,
    shape: Option<Shape>,
    unit_meters: f64,
    with_distance: bool,
    with_hash: bool,
    with_point: bool,
    is_descending: Option<bool>,
    count: Option<usize>,
    /// Whether the first `count` places found will do.
    takes_any: bool,
    destination: Option<Key<'a>>,
    stores_distance: bool,
}

impl<'a> Query<'a> {
    fn take_area(&mut self, form: Form, set: SortedSet, args: &mut Args) -> Result {
        match form {
            Form::Options => return Ok(()),
            Form::AroundPoint => self.center = Some(point(args)?),
            Form::AroundMember if set.is_empty() => {
                return args.nth(2).map(drop).ok_or(Error::SYNTAX);
            }
            Form::AroundMember => self.take_member(set, args)?,
        }
        self.take_radius(args)
    }

    fn take_member(&mut self, set: SortedSet, args: &mut Args) -> Result {
        let member = args.bytes()?;
        let score = set.score(member).or(set.is_empty().then_some(0.0));
        let score =
            score.ok_or_else(|| Error::quoting("ERR member ", member, " does not exist"))?;
        (self.center, self.is_from_member) = (Some(Point::of_score(score)), true);
        Ok(())
    }

    fn take_radius(&mut self, args: &mut Args) -> Result {
        let radius = length(args, "ERR need numeric radius")?;
        if radius < 0.0 {
            return Err(Error::new("ERR radius cannot be negative"));
        }
        self.unit_meters = unit_meters(args)?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit_meters });
        Ok(())
    }

    fn take_box(&mut self, args: &mut Args) -> Result {
        let sides =
            [length(args, "ERR need numeric width")?, length(args, "ERR need numeric height")?];
        if sides.iter().any(|&side| side < 0.0) {
            return Err(Error::new("ERR height or width cannot be negative"));
        }
        self.unit_meters = unit_meters(args)?;
        let [half_width, half_height] = sides.map(|side| side * self.unit_meters / 2.0);
        self.shape = Some(Shape::Box { half_width, half_height });
        Ok(())
    }

    /// Takes an option that every form has, if one is next.
    fn take_option(&mut self, args: &mut Args) -> Result<bool> {
        match () {
            _ if args.keyword("WITHDIST") => self.with_distance = true,
            _ if args.keyword("WITHHASH") => self.with_hash = true,
            _ if args.keyword("WITHCOORD") => self.with_point = true,
            _ if args.keyword("ANY") => self.takes_any = true,
            _ if args.keyword("ASC") => self.is_descending = Some(false),
            _ if args.keyword("DESC") => self.is_descending = Some(true),
            _ if args.keyword("COUNT") => match args.integer()? {
                count @ 1.. => self.count = Some(count as usize),
                _ => return Err(Error::new("ERR COUNT must be > 0")),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn take_search_option(&mut self, set: SortedSet, args: &mut Args) -> Result {
        let (left, is_from_point) = (args.len(), self.center.is_some() && !self.is_from_member);
        let is_box = self.shape.map(|shape| matches!(shape, Shape::Box { .. }));
        match () {
            _ if self.destination.is_some() && args.keyword("STOREDIST") => {
                self.stores_distance = true
            }
            _ if !is_from_point && args.keyword("FROMMEMBER") => self.take_member(set, args)?,
            _ if left > 2 && !self.is_from_member && args.keyword("FROMLONLAT") => {
                self.center = Some(point(args)?);
            }
            _ if left > 2 && is_box != Some(true) && args.keyword("BYRADIUS") => {
                self.take_radius(args)?
            }
            _ if left > 3 && is_box != Some(false) && args.keyword("BYBOX") => {
                self.take_box(args)?
            }
            _ if args.keyword("BYPOLYGON") => {
                return Err(Error::new("ERR BYPOLYGON is not supported"));
            }
            _ => return Err(Error::SYNTAX),
        }
        Ok(())
    }

    /// Takes `STORE key` or `STOREDIST key`.
    fn take_destination(&mut self, args: &mut Args<'a>) -> Result {
        let stores_distance = args.choice(&[("STORE", false), ("STOREDIST", true)]);
        let (stores_distance, key) = (stores_distance.ok_or(Error::SYNTAX)?, args.key()?);
        (self.destination, self.stores_distance) = (Some(key), stores_distance);
        Ok(())
    }

    fn check(&self, form: Form, command: &str) -> Result {
        let one_of =
            |options| format!("ERR exactly one of {options} can be specified for {command}");
        let text = if self.destination.is_some() && self.extras() > 0 {
            let what =
                if form == Form::Options { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            format!("ERR {what} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if form == Form::Options && self.center.is_none() {
            one_of("FROMMEMBER or FROMLONLAT")
        } else if form == Form::Options && self.shape.is_none() {
            one_of("BYRADIUS, BYBOX and BYPOLYGON")
        } else if self.takes_any && self.count.is_none() {
            "ERR the ANY argument requires COUNT argument".to_owned()
        } else {
            return Ok(());
        };
        Err(text.into())
    }

    fn extras(&self) -> usize {
        [self.with_distance, self.with_hash, self.with_point].into_iter().map(usize::from).sum()
    }

    /// The places, each with its distance in the query's unit.
    fn run<'s>(&self, set: SortedSet<'s>) -> Vec<(Scored<'s>, f64)> {
        let (Some(center), Some(shape)) = (self.center, self.shape) else { return Vec::new() };
        let (area, count) = (Area { center, shape }, self.count.unwrap_or(usize::MAX));
        let near = area.squares().into_iter().map(|square| square.scores()).flat_map(|scores| {
            set.range(set.count_below(scores.start, false)..set.count_below(scores.end, false))
        });
        let inside = near.filter_map(|place| {
            Some((place, area.meters_to(Point::of_score(place.score))? / self.unit_meters))
        });
        let mut found: Vec<_> =
            inside.take(if self.takes_any { count } else { usize::MAX }).collect();
        let wants_nearest = self.count.is_some() && !self.takes_any;
        match self.is_descending.or(wants_nearest.then_some(false)) {
            Some(false) => found.sort_by(|a, b| a.1.total_cmp(&b.1)),
            Some(true) => found.sort_by(|a, b| b.1.total_cmp(&a.1)),
            None => {}
        }
        found.truncate(count);
        found
    }

    fn write(&self, place: Scored, distance: f64, out: &mut Reply) {
        if self.extras() > 0 {
            out.array(1 + self.extras());
        }
        out.bulk(place.member);
        if self.with_distance {
            write_distance(distance, out);
        }
        if self.with_hash {
            out.integer(place.score as i64);
        }
        if self.with_point {
            write_point(Point::of_score(place.score), out);
        }
    }
}

fn length(args: &mut Args, otherwise: &'static str) -> Result<f64> {
    score::parse(args.bytes()?).ok_or(Error::new(otherwise))
}

/// GEOSEARCH key FROMMEMBER member | FROMLONLAT longitude latitude BYRADIUS radius unit |
/// BYBOX width height unit [ASC | DESC] [COUNT count [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH], and
/// its storing and older forms
fn search(form: Form, may_store: bool, db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let destination = (form == Form::Options && may_store).then(|| args.key()).transpose()?;
    let (set, mut query) = (db.sorted_set(args.key()?)?, Query { destination, ..Query::default() });
    query.take_area(form, set, args)?;
    while args.has_more() {
        match form {
            _ if query.take_option(args)? => {}
            Form::Options => query.take_search_option(set, args)?,
            _ if may_store => query.take_destination(args)?,
            _ => return Err(Error::SYNTAX),
        }
    }
    query.check(form, &String::from_utf8_lossy(args.spelled(0)))?;
    let found = query.run(set);
    let Some(destination) = query.destination else {
        out.array(found.len());
        found.into_iter().for_each(|(place, distance)| query.write(place, distance, out));
        return Ok(());
    };
    out.count(found.len());
    let stored =
        |(place, score)| if query.stores_distance { Scored { score, ..place } } else { place };
    let members: ItemBuffer = found.into_iter().map(stored).collect();
    replace(db, destination, &members);
    Ok(())
}
