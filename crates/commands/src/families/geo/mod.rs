//! Places: members of a sorted set whose scores stand for points.

mod area;
mod grid;
pub(super) mod search;

use keyspace::{Db, Scored};
use wire::Reply;

use self::grid::Point;
use super::sorted_set::{AddOptions, add};
use crate::{Args, Command, Error, Flags as F, KeySpec, KeyUse as K, Result, score};

pub(super) const COMMANDS: &[Command] = &[
    <Command>::new("geoadd", -5, geoadd, "Adds places to a sorted set, or moves them.")
        .flags(&[F::WRITE, F::DENYOOM])
        .keys(&[KeySpec::at(1, &[K::RW, K::UPDATE])]),
    <Command>::new("geodist", -4, geodist, "Gives the distance between two places.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("geohash", -2, geohash, "Gives the geohashes of places.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
    <Command>::new("geopos", -2, geopos, "Gives the longitudes and latitudes of places.")
        .flags(&[F::READONLY])
        .keys(&[KeySpec::at(1, &[K::RO, K::ACCESS])]),
];

/// Takes `longitude latitude`.
fn point(args: &mut Args) -> Result<Point> {
    let mut degrees = || score::parse(args.bytes()?).ok_or(Error::NOT_A_FLOAT);
    let point @ Point { longitude, latitude } =
        Point { longitude: degrees()?, latitude: degrees()? };
    if !point.is_on_map() {
        return Err(
            format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into()
        );
    }
    Ok(point)
}

fn unit_meters(args: &mut Args) -> Result<f64> {
    args.choice(&[("M", 1.0), ("KM", 1000.0), ("FT", 0.3048), ("MI", 1609.34)])
        .ok_or(Error::new("ERR unsupported unit provided. please use M, KM, FT, MI"))
}

fn write_point(point: Point, out: &mut Reply) {
    out.array(2);
    for degrees in [point.longitude, point.latitude] {
        let text = format!("{degrees:.17}");
        let text = text.trim_end_matches('0').trim_end_matches('.');
        match out.is_resp3() {
            true => out.raw(format!(",{text}\r\n").as_bytes()),
            false => out.bulk(text),
        }
    }
}

fn write_distance(distance: f64, out: &mut Reply) {
    out.bulk(format!("{distance:.4}"));
}

/// GEOADD key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]
fn geoadd(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, mut options) = (args.key()?, AddOptions::default());
    loop {
        match () {
            _ if args.keyword("NX") => options.only_new = true,
            _ if args.keyword("XX") => options.only_old = true,
            _ if args.keyword("CH") => options.count_changed = true,
            _ => break,
        }
    }
    if !args.has_more() || !args.len().is_multiple_of(3) || (options.only_new && options.only_old) {
        return Err(Error::SYNTAX);
    }
    let mut places = Vec::new();
    while args.has_more() {
        places.push(Scored { score: point(args)?.score(), member: args.bytes()? });
    }
    add(options, db, key, &places, out)
}

/// GEODIST key member member [M | KM | FT | MI]
fn geodist(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let (key, members) = (args.key()?, [args.bytes()?, args.bytes()?]);
    let unit_meters = if args.len() == 1 { unit_meters(args)? } else { 1.0 };
    args.end()?;
    let set = db.sorted_set(key)?;
    match members.map(|member| set.score(member).map(Point::of_score)) {
        [Some(from), Some(to)] => write_distance(from.meters_to(to) / unit_meters, out),
        _ => out.null(),
    }
    Ok(())
}

/// GEOHASH key [member ...]
fn geohash(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let set = db.sorted_set(args.key()?)?;
    out.array(args.len());
    for member in args {
        out.bulk_or_null(set.score(member).map(|score| Point::of_score(score).geohash()));
    }
    Ok(())
}

/// GEOPOS key [member ...]
fn geopos(db: &mut Db, args: &mut Args, out: &mut Reply) -> Result {
    let set = db.sorted_set(args.key()?)?;
    out.array(args.len());
    for member in args {
        match set.score(member) {
            Some(score) => write_point(Point::of_score(score), out),
            None => out.null_array(),
        }
    }
    Ok(())
}
