//! Groups of hex digits, and the characters that a dump shows beside them.

pub(super) fn swapped(bytes: &[u8], word: usize) -> Vec<u8> {
    bytes.chunks(word.max(1)).flat_map(|word| word.iter().rev()).copied().collect()
}

pub(super) fn is_hex(digits: &str) -> bool {
    !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

pub(super) fn without_0x(word: &str) -> Option<&str> {
    word.strip_prefix("0x").or_else(|| word.strip_prefix("0X"))
}

pub(super) fn bytes_of(word: &str) -> Option<Vec<u8>> {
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
pub(super) fn is_text_of(column: &str, bytes: &[u8]) -> bool {
    let shown = |c: &char| !c.is_whitespace() && !matches!(c, '|' | '<' | '>');
    let text = bytes.iter().map(|&byte| if matches!(byte, 32..127) { byte.into() } else { '.' });
    column.chars().map(|c| if c == '·' { '.' } else { c }).filter(shown).eq(text.filter(shown))
}

pub(super) fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}
