//! Lines that are no part of a topology: messages that were saved with it, and other reports.

use mad_text::BadFile;

use super::words::guid_in_id;

const REMEDY: &str = "give the text that `madstack discover` or plain `ibnetdiscover` prints";

fn refusal(form: &str) -> String {
    format!("this is {form}: {REMEDY}")
}

/// Names the forms that are no text.
pub(super) fn refuse_binary(file: &[u8]) -> Result<(), BadFile> {
    Err(BadFile::whole(match file {
        [0x2b, 0x83, 0xe7, 0x8f, ..] => {
            "this is the file of `ibnetdiscover --cache`: `ibnetdiscover --load-cache FILE` \
             prints it as text"
        }
        [0x1f, 0x8b, ..] => "this is compressed with gzip: pipe it through `gzip -dc`",
        _ => return Ok(()),
    }))
}

/// Names the reports that are easily taken for a topology, by one of their lines.
pub(super) fn refuse_other_report(line: &str) -> Result<(), String> {
    let mut words = line.split_whitespace();
    let words: [&str; 4] = std::array::from_fn(|_| words.next().unwrap_or_default());
    let is_number = |word: &str| word.parse::<u16>().is_ok();
    Err(refusal(match words {
        ["CA" | "SW" | "RT", lid, port, _] if is_number(lid) && is_number(port) => {
            "the report of `ibnetdiscover -p` (--ports)"
        }
        ["Ca" | "Switch" | "Router", ":", _, "ports"] => {
            "the list of `ibnetdiscover -l`, -H, -S or -R, which has no cables"
        }
        ["switch" | "adapter" | "router", guid, ..] if guid.starts_with("0x") => {
            "the report of `madstack links`"
        }
        ["CA:" | "Switch:", ..] => "the report of iblinkinfo",
        [guid, ..] if guid.starts_with("0x") && line.contains("==(") => "the report of iblinkinfo",
        ["<" | ">", next, ..] if next.starts_with('[') || next.starts_with("vendid=") => {
            "a comparison, as `ibnetdiscover --diff` prints it"
        }
        ["{", _, ports, _] if ports.starts_with("Ports:") => {
            "a list of links of ibdiagnet or OpenSM"
        }
        ["graph" | "digraph", _, "{", _] => "a graph for Graphviz",
        _ if line.starts_with('{') => "JSON",
        _ => return Ok(()),
    }))
}

/// Whether a line that is not understood may be a damaged record. Any other is a message, such as
/// a warning, a line of progress or a shell's prompt, and is passed over.
pub(super) fn resembles_record(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let [first, second, third] = std::array::from_fn(|_| words.next().unwrap_or_default());
    let is_node = second.parse::<u8>().is_ok() && third.starts_with('"');
    let is_setting = first.contains("=0x");
    is_node || is_setting || line.split('"').skip(1).any(|quoted| guid_in_id(quoted).is_some())
}
