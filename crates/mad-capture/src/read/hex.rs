//! One MAD as a hex dump, however it was pasted.

use mad_text::Text;
use mad_wire::{Mad, MadHeader};

use super::dissect::{self, LINK_COOKED, LINK_COOKED_V2, LINK_INFINIBAND, LINK_RAW_IP};
use super::{Content, Error, Packet};
use crate::numbers::{LINK_ERF, LINK_ETHERNET};

/// The longest text. A dump of one packet has under 5 KiB, even in UTF-16.
pub(super) const LIMIT: usize = 64 << 10;
/// The most bytes in a row, and the most that a `*` can lead to.
const MAX_OFFSET: usize = 4096;

pub(super) fn read(file: &[u8]) -> Result<Packet, Error> {
    // No text begins with this byte, so the file is the MAD itself.
    if file.len() == Mad::SIZE && file[0] == MadHeader::BASE_VERSION {
        return packet(file).map_err(Error::BadDump);
    }
    let text = Text::decode(file, usize::MAX).or(Err(Error::UnknownFormat))?;
    if file.len() > LIMIT {
        return Err(Error::BadDump("it is over 64 KiB; `text2pcap` converts long dumps".into()));
    }
    let rows: Vec<_> = numbered(&text).filter_map(|(line, text)| Row::parse(line, text)).collect();
    let bytes = match rows.iter().position(|row| row.is_surely_one) {
        Some(first) => join_rows(&rows[first..]),
        None => without_offsets(&text),
    };
    bytes.and_then(|bytes| packet(&bytes)).map_err(Error::BadDump)
}

fn numbered<'a>(text: &'a Text<'_>) -> impl Iterator<Item = (usize, &'a str)> {
    let is_blank = |c: char| c.is_whitespace() || c == '\u{feff}';
    let trimmed = text.lines().map(move |(number, line)| (number, line.trim_matches(is_blank)));
    trimmed.filter(|(_, line)| !line.is_empty())
}

/// Takes a bare MAD, or the whole packet, which is what Wireshark copies.
fn packet(bytes: &[u8]) -> Result<Packet, String> {
    let length = bytes.len();
    if length > Mad::SIZE {
        let links =
            [LINK_ETHERNET, LINK_RAW_IP, LINK_COOKED, LINK_COOKED_V2, LINK_ERF, LINK_INFINIBAND];
        let found = links.into_iter().find_map(|link| match dissect::frame(link, bytes, true) {
            Content::Mad(packet) if packet.mad.header.base_version() == MadHeader::BASE_VERSION => {
                Some(Packet { is_snapped: false, ..packet })
            }
            _ => None,
        });
        // All headers together are far shorter than a second MAD.
        return found.filter(|_| length < 2 * Mad::SIZE).ok_or(format!(
            "its {length} bytes are more than a MAD's 256, and are not one packet with a MAD"
        ));
    }
    match Mad::from_bytes(bytes) {
        None => Err(format!("it has {length} bytes in hex, and a MAD's header alone has 24")),
        Some(_) if bytes[0] != MadHeader::BASE_VERSION => {
            Err(format!("it begins with {:02x}, and a MAD begins with 01", bytes[0]))
        }
        Some(mad) => Ok(Packet { envelope: None, psn: None, mad, length, is_snapped: false }),
    }
}

fn is_hex(digits: &str) -> bool {
    !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn without_0x(word: &str) -> Option<&str> {
    word.strip_prefix("0x").or_else(|| word.strip_prefix("0X"))
}

fn bytes_of(word: &str) -> Option<Vec<u8>> {
    let digits = without_0x(word).unwrap_or(word);
    // C leaves out a leading zero.
    let is_one_digit = word == "0" || word.len() == 3 && digits.len() == 1;
    if !is_hex(digits) || digits.len() % 2 == 1 && !is_one_digit {
        return None;
    }
    let pairs = digits.as_bytes().chunks(2);
    pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}

/// Whether `column` is `bytes` as characters, as dumps show them on the right.
fn is_text_of(column: &str, bytes: &[u8]) -> bool {
    let shown = |c: &char| !c.is_whitespace() && !matches!(c, '|' | '<' | '>');
    let text = bytes.iter().map(|&byte| if matches!(byte, 32..127) { byte.into() } else { '.' });
    column.chars().map(|c| if c == '·' { '.' } else { c }).filter(shown).eq(text.filter(shown))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}

/// A line of xxd, hexdump, od, tcpdump, Wireshark or the kernel: an offset, bytes, and their text.
struct Row<'a> {
    line: usize,
    /// `None` for the `*` that stands for repeats of the row before.
    offset: Option<&'a str>,
    bytes: Vec<u8>,
    /// Whether the offset cannot be a first group of bytes.
    is_surely_one: bool,
}

impl<'a> Row<'a> {
    fn parse(line: usize, text: &'a str) -> Option<Self> {
        if text == "*" {
            return Some(Self { line, offset: None, bytes: Vec::new(), is_surely_one: false });
        }
        let (first, mut rest) = first_word(Self::without_log_prefix(text));
        let (offset, has_colon) =
            first.strip_suffix(':').map_or((first, false), |bare| (bare, true));
        let offset = Some(without_0x(offset).unwrap_or(offset)).filter(|offset| is_hex(offset))?;

        let (mut bytes, group) = (Vec::new(), first_word(rest.trim_start()).0.len());
        // Words of more than a byte are little-endian in od, and in hexdump without -C.
        let is_swapped = !has_colon && matches!(offset.len(), 6 | 7) && matches!(group, 4 | 8 | 16);
        while bytes.len() < MAX_OFFSET {
            let gap = rest.chars().take_while(|c| c.is_whitespace()).count();
            if gap > 1 && !bytes.is_empty() && is_text_of(rest, &bytes) {
                break;
            }
            let (word, after) = first_word(rest.trim_start());
            let Some(mut more) = bytes_of(word).filter(|_| word.len() <= group) else { break };
            if is_swapped {
                more.reverse();
            }
            bytes.extend(more);
            rest = after;
        }
        let stands_out = offset.len() >= 4 && first.len() != group && offset.starts_with("00");
        let is_surely_one =
            bytes.len() >= 4 && (stands_out || has_colon && offset.starts_with('0'));
        Some(Self { line, offset: Some(offset), bytes, is_surely_one })
    }

    /// The kernel's dumps have a time and a label before their offset of eight digits.
    fn without_log_prefix(text: &str) -> &str {
        let is_offset = |&at: &usize| {
            text.get(at..at + 8).is_some_and(is_hex)
                && text[at + 9..].starts_with(char::is_whitespace)
        };
        let offset =
            text.match_indices(':').filter_map(|(at, _)| at.checked_sub(8)).find(is_offset);
        let is_prefixed = !text.starts_with(|c: char| c.is_ascii_digit());
        offset.filter(|_| is_prefixed).map_or(text, |at| &text[at..])
    }
}

fn join_rows(rows: &[Row<'_>]) -> Result<Vec<u8>, String> {
    // od counts in octal unless it is told otherwise.
    let [hex, octal, decimal] = [16, 8, 10].map(|radix| join_rows_in(rows, radix));
    octal.or(decimal).or(hex.clone()).map(|other| hex.unwrap_or(other))
}

fn join_rows_in(rows: &[Row<'_>], radix: u32) -> Result<Vec<u8>, String> {
    let (mut bytes, mut base) = (Vec::new(), None);
    let (mut previous, mut repeats): (&[u8], _) = (&[], false);
    for row in rows {
        let Some(offset) = row.offset else {
            repeats = !previous.is_empty();
            continue;
        };
        let number = usize::from_str_radix(offset, radix).ok();
        let place = number.and_then(|number| number.checked_sub(*base.get_or_insert(number)));
        while repeats && place.is_some_and(|place| bytes.len() < place.min(MAX_OFFSET)) {
            bytes.extend(previous);
        }
        if place == Some(bytes.len()) {
            bytes.extend(&row.bytes);
            (previous, repeats) = (&row.bytes, false);
        } else if !row.bytes.is_empty() {
            return Err(format!(
                "line {} has the offset {offset}, but {} bytes come before it; \
                 look for a missing or mistyped line, or a second dump",
                row.line,
                bytes.len()
            ));
        }
    }
    Ok(bytes)
}

/// Reads bare digits, and the arrays and strings of programming languages.
fn without_offsets(text: &Text<'_>) -> Result<Vec<u8>, String> {
    let (mut bytes, mut stray) = (Vec::new(), None);
    for (number, line) in numbered(text) {
        let code = ["/*", "//", "#"].iter().fold(line, |line, comment| {
            line.split_once(comment).map_or(line, |(before, _)| before)
        });
        let values = code.rsplit_once('=').map_or(code, |(_, values)| values);
        let (values, is_last) = values.split_once('}').map_or((values, false), |(v, _)| (v, true));
        let values = values.replace("\\x", " 0x");
        let is_separator = |c: char| c.is_whitespace() || ",;:-\"'`\\{[]()&“”".contains(c);
        let words = values.split(is_separator).filter(|word| !word.is_empty());
        match words.map(|word| bytes_of(word).ok_or(word)).collect::<Result<Vec<_>, _>>() {
            Ok(groups) if groups.is_empty() => {}
            // Words before and after the bytes are a title or a prompt. Among them, they are a slip.
            Ok(groups) => match stray.take().filter(|_| !bytes.is_empty()) {
                Some(complaint) => return Err(complaint),
                None => bytes.extend(groups.concat()),
            },
            Err(word) => {
                let word: String = word.chars().take(20).collect();
                let complaint = format!("line {number} has {word:?}, which is not bytes in hex");
                let digits = values.bytes().filter(u8::is_ascii_hexdigit).count();
                let others =
                    values.chars().filter(|&c| !is_separator(c) && c != 'x').count() - digits;
                if digits >= 16 && others <= 2 {
                    return Err(complaint);
                }
                stray.get_or_insert(complaint);
            }
        }
        if is_last && !bytes.is_empty() {
            break;
        }
    }
    stray.filter(|_| bytes.is_empty()).map_or(Ok(bytes), Err)
}
