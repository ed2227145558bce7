//! Incidents as terminal text, Markdown and HTML; reading and writing exports.
//!
//! Everything here is a pure function of its input. Text from the cluster passes through [`safe`]
//! or the HTML template's escaping on its way out.

#![forbid(unsafe_code)]

pub mod anonymize;
pub mod compression;
pub mod coverage;
pub mod event;
pub mod export;
pub mod html;
pub mod markdown;
pub mod phrases;
pub mod picture;
pub mod postmortem;
pub mod safe;
pub mod shell;
pub mod story;
pub mod terminal;
pub mod views;
pub mod words;
