//! Answers as terminal text.

mod incident;
mod status;
mod table;

use anstyle::{AnsiColor, Style};
pub use incident::{overview, story, warning};
pub use status::status;
pub use table::{Table, incident_columns, incident_row};

use crate::safe;

/// Headings and labels.
pub const STRONG: Style = Style::new().bold();
/// Times, ids and other things to skip over.
pub const FAINT: Style = Style::new().dimmed();
/// What is wrong.
pub const BAD: Style = AnsiColor::Red.on_default().bold();
/// What may become so.
pub const CAUTION: Style = AnsiColor::Yellow.on_default();
/// What to do.
pub const REMEDY: Style = AnsiColor::Green.on_default();
/// Everything else.
pub const PLAIN: Style = Style::new();

/// Where the text after a label begins.
const LABEL_WIDTH: usize = 13;
/// Longer lines are hard to read, however wide the terminal is.
const WIDEST: usize = 110;

/// How text is laid out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Look {
    /// The terminal's width. Without one nothing is wrapped, so that grep finds whole sentences.
    pub width: Option<usize>,
    /// Use colour.
    pub colour: bool,
    /// Leave nothing out.
    pub wide: bool,
}

impl Look {
    /// Text made safe for a terminal, in a style.
    pub fn paint(&self, style: Style, text: &str) -> String {
        let text = safe::plain(text);
        if self.colour { format!("{style}{text}{style:#}") } else { text }
    }

    fn columns(&self) -> Option<usize> {
        self.width.map(|width| width.clamp(40, WIDEST))
    }
}

/// Lines of output. Every method escapes the text that it is given.
pub struct Page {
    look: Look,
    text: String,
}

impl Page {
    /// An empty one.
    pub fn new(look: Look) -> Self {
        Self { look, text: String::new() }
    }

    /// One line of styled pieces, never wrapped.
    pub fn line(&mut self, pieces: &[(Style, &str)]) {
        for (style, text) in pieces {
            self.text += &self.look.paint(*style, text);
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    /// An empty line, unless there is one already.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Wrapped text that hangs after a lead.
    pub fn hanging(&mut self, (lead_style, lead): (Style, &str), style: Style, text: &str) {
        let indent = " ".repeat(lead.chars().count());
        let room = self.look.columns().map_or(usize::MAX, |all| all.saturating_sub(indent.len()));
        for (at, line) in wrap(&safe::plain(text), room).iter().enumerate() {
            let lead = if at == 0 { (lead_style, lead) } else { (PLAIN, indent.as_str()) };
            self.line(&[lead, (style, line)]);
        }
    }

    /// A wrapped paragraph.
    pub fn paragraph(&mut self, style: Style, text: &str) {
        self.hanging((PLAIN, ""), style, text);
    }

    /// A label with its values below one another; nothing if there are none.
    pub fn field(&mut self, label: &str, values: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut label = label;
        for value in values.into_iter().filter(|value| !value.as_ref().is_empty()) {
            self.hanging((STRONG, &format!("{label:LABEL_WIDTH$}")), PLAIN, value.as_ref());
            label = "";
        }
    }

    /// A line under a field that must stay in one piece, such as a command.
    pub fn verbatim(&mut self, style: Style, text: &str) {
        self.line(&[(PLAIN, &" ".repeat(LABEL_WIDTH)), (style, text)]);
    }

    /// The text.
    pub fn finish(mut self) -> String {
        if self.text.ends_with("\n\n") {
            self.text.pop();
        }
        self.text
    }
}

/// Breaks at spaces only, so that a name or an address can be copied whole.
fn wrap(text: &str, room: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let (mut line, mut length) = (Vec::new(), 0);
    for word in text.split(' ') {
        let letters = word.chars().count();
        if !line.is_empty() && length + letters > room {
            lines.push(line.join(" "));
            (line, length) = (Vec::new(), 0);
        }
        line.push(word);
        length += letters + 1;
    }
    lines.push(line.join(" "));
    lines
}
