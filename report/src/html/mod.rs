//! A post-mortem as HTML, for a file of its own or for the live page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{
    postmortem::{Block, Postmortem},
    safe::plain,
    shell::shell_command,
};

/// The style sheet, light and dark.
pub const STYLE: &str = include_str!("style.css");

/// One self-contained file. It has no script, and its policy lets it load nothing.
pub fn document(postmortem: &Postmortem) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (plain(&postmortem.title())) }
                style { (PreEscaped(STYLE)) }
            }
            body { main { (blocks(&postmortem.blocks())) } }
        }
    };
    page.into_string() + "\n"
}

/// Blocks as elements.
pub fn blocks(blocks: &[Block]) -> Markup {
    html! { @for each in blocks { (block(each)) "\n" } }
}

/// A cell that reads badly if it is broken at a hyphen.
fn is_name(cell: &str) -> bool {
    cell.len() <= 48 && !cell.contains(' ')
}

fn block(block: &Block) -> Markup {
    match block {
        Block::Heading(1, title) => html! { h1 { (plain(title)) } },
        Block::Heading(2, title) => html! { h2 { (plain(title)) } },
        Block::Heading(3, title) => html! { h3 { (plain(title)) } },
        Block::Heading(_, title) => html! { h4 { (plain(title)) } },
        Block::Text(text) => html! { p { (plain(text)) } },
        Block::List(items) => html! { ul { @for item in items { li { (plain(item)) } } } },
        Block::Facts(facts) => html! {
            dl {
                @for (label, value) in facts {
                    dt { (label) }
                    dd.code[*label == "Cause"] { (plain(value)) }
                }
            }
        },
        Block::Table(headings, rows) => html! {
            table {
                thead { tr { @for heading in *headings { th { (heading) } } } }
                tbody { @for row in rows { tr { @for cell in row { td.name[is_name(cell)] { (plain(cell)) } } } } }
            }
        },
        Block::Quote(lines) => html! { pre { @for line in lines { (plain(line)) "\n" } } },
        Block::Command(arguments) => html! { pre.command { (shell_command(arguments)) } },
        Block::Picture(picture) => html! { (picture) },
    }
}
