mod crashes;
mod damage;
mod model;
mod space;
mod values;
