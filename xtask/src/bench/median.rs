//! The middle of several measurements.

use std::time::Duration;

/// Of an even number of values, the mean of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(values[(values.len() - 1) / 2].midpoint(upper))
}

/// Zero if nothing was timed.
pub fn median_time(times: impl IntoIterator<Item = Duration>) -> Duration {
    median(times.into_iter().map(|it| it.as_secs_f64()))
        .map_or(Duration::ZERO, Duration::from_secs_f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_is_the_middle_value_or_the_mean_of_two() {
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([]), None);
        assert_eq!(median_time([4, 1].map(Duration::from_secs)), Duration::from_millis(2500));
    }
}
