//! One MAD as a hex dump, however it was pasted.

use std::cmp::Ordering;

use mad_text::Text;
use mad_wire::{Mad, MadHeader};

use super::dissect::{self, LINK_COOKED, LINK_COOKED_V2, LINK_INFINIBAND, LINK_RAW_IP};
use super::{Content, Error, Packet};
use crate::numbers::{LINK_ERF, LINK_ETHERNET, UD_SEND};

/// The longest text. A dump of one packet has under 5 KiB, even in UTF-16.
pub(super) const LIMIT: usize = 64 << 10;
/// The most bytes in a row, and the most that a `*` can lead to.
const MAX_OFFSET: usize = 4096;
/// What libibmad's debug output has before a MAD that it sends.
const UMAD_HEADER_SIZE: usize = 64;
/// The base and datagram transport headers.
const TRANSPORT_HEADERS_SIZE: usize = 20;
const SMP_DATA_SIZE: usize = 64;
const ONLY_SMP_DATA: &str = "its 64 bytes have no MAD header; smpdump prints only an SMP's data, \
    and `smpquery -dd` the whole MAD";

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
    let dump = match rows.iter().position(|row| row.is_surely_one) {
        Some(first) => with_offsets(&rows[first..]),
        None => without_offsets(&text),
    };
    let dump = dump.map_err(Error::BadDump)?;
    let found = dump.packet();
    // Some attributes begin as a MAD does.
    let is_smpdump = || numbered(&text).any(|(_, line)| line.starts_with("SMP status"));
    if dump.bytes.len() == SMP_DATA_SIZE
        && (is_smpdump() || !found.as_ref().is_ok_and(|found| likelihood(&found.mad) > 0))
    {
        return Err(Error::BadDump(ONLY_SMP_DATA.into()));
    }
    found.map_err(Error::BadDump)
}

/// Bytes in the order in which the text has them.
struct Dump {
    bytes: Vec<u8>,
    /// The bytes in each group.
    word: usize,
    /// `None` if neither the tool nor the text on the right tells.
    is_little_endian: Option<bool>,
}

impl Dump {
    fn packet(&self) -> Result<Packet, String> {
        let as_shown = packet(&self.bytes);
        if !matches!(self.word, 2 | 4 | 8) {
            return as_shown;
        }
        let reversed = packet(&swapped(&self.bytes, self.word));
        let is_little_endian = self.is_little_endian == Some(true);
        let (usual, other) =
            if is_little_endian { (reversed, as_shown) } else { (as_shown, reversed) };
        let Some(other) = other.ok().filter(|other| likelihood(&other.mad) > 0) else {
            return usual;
        };
        let Ok(usual) = usual else { return Ok(other) };
        match likelihood(&usual.mad).cmp(&likelihood(&other.mad)) {
            // Nearly all tools that show pairs of bytes keep their order.
            Ordering::Equal if self.is_little_endian.is_none() && self.word > 2 => Err(format!(
                "its words of {} bytes make a MAD in either byte order; dump single bytes",
                self.word
            )),
            Ordering::Less if self.is_little_endian.is_none() => Ok(other),
            _ => Ok(usual),
        }
    }
}

fn swapped(bytes: &[u8], word: usize) -> Vec<u8> {
    bytes.chunks(word.max(1)).flat_map(|word| word.iter().rev()).copied().collect()
}

/// How much a header looks like a real one, by its attribute ID and the reserved bytes after it.
fn likelihood(mad: &Mad) -> u8 {
    match mad.as_bytes()[16..20] {
        [0, 1..=0xff, 0, 0] => 3,
        [0xff, _, 0, 0] => 2,
        [1..0xff, _, 0, 0] => 1,
        _ => 0,
    }
}

fn numbered<'a>(text: &'a Text<'_>) -> impl Iterator<Item = (usize, &'a str)> {
    let is_blank = |c: char| c.is_whitespace() || c == '\u{feff}';
    // Mail and Markdown quote with `>`.
    let trim = move |line: &'a str| {
        line.trim_start_matches(|c| is_blank(c) || c == '>').trim_end_matches(is_blank)
    };
    let trimmed = text.lines().map(move |(number, line)| (number, trim(line)));
    trimmed.filter(|(_, line)| !line.is_empty())
}

/// The MAD behind a umad header, or in a packet that begins with its transport headers.
fn behind_headers(bytes: &[u8]) -> Option<Packet> {
    const CRCS_SIZE: usize = 6;
    let start = match (bytes, bytes.len().checked_sub(Mad::SIZE)?) {
        // An agent's ID is small, in either byte order.
        ([_, 0, 0, ..], UMAD_HEADER_SIZE) => UMAD_HEADER_SIZE,
        ([UD_SEND, ..], more) if more.checked_sub(TRANSPORT_HEADERS_SIZE)? <= CRCS_SIZE => {
            TRANSPORT_HEADERS_SIZE
        }
        _ => return None,
    };
    packet(&bytes[start..][..Mad::SIZE]).ok().filter(|packet| likelihood(&packet.mad) > 0)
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
        let found = found.or_else(|| behind_headers(bytes));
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
#[derive(Default)]
struct Row<'a> {
    line: usize,
    /// `None` for the `*` that stands for repeats of the row before.
    offset: Option<&'a str>,
    bytes: Vec<u8>,
    /// The bytes in each group.
    word: usize,
    is_little_endian: Option<bool>,
    /// Whether the offset cannot be a first group of bytes.
    is_surely_one: bool,
}

impl<'a> Row<'a> {
    fn parse(line: usize, text: &'a str) -> Option<Self> {
        if text == "*" {
            return Some(Self { line, ..Self::default() });
        }
        let (first, mut rest) = first_word(Self::without_log_prefix(text));
        let (offset, mut has_colon) =
            first.strip_suffix(':').map_or((first, false), |bare| (bare, true));
        let offset = Some(without_0x(offset).unwrap_or(offset)).filter(|offset| is_hex(offset))?;
        // gdb puts a symbol after its address.
        if rest.trim_start().starts_with('<')
            && let Some((_, after)) = rest.split_once(">:")
        {
            (rest, has_colon) = (after, true);
        }

        let group = first_word(rest.trim_start()).0;
        let (word, group) = (bytes_of(group).map_or(1, |bytes| bytes.len()), group.len());
        let group_of = |digits: &str| bytes_of(digits).filter(|_| digits.len() <= group);
        // Words of more than a byte are little-endian in od, and in hexdump without -C.
        let mut is_little_endian = (!has_colon && matches!(offset.len(), 6 | 7)).then_some(true);
        let mut bytes = Vec::new();
        while bytes.len() < MAX_OFFSET {
            // Pasting can squeeze the gap before the text to one space.
            let may_be_text = rest.chars().take_while(|c| c.is_whitespace()).count() > 1
                || bytes.len() % 8 == 0
                || group_of(first_word(rest.trim_start()).0).is_none();
            if may_be_text && !bytes.is_empty() {
                let fits = [is_text_of(rest, &bytes), is_text_of(rest, &swapped(&bytes, word))];
                if fits[0] != fits[1] {
                    is_little_endian = Some(fits[1]);
                }
                if fits.contains(&true) {
                    break;
                }
            }
            let (digits, after) = first_word(rest.trim_start());
            let Some(more) = group_of(digits) else { break };
            bytes.extend(more);
            rest = after;
        }
        let stands_out = offset.len() >= 4 && first.len() != group && offset.starts_with("00");
        let is_labelled = has_colon && (offset.starts_with('0') || offset.len() >= 6);
        let is_surely_one = bytes.len() >= 4 && (stands_out || is_labelled);
        Some(Self { line, offset: Some(offset), bytes, word, is_little_endian, is_surely_one })
    }

    /// The kernel's dumps have a time and a label before their offset of eight digits or more.
    fn without_log_prefix(text: &str) -> &str {
        let is_offset = |&at: &usize| {
            text.get(at..at + 8).is_some_and(is_hex)
                && text[at + 9..].starts_with(char::is_whitespace)
        };
        let offset =
            text.match_indices(':').filter_map(|(at, _)| at.checked_sub(8)).find(is_offset);
        let first = first_word(text).0.trim_end_matches(':');
        let is_bare = first.starts_with(|c: char| c.is_ascii_digit())
            && is_hex(without_0x(first).unwrap_or(first));
        offset.filter(|_| !is_bare).map_or(text, |at| &text[at..])
    }
}

fn with_offsets(rows: &[Row<'_>]) -> Result<Dump, String> {
    let word = rows[0].word;
    let mut orders =
        rows.iter().filter(|row| row.word == word).filter_map(|row| row.is_little_endian);
    // Only a row's text can say big-endian, and that outweighs the look of the offsets.
    let is_little_endian = orders.clone().find(|is_little| !is_little).or_else(|| orders.next());
    Ok(Dump { bytes: join_rows(rows)?, word, is_little_endian })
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

/// The bytes of a line of the kernel's log, without its time, its label and their text.
fn logged_bytes(line: &str) -> Option<&str> {
    let is_time = |time: &str| {
        let parts = time.trim_start().split_once('.');
        parts.is_some_and(|(whole, fraction)| {
            is_hex(whole) && fraction.len() == 6 && is_hex(fraction)
        })
    };
    let stamped = line.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
    let message = match stamped.filter(|(time, _)| is_time(time)) {
        Some((_, message)) => message,
        None => line.split_once(" kernel: ")?.1,
    };
    let message = message.trim_start();
    let (row, column) = message.split_once("  ").unwrap_or((message, ""));
    let row = row.rsplit_once(": ").map_or(row, |(_, row)| row);
    let groups: Vec<_> = row.split_whitespace().map(bytes_of).collect::<Option<_>>()?;
    let (word, bytes) = (groups.first()?.len(), groups.concat());
    let fits = is_text_of(column, &bytes) || is_text_of(column, &swapped(&bytes, word));
    (column.is_empty() || fits).then_some(row)
}

/// Reads bare digits, and the arrays and strings of programming languages.
fn without_offsets(text: &Text<'_>) -> Result<Dump, String> {
    let (mut bytes, mut stray, mut word) = (Vec::new(), None, None);
    for (number, line) in numbered(text) {
        let line = logged_bytes(line).unwrap_or(line);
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
                None => {
                    word.get_or_insert(groups[0].len());
                    bytes.extend(groups.concat());
                }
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
    match stray.filter(|_| bytes.is_empty()) {
        Some(complaint) => Err(complaint),
        None => Ok(Dump { bytes, word: word.unwrap_or(1), is_little_endian: None }),
    }
}
