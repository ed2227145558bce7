//! The events of the last few commits. Diagnosis and followers read these, and so need not open the
//! blocks and look up the pods that were written a moment ago.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use super::Record;

const MAX_BYTES: usize = 24 << 20;
const MAX_AGE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(in crate::store) struct Recent {
    /// Oldest first, each with its time and its size.
    commits: VecDeque<(Arc<Vec<Record>>, Instant, usize)>,
}

impl Recent {
    /// The records must have consecutive numbers.
    pub(in crate::store) fn push(&mut self, records: Vec<Record>) {
        let size = |it: &Record| size_of::<Record>() + it.size() as usize + it.pod.len();
        let bytes = records.iter().map(size).sum();
        self.commits.push_back((records.into(), Instant::now(), bytes));
        let mut total: usize = self.commits.iter().map(|(.., bytes)| bytes).sum();
        while let Some((.., bytes)) =
            self.commits.pop_front_if(|(_, at, _)| total > MAX_BYTES || at.elapsed() > MAX_AGE)
        {
            total -= bytes;
        }
    }

    /// The commit that holds this number, and its place there.
    pub(in crate::store) fn find(&self, seq: i64) -> Option<(Arc<Vec<Record>>, usize)> {
        self.commits.iter().rev().find_map(|(records, ..)| {
            let place = usize::try_from(seq - records.first()?.seq()).ok()?;
            (place < records.len()).then(|| (records.clone(), place))
        })
    }
}
