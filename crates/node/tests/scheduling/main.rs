//! Turns, overload and tenants, on a clock that moves by a seeded amount whenever it is read.

mod overload;
mod rig;
mod tenants;
mod turns;
