//! Keeps text from the cluster from acting as anything but text.

use std::fmt::Write as _;

/// Characters that move the cursor, start an escape sequence, or hide or reorder their neighbours.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{061c}'
                | '\u{200b}'
                | '\u{200e}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{2069}'
                | '\u{feff}'
        )
}

/// One line with nothing that a terminal would act on. Such characters are spelled out.
pub fn plain(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\t' => out.push(' '),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\0'..='\u{ff}' if is_active(c) => _ = write!(out, "\\x{:02x}", c as u32),
            _ if is_active(c) => _ = write!(out, "\\u{:04x}", c as u32),
            _ => out.push(c),
        }
    }
    out
}

/// The same JSON with the active characters escaped that JSON allows unescaped.
pub fn json(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= '\u{7f}' && is_active(c) {
            _ = write!(out, "\\u{:04x}", c as u32);
        } else {
            out.push(c);
        }
    }
    out
}

/// One line of Markdown that renders as this text, in a paragraph, a list or a table's cell.
pub fn markdown(text: &str) -> String {
    let text = plain(text);
    let text = text.trim();
    let mut out = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let ends_word = after.chars().next().is_none_or(char::is_whitespace);
        let escape = match c {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '|' | '~' | '&' | '$' | '#' | '@' | '^' => {
                true
            }
            '>' | '-' | '+' | '=' => at == 0,
            '.' | ')' if ends_word => at > 0 && before.bytes().all(|byte| byte.is_ascii_digit()),
            // GitHub makes links of bare addresses.
            '.' => before.to_ascii_lowercase().ends_with("www"),
            ':' => after.starts_with("//"),
            _ => false,
        };
        if escape {
            out.push('\\');
        }
        out.push(c);
    }
    out
}

/// A Markdown code block that none of its lines can end.
pub fn markdown_block(language: &str, lines: &[impl AsRef<str>]) -> String {
    let body: String = lines.iter().map(|line| plain(line.as_ref()) + "\n").collect();
    let longest_run = body.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{body}{fence}\n")
}
