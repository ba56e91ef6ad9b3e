//! The reader of topology files: [`line`] takes each line apart, and [`assemble`] joins them.

mod assemble;
mod line;
mod rate;
mod stray;
mod words;

use mad_text::Text;

use crate::Topology;
use assemble::Assembler;

/// What is wrong with a topology file or a name map, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct ReadError(pub(crate) mad_text::BadFile);

impl ReadError {
    /// The line's number, from 1. `None` if the fault is the whole file's.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }
}

impl Topology {
    /// The largest file. The largest fat tree takes 22 MiB. Read no more than this and one byte.
    pub const MAX_FILE_SIZE: usize = 128 << 20;

    /// Reads what ibnetdiscover prints, also with `--grouping` or `--full`, and ibsim's looser form.
    ///
    /// The file is UTF-8, or UTF-16 with a BOM. Line endings, blank lines, indentation and letter
    /// case do not matter. GUIDs, `vendid` and `devid` are hexadecimal, with or without `0x`.
    /// A cable may be listed at one end only. What a file leaves out is filled in:
    ///
    /// | Missing | Taken as |
    /// |---|---|
    /// | Node GUID | The one in an ID such as `"S-0002c903007b78b0"`, else the next of its kind |
    /// | Port GUID | The node's plus the port's number |
    /// | Description | The ID. Either is cut to 64 bytes |
    /// | Far port | 1 |
    /// | Width and speed | The far end's, else the best that ibsim's masks allow, else 4x SDR |
    ///
    /// Warnings, progress and other lines that resemble no record are passed over. ibsim's
    /// `include`, `module`, `do` and `@` aliases are refused, and so are other tools' reports.
    pub fn parse(file: impl AsRef<[u8]>) -> Result<Self, ReadError> {
        stray::refuse_binary(file.as_ref()).map_err(ReadError)?;
        let text = Text::decode(file.as_ref(), Self::MAX_FILE_SIZE).map_err(ReadError)?;
        let mut assembler = Assembler::new();
        let read = text.read_lines(|number, line| assembler.take(number, line::parse(line)?));
        read.and_then(|()| assembler.finish()).map_err(ReadError)
    }
}
