//! How a scenario is registered.

use anyhow::Result;
use futures::future::LocalBoxFuture;

use super::Stage;

/// Phases run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Side by side.
    Shared,
    /// One at a time, since it disturbs the whole lab.
    Alone,
    /// Side by side, with no agent beside the API server.
    Managed,
}

pub struct Scenario {
    pub name: &'static str,
    /// The fault staged, in a few words.
    pub fault: &'static str,
    pub(crate) phase: Phase,
    pub(crate) in_ci: bool,
    pub(crate) on_request: bool,
    pub(crate) minutes: u64,
    pub(crate) play: Box<dyn Fn(Stage) -> LocalBoxFuture<'static, Result<()>>>,
}

impl Scenario {
    pub fn new<F>(
        name: &'static str,
        fault: &'static str,
        play: impl Fn(Stage) -> F + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + 'static,
    {
        let play = Box::new(move |stage| Box::pin(play(stage)) as LocalBoxFuture<_>);
        Self {
            name,
            fault,
            phase: Phase::Shared,
            in_ci: false,
            on_request: false,
            minutes: 4,
            play,
        }
    }

    /// Runs live in CI. The others are replayed there from their recordings.
    pub fn ci(self) -> Self {
        Self { in_ci: true, ..self }
    }

    pub fn alone(self) -> Self {
        Self { phase: Phase::Alone, ..self }
    }

    pub fn managed(self) -> Self {
        Self { phase: Phase::Managed, ..self }
    }

    /// Its time limit, which is otherwise four minutes.
    pub fn minutes(self, minutes: u64) -> Self {
        Self { minutes, ..self }
    }

    /// Too long for `--all`: runs only when named.
    pub fn long(self, minutes: u64) -> Self {
        Self { on_request: true, minutes, ..self }
    }
}
