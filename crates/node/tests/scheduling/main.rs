//! Turns, overload, tenants and the causes of delay, on a clock that moves by a seeded amount whenever it is read.

mod causes;
mod overload;
mod rig;
mod tenants;
mod turns;
