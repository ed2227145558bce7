//! What a rule reads of a container's end.

use crate::prelude::*;

/// The end of an instance, as the kernel, the kubelet or both saw it.
pub(crate) struct End {
    pub(crate) at: Timestamp,
    /// When it was told to stop, or else when it ended.
    pub(crate) stopped: Timestamp,
    pub(crate) code: i32,
    pub(crate) lifetime: Duration,
    pub(crate) exit: Option<Exit>,
    pub(crate) termination: Option<Termination>,
    /// Its code and its log alone, where no agent saw it and the API server gave the log.
    pub(crate) logged: Option<Exit>,
}

impl End {
    /// For what reads only the log, and treats all else as optional.
    pub(crate) fn last_words(&self) -> Option<&Exit> {
        self.exit.as_ref().or(self.logged.as_ref())
    }

    pub(crate) fn reason(&self) -> &str {
        self.termination.as_ref().map_or("", |termination| &termination.reason)
    }

    /// The kernel saw it go with no signal from outside.
    pub(crate) fn unprompted(&self) -> bool {
        self.exit
            .as_ref()
            .is_some_and(|exit| exit.signals_traced && exit.stop.is_none() && exit.signal != 9)
    }

    pub(crate) fn stopped_by_runtime(&self) -> bool {
        self.exit.as_ref().and_then(|exit| exit.stop.as_ref()).is_some_and(|stop| stop.from_runtime)
    }

    pub(crate) fn out_of_memory(&self) -> bool {
        // The runtime says OOMKilled if any process ever was, whatever ended the container later.
        let said = self.reason() == "OOMKilled";
        match &self.exit {
            Some(exit) if exit.oom_killed => true,
            Some(exit) if exit.stop.is_some() => false,
            Some(exit) => exit.oom_killed_others > 0 && self.code != 0 || said && self.code == 137,
            None => said,
        }
    }
}
