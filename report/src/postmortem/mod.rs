//! A post-mortem as a list of blocks, which Markdown and HTML then render and escape.

mod sections;
mod summary;
mod timeline;

pub use sections::own_fix;

use probelight_proto::{
    Timestamp,
    v1::{Event, Incident, Period},
};

use crate::{
    phrases,
    picture::Picture,
    story::{Parts, Story},
    words,
};

/// One piece of a document. Its text is not escaped yet.
#[derive(Clone, Debug)]
pub enum Block {
    /// A heading; level 1 is the title.
    Heading(usize, String),
    /// A paragraph.
    Text(String),
    /// A bulleted list.
    List(Vec<String>),
    /// Values by label.
    Facts(Vec<(&'static str, String)>),
    /// Headings and rows.
    Table(&'static [&'static str], Vec<Vec<String>>),
    /// Lines of a log, or what Kubernetes said.
    Quote(Vec<String>),
    /// A command, as arguments.
    Command(Vec<String>),
    /// Swim lanes. Markdown leaves them out.
    Picture(Picture),
}

/// What a post-mortem is made from.
#[derive(Clone, Debug, Default)]
pub struct Postmortem<'a> {
    /// One for an incident, any number for a window.
    pub stories: Vec<Story<'a>>,
    /// The incident that was asked for, if one was. It need not be its story's first cause.
    pub asked: Option<&'a Incident>,
    /// The events around each story, in the same order, for its picture and its gaps.
    pub events: Vec<&'a [Event]>,
    /// The window that was asked for, if no single incident was.
    pub window: Option<Period>,
    /// The present.
    pub now: Timestamp,
    /// What the reader should know about the document itself, a sentence each.
    pub notes: Vec<String>,
}

impl Postmortem<'_> {
    /// Its title.
    pub fn title(&self) -> String {
        let Some(window) = self.window else {
            let incident = self.asked.or(self.stories.first().map(Story::first));
            return incident.map(phrases::headline).unwrap_or_default();
        };
        let end = words::date_time(window.end.unwrap_or(self.now));
        match window.start {
            Some(start) => format!("Incidents from {} to {end}", words::date_time(start)),
            None => format!("Incidents up to {end}"),
        }
    }

    /// The whole document.
    pub fn blocks(&self) -> Vec<Block> {
        let mut blocks = vec![Block::Heading(1, self.title())];
        if self.window.is_some() {
            blocks.push(self.contents());
        }
        for (at, story) in self.stories.iter().enumerate() {
            let mut level = 2;
            if self.window.is_some() {
                blocks.push(Block::Heading(2, phrases::headline(story.first())));
                level = 3;
            }
            let events = self.events.get(at).copied().unwrap_or_default();
            blocks.extend(sections::all(self, story, events, level));
        }
        let written = format!(
            "Written by probelight {} with what it knew at {}. It prints fixes and never applies them.",
            env!("CARGO_PKG_VERSION"),
            words::date_time(self.now),
        );
        blocks.push(Block::Heading(2, "About this report".into()));
        blocks.extend(self.notes.iter().cloned().chain([written]).map(Block::Text));
        blocks
    }

    fn contents(&self) -> Block {
        let row = |story: &Story| {
            let first = story.first();
            vec![
                first.opened.map(words::date_time).unwrap_or_default(),
                first.place(),
                first.verdict(),
                (story.links.len() - 1).to_string(),
                if story.is_open() { "open" } else { "closed" }.into(),
            ]
        };
        if self.stories.is_empty() {
            return Block::Text("No incident was recorded in this window.".into());
        }
        let headings = &["Began", "Where", "First cause", "Incidents that followed", "State"];
        Block::Table(headings, self.stories.iter().map(row).collect())
    }
}
