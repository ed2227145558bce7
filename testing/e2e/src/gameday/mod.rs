//! A game day: seeded faults and harmless operations in one shop, so that each fault has a past.

pub mod day;
mod faults;
mod pages;
pub mod score;

use std::{collections::BTreeSet, env, path::PathBuf, time::Duration};

use futures::future::try_join_all;
use probelight_proto::Timestamp;
use probelight_rig::receiver::Receiver;
use tokio::time::sleep;

use self::{
    faults::{FAULTS, Fault, Part},
    score::{Score, Truth, periods},
};
use crate::{
    harness::{prelude::*, recording::Recording},
    shop::whole::{OPERATIONS, Venue},
};

/// Between a fault and the next operation, and between that and the next fault.
const PAUSE: Duration = Duration::from_secs(6);

/// Each round's faults overlap. Every kind is played before any is drawn again, and now and then
/// one is repeated at once.
fn plan(dice: &mut fastrand::Rng, faults: usize) -> Vec<Vec<Fault>> {
    let (mut rounds, mut deck, mut left) = (Vec::<Vec<Fault>>::new(), Vec::new(), faults);
    while left > 0 {
        if deck.is_empty() {
            deck.extend(FAULTS);
            dice.shuffle(&mut deck);
        }
        let again = rounds
            .last()
            .map(|round| round[0])
            .filter(|it| it.part != Part::Node && dice.u8(..4) == 0);
        let mut round = Vec::from_iter(again.or_else(|| deck.pop()));
        let goes_with = |other: &Fault| other.part != round[0].part && other.part != Part::Node;
        if left > 1 && round[0].part != Part::Node && dice.u8(..3) > 0 {
            round.extend(deck.iter().rposition(goes_with).map(|at| deck.remove(at)));
        }
        left -= round.len();
        rounds.push(round);
    }
    rounds
}

pub fn scenario(seed: u64, faults: usize, record: bool) -> Scenario {
    let day =
        Scenario::new("gameday", "seeded faults in a shop", move |s| play(s, seed, faults, record));
    day.alone().long(25 + 3 * faults as u64)
}

async fn play(s: Stage, seed: u64, faults: usize, record: bool) -> Result<()> {
    s.allow_any_cause();
    let receiver =
        s.notify(json!([{"name": "pager", "format": "json", "minSeverity": "info"}])).await?;
    let day_began = Timestamp::now();
    let venue = Venue::open(&s).await?;
    let (truths, answers) = tokio::select! {
        played = play_rounds(&venue, &receiver, seed, faults) => played?,
        never = venue.take_orders() => never,
    };
    let since = day_began.to_string();
    let over = async || {
        let all = s.incidents_from(&["incidents", "-A", "--since", &since]).await?;
        Ok(all.iter().flat_map(periods).all(|it| it.end.is_some()).then_some(()))
    };
    // What never ends shows in the score.
    drop(s.retry("every outage to end", over).await);

    let export = probelight(&["export", "-A", "--since", &since, "--format", "json"]).await?;
    let folder = PathBuf::from(env::var("PROBELIGHT_LAB")?).join(format!("gameday-{seed}"));
    day::save(&if record { day::folder() } else { folder }, &truths, &export)?;
    let mut recording = Recording::default();
    recording.add(&export)?;
    // The aggregator's own restarts are true incidents, and no fault of the shop's.
    let is_todays = |incident: &Incident| {
        incident.last_seen >= Some(day_began)
            && incident.subject.as_ref().is_none_or(|it| it.namespace != "probelight")
    };
    let live: Vec<_> = recording.incidents.values().filter(|it| is_todays(it)).cloned().collect();
    let score = Score::of(&truths, &answers, &live);
    let mut replayed = probelight_diagnosis::diagnose(recording.events(), [], recording.time());
    replayed.retain(is_todays);
    let differences = day::differences(&live, &replayed);
    println!("\n{score}\n{} incidents; {} differ from their replay", live.len(), differences.len());
    // An incident with no sign of recovery, such as a lost worker's, closes sooner once its pod is gone.
    let open = live.iter().filter(|incident| incident.closed.is_none());
    let subjects = open.flat_map(|incident| &incident.subject);
    for (kind, name) in BTreeSet::from_iter(subjects.map(|subject| (&subject.kind, &subject.name)))
    {
        drop(s.kubectl(&["rollout", "restart", kind, name]).await);
    }
    println!("{}", pages::check(&s, &receiver, day_began).await?);
    ensure!(differences.is_empty(), "the replay differs:\n{}", differences.join("\n"));
    ensure!(score.passes(), "the score is too low");
    Ok(())
}

async fn play_rounds(
    venue: &Venue,
    receiver: &Receiver,
    seed: u64,
    faults: usize,
) -> Result<(Vec<Truth>, Vec<Vec<Incident>>)> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut operations = OPERATIONS;
    dice.shuffle(&mut operations);
    let mut played = Vec::new();
    for ((round, operation), number) in
        plan(&mut dice, faults).into_iter().zip(operations.into_iter().cycle()).zip(0..)
    {
        // Once while messages wait for the receiver, and once while it takes them.
        if matches!(number, 3 | 7) {
            venue.shop.stage.kill_aggregator().await?;
        }
        receiver.set_away(matches!(number, 1..=4));
        let kinds: Vec<_> = round.iter().map(|fault| fault.kind).collect();
        eprintln!(
            "     {:.19} {operation}, then {}",
            Timestamp::now().to_string(),
            kinds.join(" and ")
        );
        venue
            .operate(operation, &mut dice)
            .await
            .with_context(|| format!("in operation {operation}"))?;
        sleep(PAUSE).await;
        venue.all_are_well().await?;
        let plays = round.into_iter().zip(0..).map(|(fault, index)| {
            let hold = Duration::from_secs(dice.u64(16..24));
            async move {
                sleep(PAUSE / 2 * index).await;
                venue.play(fault, hold).await.with_context(|| format!("in fault {}", fault.kind))
            }
        });
        let mut ended = try_join_all(plays).await?;
        venue.all_are_well().await?;
        sleep(PAUSE).await;
        venue.all_are_well().await?;
        ended.iter_mut().for_each(|(truth, _)| truth.settled = Timestamp::now());
        played.extend(ended);
    }
    receiver.set_away(false);
    Ok(played.into_iter().unzip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_has_many_kinds_and_no_two_faults_at_once_in_one_part() {
        for seed in 0..200 {
            let rounds = plan(&mut fastrand::Rng::with_seed(seed), 30);
            let kinds: BTreeSet<_> = rounds.iter().flatten().map(|fault| fault.kind).collect();
            assert_eq!(rounds.iter().flatten().count(), 30);
            assert!(kinds.len() >= 12, "seed {seed}");
            assert!(rounds.iter().all(|round| round.len() == 1 || round[0].part != round[1].part));
        }
    }
}
