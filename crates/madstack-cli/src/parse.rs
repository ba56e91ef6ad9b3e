//! Values as people type them, on the command line and in the daemon's configuration.

use std::net::SocketAddr;
use std::time::Duration;

use madstack::wire::{Class, MKey, SmKey};
use madstack::{Mode, PortChoice, TimerProfile};

/// In decimal, or in hex after `0x`.
pub(crate) fn number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
    number.ok()?.try_into().ok()
}

pub(crate) fn port_number(text: &str) -> Result<u8, &'static str> {
    number(text).ok_or("expected a port's number, up to 255")
}

/// Reads `mlx5_0` or `mlx5_0/1`, or the same with a node GUID.
pub(crate) fn port_choice(text: &str) -> Result<PortChoice, &'static str> {
    let (device, port) = text.split_once('/').map_or((text, None), |(it, port)| (it, Some(port)));
    let is_name = !device.trim().is_empty() && !device.trim().contains([' ', ',']);
    let port = port.map(port_number).transpose().ok().filter(|_| is_name);
    let port = port.ok_or("expected names or node GUIDs, as in [\"mlx5_0\", \"mlx5_1/1\"]")?;
    Ok(PortChoice::new(Some(device.trim().into()), port))
}

pub(crate) fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.trim().to_ascii_lowercase().replace("localhost:", "127.0.0.1:").parse();
    address.or(Err("expected an IP address and a port, such as 127.0.0.1:9464 or [::]:9464"))
}

pub(crate) fn m_key(text: &str) -> Result<MKey, &'static str> {
    number(text).map(MKey).ok_or("expected a number of 64 bits, in decimal or after 0x")
}

pub(crate) fn sm_key(text: &str) -> Result<SmKey, &'static str> {
    m_key(text).map(|key| SmKey(key.0))
}

pub(crate) fn vendor_class(text: &str) -> Result<Mode, &'static str> {
    let class = number(text).or_else(|| u8::from_str_radix(text.trim(), 16).ok());
    let mode = class.and_then(|class| Mode::beside_kernel_on(Class(class)));
    mode.ok_or("expected a class from 0x09 to 0x0f")
}

pub(crate) fn timer_profile(text: &str) -> Result<TimerProfile, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "adaptive" => Ok(TimerProfile::Adaptive),
        "linux" => Ok(TimerProfile::Linux),
        _ => Err("expected adaptive or linux"),
    }
}

/// Reads `250ms` or `2m`, or a bare number of seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(&text).ok());
    duration.ok_or("expected a time such as 250ms, 10s or 2m")
}

/// The upper limit also catches milliseconds without their unit, as infiniband-diags takes them.
pub(crate) fn timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(60);
    let timeout = Some(duration(text)?).filter(|timeout| allowed.contains(timeout));
    timeout.ok_or("expected a time from 1ms to 1m; a bare number is seconds")
}

/// Reads a number of bytes. K, M, G and T are powers of 1024, with or without B or iB.
pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    let bytes = bytes.map(|(number, power)| (number * 1024_f64.powi(power as i32)) as u64);
    bytes.filter(|bytes| *bytes >= 1024).ok_or("expected a size of 1K or more, such as 100M or 2G")
}

pub(crate) fn probability(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |n| (n, 100.0));
    let share = number.trim().parse().map(|number: f64| number / whole).ok();
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("expected 0 to 1, or 0% to 100%")
}

/// Bytes in hex, with or without `0x`, and with any spaces, colons or underscores between them.
pub(crate) fn hex(text: &str) -> Result<Box<[u8]>, &'static str> {
    let text = text.trim().trim_start_matches("0x").trim_start_matches("0X");
    let digits = text.chars().filter(|c| !c.is_whitespace() && !":_".contains(*c));
    let digits: Option<Vec<u32>> = digits.map(|digit| digit.to_digit(16)).collect();
    match digits.as_deref().map(<[u32]>::as_chunks) {
        Some((pairs, [])) => Ok(pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect()),
        _ => Err("expected two hex digits for each byte, such as 00ff"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_classes_are_read_as_people_type_them() {
        for text in ["1.5", "1500ms", " 1500MS ", "1s 500ms", "1.5s"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        assert!(["-1", "NaN", "1e30", "soon", ""].iter().all(|text| duration(text).is_err()));
        for text in ["0x0e", "0X0E", "0e", "E", "14"] {
            assert_eq!(vendor_class(text).map(Mode::class), Ok(Class(0x0e)), "{text}");
        }
        assert!(vendor_class("7").is_err());
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["1572864", "1536k", "1.5M", " 1.5 MB ", "1.5MiB"] {
            assert_eq!(size(text), Ok(3 << 19), "{text}");
        }
        assert!(["", "100", "-1G", "NaN", "1X", "big"].iter().all(|text| size(text).is_err()));
    }
}
