//! Draws lanes as inline SVG. Colours come from the page's style sheet.

use std::collections::HashSet;

use maud::{Markup, Render, html};
use probelight_proto::{Duration, Timestamp};

use super::{Lane, Mark, Picture, Shape, Tone};
use crate::{safe, words};

const WIDTH: f64 = 960.0;
const LEFT: f64 = 230.0;
const RIGHT: f64 = WIDTH - 26.0;
const AXIS_HEIGHT: f64 = 24.0;
const LANE_HEIGHT: f64 = 42.0;
const MARK_HEIGHT: f64 = 30.0;
const THINNEST: f64 = 3.0;
/// Seconds between the labels of the time axis.
const STEPS: [i64; 16] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1_800, 3_600, 7_200, 21_600, 43_200, 86_400];

impl Render for Picture {
    fn render(&self) -> Markup {
        let height = AXIS_HEIGHT + LANE_HEIGHT * self.lanes.len() as f64;
        html! {
            figure {
                svg viewBox=(format!("0 0 {WIDTH} {height}")) role="img"
                    aria-label="Swim lanes of the events that the timeline lists" {
                    @for (time, label) in self.axis() {
                        @let x = self.x(time);
                        line.grid x1=(x) x2=(x) y1=(AXIS_HEIGHT - 4.0) y2=(height) {}
                        text.faint x=(x) y=(AXIS_HEIGHT - 9.0) text-anchor="middle" { (label) }
                    }
                    @for (at, lane) in self.lanes.iter().enumerate() {
                        (self.lane(lane, AXIS_HEIGHT + LANE_HEIGHT * at as f64))
                    }
                }
                figcaption {
                    span.key.good { "ok" }
                    span.key.bad { "failed or ended" }
                    span.key.running { "running" }
                    span.key.muted { "expected or not watched" }
                    "Taller is slower (log scale, 0.1 ms to 10 s). Point at a mark for details."
                    @if self.lanes_left_out > 0 {
                        " " (words::count(self.lanes_left_out, "lane")) " left out."
                    }
                }
            }
        }
    }
}

impl Picture {
    fn x(&self, time: Timestamp) -> f64 {
        let part = (time - self.start).as_secs_f64() / (self.end - self.start).as_secs_f64();
        (LEFT + (RIGHT - LEFT) * part.clamp(0.0, 1.0)).round()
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

    fn lane(&self, lane: &Lane, top: f64) -> Markup {
        // Failures are drawn last, and marks that would cover one another exactly are drawn once.
        let mut marks: Vec<_> = lane.marks.iter().collect();
        marks.sort_by_key(|mark| (mark.tone == Tone::Bad, mark.shape == Shape::Tick));
        let mut drawn = HashSet::new();
        marks.retain(|mark| drawn.insert((mark.tone, self.place(mark, top).map(f64::to_bits))));
        html! {
            g.lane {
                line.grid x1="0" x2=(WIDTH) y1=(top) y2=(top) {}
                text x="0" y=(top + 18.0) { (words::shorten(&safe::plain(&lane.title), 32)) }
                text.faint x="0" y=(top + 33.0) {
                    title { (safe::plain(&lane.subtitle)) }
                    (words::shorten(&safe::plain(&lane.subtitle), 36))
                }
                @for mark in marks {
                    @let [x, y, width, height] = self.place(mark, top);
                    rect class=(class(mark.tone)) x=(x) y=(y) width=(width) height=(height) rx="1" {
                        title { (words::clock(mark.from)) " " (safe::plain(&mark.note)) }
                    }
                }
            }
        }
    }

    fn place(&self, mark: &Mark, top: f64) -> [f64; 4] {
        let floor = top + (LANE_HEIGHT + MARK_HEIGHT) / 2.0;
        let (y, height) = match mark.shape {
            Shape::Band => (floor - MARK_HEIGHT * 0.75, MARK_HEIGHT / 2.0),
            Shape::Tick => (floor - MARK_HEIGHT, MARK_HEIGHT),
            Shape::Latency(latency) => (floor - bar_height(latency), bar_height(latency)),
        };
        let x = self.x(mark.from);
        [x, y, (self.x(mark.to) - x).max(THINNEST), height]
    }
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
