//! How events lie in the tables.
//!
//! A row and an index entry for each event would cost several times what the event does. So events are
//! numbered in [`spans`], and compressed in [`blocks`] of one namespace. What they repeat of their pod
//! stands once in [`pods`], and [`ids`] has one row for a whole run of an agent's events.

pub(super) mod blocks;
pub(super) mod ids;
pub(super) mod pods;
pub(super) mod recent;
mod record;
pub(super) mod spans;

pub(crate) use self::record::Record;
