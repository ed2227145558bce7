//! Rules and near misses, on events made up for the purpose.

mod backends;
mod bounds;
mod chains;
mod episodes;
mod history;
mod paths;
mod services;
pub(in crate::families) mod story;
mod tenants;
