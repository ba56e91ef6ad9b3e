//! The small pieces of a line. An error is the cause, in words.

use std::str::FromStr;

use mad_text::shown;
use mad_wire::{Guid, Lid};

pub(super) fn expected(what: &str, found: &str) -> String {
    match found.trim() {
        "" => format!("expected {what}, found nothing"),
        found => format!("expected {what}, found {}", shown(found)),
    }
}

/// Takes what stands between `open` and `close` off the front of `rest`, if it begins so.
pub(super) fn enclosed<'a>(
    rest: &mut &'a str,
    open: char,
    close: char,
) -> Result<Option<&'a str>, String> {
    let Some(opened) = rest.trim_start().strip_prefix(open) else { return Ok(None) };
    let (inside, after) =
        opened.split_once(close).ok_or_else(|| format!("a {open} has no closing {close}"))?;
    *rest = after;
    Ok(Some(inside))
}

pub(super) fn parsed<T: FromStr>(text: &str, what: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| expected(what, text))
}

pub(super) fn guid(text: &str) -> Result<Guid, String> {
    parsed(text, "a GUID of up to 16 hex digits")
}

pub(super) fn hex(text: &str, bits: u32) -> Result<u32, String> {
    let number = guid(text).ok().map(|number| number.0).filter(|number| number >> bits == 0);
    let what = || format!("a number of up to {} hex digits", bits / 4);
    number.map(|number| number as u32).ok_or_else(|| expected(&what(), text))
}

/// Decimal, or hexadecimal after `0x`.
pub(super) fn at_most(max: u8, text: &str, what: &str) -> Result<u8, String> {
    let number = text.parse().ok().and_then(|Lid(number)| u8::try_from(number).ok());
    number.filter(|&n| n <= max).ok_or_else(|| expected(&format!("{what} up to {max}"), text))
}

/// The word after the first `key`, if that word is there and begins like a number.
fn number_after<'a>(key: &str, text: &'a str) -> Option<&'a str> {
    let word = text.split_whitespace().skip_while(|word| !word.eq_ignore_ascii_case(key)).nth(1);
    word.filter(|word| word.starts_with(|c: char| c.is_ascii_digit() || c == '-'))
}

pub(super) fn lid_in(comment: &str) -> Result<Option<Lid>, String> {
    number_after("lid", comment).map(|lid| parsed(lid, "a LID up to 65535")).transpose()
}

pub(super) fn lmc_in(comment: &str) -> Result<Option<u8>, String> {
    number_after("lmc", comment).map(|lmc| at_most(7, lmc, "an LMC")).transpose()
}

/// What comes before, inside and after a description. It may hold quotes, so the last one ends it.
pub(super) fn around_quotes(comment: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = comment.split_once('"')?;
    let (inside, after) = rest.rsplit_once('"')?;
    Some((before, inside, after))
}

/// The GUID in an ID such as `S-0002c903007b78b0`.
pub(super) fn guid_in_id(id: &str) -> Option<Guid> {
    let digits = id.strip_prefix(['S', 'H', 'R', 's', 'h', 'r'])?.strip_prefix('-')?;
    digits.parse().ok().filter(|_| digits.len() >= 16)
}
