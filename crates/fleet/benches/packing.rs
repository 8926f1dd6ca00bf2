//! The total time of a rollout whose members take very different times, on a simulated clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;
use funicular_core::{Canaries, Result};
use funicular_fleet::{Board, Member, Mode, Policy, Roster, State};
use jiff::{SignedDuration, Timestamp};

const SEEDS: u64 = 101;
const MEDIAN_MINUTES: f64 = 45.0;
/// Of the logarithm. One member in a hundred then takes over three times the median.
const SPREAD: f64 = 0.5;

/// Log-normal, by the Box-Muller transform.
fn minutes(random: &mut Rng) -> f64 {
    let normal =
        (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    MEDIAN_MINUTES * (SPREAD * normal).exp()
}

/// By the scheduler that a real rollout uses.
fn sliding(times: &[f64], max_concurrency: usize) -> Result<f64> {
    let policy = Policy { canaries: Canaries::First(0), max_concurrency, ..Policy::default() };
    let members = vec![Member::default(); times.len()];
    let mut roster = Roster::new(&members, "", None, &Mode::Usual)?;
    roster.assign_waves(&policy);
    let (mut board, mut ends) = (Board::new(&policy, &members, roster), BinaryHeap::new());
    let mut now = Timestamp::UNIX_EPOCH;
    loop {
        let end = |member: usize| {
            Reverse((now + SignedDuration::from_secs_f64(times[member] * 60.0), member))
        };
        ends.extend(board.next(now).start.into_iter().map(end));
        let Some(Reverse((end, member))) = ends.pop() else { break };
        board.change(member, |record| record.state = State::Done);
        now = end;
    }
    assert!(board.records().iter().all(|it| it.state == State::Done));
    Ok(now.as_duration().as_secs_f64() / 60.0)
}

fn longest(times: &[f64]) -> f64 {
    times.iter().copied().fold(0.0, f64::max)
}

fn main() -> Result<()> {
    println!("Time over the ideal, as the median and the worst of {SEEDS} fleets:");
    println!("members  at once  ideal   sliding window  fixed batches");
    for (members, at_once) in
        [(1241, 10_u16), (1241, 25), (1241, 50), (1241, 100), (10_000, 100), (10_000, 500)]
    {
        let mut columns: [Vec<f64>; 3] = Default::default();
        for seed in 0..SEEDS {
            let random = &mut Rng::with_seed(seed);
            let times: Vec<_> = (0..members).map(|_| minutes(random)).collect();
            // No schedule can beat this, even with every time known beforehand.
            let ideal = longest(&times).max(times.iter().sum::<f64>() / f64::from(at_once));
            let over = |time: f64| (time / ideal - 1.0) * 100.0;
            let batches = times.chunks(usize::from(at_once)).map(longest).sum();
            let row = [ideal / 60.0, over(sliding(&times, usize::from(at_once))?), over(batches)];
            columns.iter_mut().zip(row).for_each(|(column, figure)| column.push(figure));
        }
        let [(ideal, _), ours, batches] = columns.map(|mut column| {
            column.sort_by(f64::total_cmp);
            (column[column.len() / 2], column[column.len() - 1])
        });
        println!(
            "{members:7}  {at_once:7}  {ideal:4.0} h  {:5.1}% {:5.1}%   {:5.0}% {:5.0}%",
            ours.0, ours.1, batches.0, batches.1
        );
    }
    Ok(())
}
