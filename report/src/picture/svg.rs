//! Draws each lane as inline SVG beside its title. Places along the time axis are percentages, so the
//! text keeps its size on any screen. Colours and layout come from the page's style sheet.

use std::collections::HashSet;

use maud::{Markup, Render, html};
use probelight_proto::{Duration, Timestamp};

use super::{Lane, Mark, Picture, Shape, Tone};
use crate::{safe, words};

/// Places along the time axis are rounded to so many steps.
pub(super) const COLUMNS: u32 = 500;
const AXIS_HEIGHT: f64 = 20.0;
const LANE_HEIGHT: f64 = 40.0;
const MARK_HEIGHT: f64 = 30.0;
/// For each lane.
const MOST_IN_WORDS: usize = 10;
/// Seconds between the labels of the time axis.
const STEPS: [i64; 16] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1_800, 3_600, 7_200, 21_600, 43_200, 86_400];

impl Render for Picture {
    fn render(&self) -> Markup {
        let axis = self.axis();
        html! {
            figure {
                div.axis {
                    div {}
                    svg height=(AXIS_HEIGHT) {
                        @for (time, label) in &axis {
                            text x=(percent(self.x(*time))) y=(AXIS_HEIGHT - 6.0) text-anchor=(self.anchor(*time)) { (label) }
                        }
                    }
                }
                @for lane in &self.lanes { (self.lane(lane, &axis)) }
                figcaption {
                    span.key.good { "ok" }
                    span.key.bad { "failed or ended" }
                    span.key.running { "running" }
                    span.key.muted { "expected, not watched, or amid failures" }
                    "Taller is slower (log scale, 0.1 ms to 10 s). Point at a mark for details."
                    @if self.lanes_left_out > 0 {
                        " " (words::count(self.lanes_left_out, "lane")) " left out."
                    }
                }
                (self.in_words())
            }
        }
    }
}

impl Picture {
    /// What pointing at the failures would show, for a keyboard, a finger or a screen reader.
    fn in_words(&self) -> Markup {
        html! {
            details #marks {
                summary #marks-summary { "The failures in words" }
                @for lane in &self.lanes {
                    @let failures = Vec::from_iter(lane.marks.iter().filter(|mark| mark.tone == Tone::Bad));
                    @if !failures.is_empty() {
                        p { (safe::plain(&lane.title)) " " span.faint { (safe::plain(&lane.subtitle)) } }
                        ul {
                            @for mark in failures.iter().take(MOST_IN_WORDS) {
                                li { (words::clock(mark.from)) " " (safe::plain(&mark.note)) }
                            }
                            @if failures.len() > MOST_IN_WORDS { li { "and " (failures.len() - MOST_IN_WORDS) " more" } }
                        }
                    }
                }
            }
        }
    }

    fn x(&self, time: Timestamp) -> u32 {
        let part = (time - self.start).as_secs_f64() / (self.end - self.start).as_secs_f64();
        (f64::from(COLUMNS) * part.clamp(0.0, 1.0)).round() as u32
    }

    /// Keeps a label near an edge inside the picture.
    fn anchor(&self, time: Timestamp) -> &'static str {
        match self.x(time) * 14 / COLUMNS {
            0 => "start",
            13.. => "end",
            _ => "middle",
        }
    }

    fn axis(&self) -> Vec<(Timestamp, String)> {
        let least = (self.end - self.start).seconds / 8 + 1;
        let days = (least / 86_400 + 1) * 86_400;
        let step = STEPS.into_iter().find(|step| *step >= least).unwrap_or(days);
        let format = match step {
            ..60 => "%H:%M:%S",
            60..21_600 => "%H:%M",
            _ => "%b %d %H:%M",
        };
        let first = self.start.seconds.div_euclid(step).saturating_add(1);
        (0..10)
            .map(|at| Timestamp::from_secs(first.saturating_add(at).saturating_mul(step)))
            .take_while(|time| *time <= self.end)
            .map(|time| (time, time.to_jiff().strftime(format).to_string()))
            .collect()
    }

    fn lane(&self, lane: &Lane, axis: &[(Timestamp, String)]) -> Markup {
        // Failures are drawn last, and marks that would cover one another exactly are drawn once.
        let mut marks: Vec<_> = lane.marks.iter().collect();
        marks.sort_by_key(|mark| (mark.tone == Tone::Bad, mark.shape == Shape::Tick));
        let mut drawn = HashSet::new();
        marks.retain(|mark| drawn.insert((mark.tone, self.place(mark))));
        html! {
            div.lane {
                div {
                    span.title { (safe::plain(&lane.title)) }
                    span.faint { (safe::plain(&lane.subtitle)) }
                }
                svg height=(LANE_HEIGHT) role="img" {
                    @for x in axis.iter().map(|(time, _)| percent(self.x(*time))) {
                        line.grid x1=(x) x2=(x) y1="0" y2=(LANE_HEIGHT) {}
                    }
                    @for mark in marks {
                        @let [x, y, width, height] = self.place(mark);
                        rect class=(class(mark.tone)) x=(percent(x)) y=(y) width=(percent(width)) height=(height) {
                            title { (words::clock(mark.from)) " " (safe::plain(&mark.note)) }
                        }
                    }
                }
            }
        }
    }

    /// In columns along the time axis, and in pixels across it.
    fn place(&self, mark: &Mark) -> [u32; 4] {
        let floor = (LANE_HEIGHT + MARK_HEIGHT) / 2.0;
        let (y, height) = match mark.shape {
            Shape::Band => (floor - MARK_HEIGHT * 0.75, MARK_HEIGHT / 2.0),
            Shape::Tick => (floor - MARK_HEIGHT, MARK_HEIGHT),
            Shape::Latency(latency) => (floor - bar_height(latency), bar_height(latency)),
        };
        let x = self.x(mark.from);
        [x, y as u32, self.x(mark.to).saturating_sub(x).max(1), height as u32]
    }
}

fn percent(columns: u32) -> String {
    format!("{:.1}%", f64::from(columns) * 100.0 / f64::from(COLUMNS))
}

/// Five decades from 0.1 ms, above a stub that keeps the fastest visible.
fn bar_height(latency: Duration) -> f64 {
    let decades = (latency.as_secs_f64() * 1e4).max(1.0).log10().min(5.0);
    (8.0 + (MARK_HEIGHT - 8.0) * decades / 5.0).round()
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Bad => "bad",
        Tone::Running => "running",
        Tone::Muted => "muted",
    }
}
