//! Which member goes in which wave.

use funicular_core::Canaries;

use crate::{Policy, Record, State};

pub fn wave_name(wave: usize) -> String {
    if wave == 0 { "the canaries".into() } else { format!("wave {wave}") }
}

/// The last wave of which a member has been changed.
pub(crate) fn reached(records: &[Record]) -> usize {
    records.iter().filter(|it| it.began.is_some()).filter_map(|it| it.wave).max().unwrap_or(0)
}

/// A member that has been changed keeps its wave, so a canary that failed stays one. The others
/// fill what is left of the waves that are not over.
pub(crate) fn assign(policy: &Policy, records: &mut [Record]) {
    let (reached, last) = (reached(records), policy.waves.len() + 1);
    let (mut taken, mut open) = (vec![0; last], Vec::new());
    for (member, record) in records.iter_mut().enumerate() {
        if record.began.is_none() && record.state != State::Failed && !record.was_turned_back() {
            let is_named =
                matches!(&policy.canaries, Canaries::Named(names) if names.contains(&record.name));
            record.wave = is_named.then_some(0);
        }
        match record.wave {
            Some(wave) if wave < last => taken[wave] += 1,
            None if record.state == State::Ready => open.push(member),
            _ => {}
        }
    }
    let total = open.len() + records.iter().filter(|it| it.wave.is_some()).count();
    // So that canaries by count come from those that were to go first anyway.
    open.sort_by_cached_key(|&it| {
        policy
            .waves
            .iter()
            .position(|wave| wave.selector.selects(&records[it].labels))
            .unwrap_or(last)
    });
    for (number, taken) in taken.into_iter().enumerate().skip(reached) {
        let wave = number.checked_sub(1).map(|it| &policy.waves[it]);
        let size = match (wave, &policy.canaries) {
            (Some(wave), _) => wave.size.map_or(total, |size| size.of(total).max(1)),
            (None, Canaries::First(count)) => *count,
            (None, Canaries::Named(_)) => 0,
        };
        let mut room = size.saturating_sub(taken);
        open.retain(|&member| {
            let record = &mut records[member];
            if room > 0 && wave.is_none_or(|it| it.selector.selects(&record.labels)) {
                (record.wave, room) = (Some(number), room - 1);
            }
            record.wave.is_none()
        });
    }
    for member in open {
        records[member].wave = Some(last.max(reached));
    }
}
