//! Sizes, times and switches, as people write and read them.

use std::time::Duration;

/// Reads a number of bytes, such as `4096`, `64K` or `1MiB`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = split_unit(text);
    let shift = match unit.as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// Reads a time, such as `5s`, `250ms` or `2min`. A bare number counts seconds.
pub fn parse_time(text: &str) -> Option<Duration> {
    let (number, unit) = split_unit(text);
    let seconds = match unit.as_str() {
        "us" | "µs" => 0.000_001,
        "ms" => 0.001,
        "" | "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()
}

fn split_unit(text: &str) -> (&str, String) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim(), unit.trim().to_lowercase())
}

/// Reads `on` or `off`, or another word for either.
pub fn parse_switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "on" | "1" | "true" | "yes" => Some(true),
        "off" | "0" | "false" | "no" => Some(false),
        _ => None,
    }
}

/// A time, to the precision that a reader cares for.
pub fn rough_time(time: Duration) -> String {
    match time.as_micros() {
        micros @ ..1000 => format!("{micros} µs"),
        micros @ ..1_000_000 => format!("{} ms", micros / 1000),
        _ if time.as_secs() < 600 => format!("{} s", time.as_secs()),
        _ => format!("{} min", time.as_secs() / 60),
    }
}

/// A number of bytes, likewise.
pub fn rough_size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64),
        None => format!("{bytes} B"),
    }
}

/// A number of bytes, as [`parse_size`] reads it back.
pub(crate) fn exact_size(bytes: u64) -> String {
    in_largest_unit(bytes.into(), &[(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")], "B")
}

/// A time to the microsecond, as [`parse_time`] reads it back.
pub(crate) fn exact_time(time: Duration) -> String {
    let micros = (time.as_nanos() + 500) / 1000;
    in_largest_unit(micros, &[(1_000_000, "s"), (1000, "ms")], "us")
}

fn in_largest_unit(count: u128, units: &[(u128, &str)], smallest: &str) -> String {
    let divides = |(size, _): &&(u128, &str)| count > 0 && count.is_multiple_of(*size);
    let (size, unit) = units.iter().find(divides).copied().unwrap_or((1, smallest));
    format!("{}{unit}", count / size)
}
