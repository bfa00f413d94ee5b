//! Lengths of time on the command line.

use std::time::Duration;

const HOUR: u64 = 60 * 60;
/// Each with its length in seconds.
const LONG_UNITS: [(char, u64); 3] = [('h', HOUR), ('d', 24 * HOUR), ('w', 7 * 24 * HOUR)];
const SHORT_UNITS: [(char, u64); 2] = [('s', 1), ('m', 60)];

/// The age at which something is deleted. There is no `m`, which someone could take for months.
pub fn parse_age(text: &str) -> Result<Duration, &'static str> {
    parse(text, &LONG_UNITS).ok_or("write whole hours, days or weeks, like 12h, 90d or 4w")
}

pub fn parse_lifetime(text: &str) -> Result<Duration, &'static str> {
    let lifetime = parse(text, &SHORT_UNITS).or(parse(text, &LONG_UNITS));
    lifetime
        .ok_or("write whole seconds, minutes, hours, days or weeks, like 30s, 15m, 12h, 90d or 4w")
}

fn parse(text: &str, units: &[(char, u64)]) -> Option<Duration> {
    let in_seconds = |&(unit, seconds): &(char, u64)| {
        text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(seconds)
    };
    units.iter().find_map(in_seconds).map(Duration::from_secs)
}
