//! `madstack decode`

mod conversation;
mod describe;
mod fields;
mod json;
mod moment;
mod overview;
mod story;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use mad_capture::{Content, Error, Packet, Reader, Traffic};
use madstack::wire::Mad;

use self::moment::Moment;
use self::overview::Overview;
use crate::append::Append;
use crate::{exit, output};

const EXTRA_HELP: &str = "\
Examples:
  madstack decode cm.pcapng
  tcpdump -U -w - udp port 4791 | madstack decode -v -

Exit status: 0 for success, 1 if no MAD could be read, 2 for bad usage, 3 for a file that is cut \
short or damaged.";

/// Show the MADs in a capture or a hex dump, by connection; needs no device
///
/// It draws each connection as a ladder, and says in a sentence what happened. With -v, it prints
/// every field of every MAD, in file order.
#[derive(Debug, clap::Args)]
#[command(after_long_help = EXTRA_HELP)]
pub(crate) struct Args {
    /// A pcap, pcapng or ERF file, or a text with hex dumps; - is standard input
    file: PathBuf,

    /// Print every field of every MAD, as one JSON object a line
    #[arg(long)]
    json: bool,
}

/// A MAD, and its place in the capture.
struct Seen<'a> {
    frame: u64,
    /// Since 1970.
    time: Option<Duration>,
    /// A frame without a time has that of the one before it.
    elapsed: Moment,
    packet: &'a Packet,
}

impl Seen<'_> {
    fn write_place<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        out.text("Frame ").number(self.frame);
        if self.time.is_some() {
            describe::write_seconds(out.text(" at "), self.elapsed);
        }
        out.text(": ")
    }
}

enum View {
    Json,
    /// The fields of each MAD in a hex dump.
    Dump,
    Fields,
    Overview(Box<Overview>),
}

/// `decode` logs nothing, so the program's `-v` is free to mean every field.
pub(crate) fn run(args: &Args, is_verbose: bool) -> Result<ExitCode> {
    let is_stdin = args.file == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { format!("{:?}", args.file) };
    let cannot_read = || format!("cannot read {name}");
    let file = match is_stdin {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(&args.file),
    };
    let file = file.with_context(cannot_read)?;
    let is_live = !file.metadata().with_context(cannot_read)?.is_file();
    let reader = Reader::new(file).with_context(cannot_read)?;
    if is_live {
        outlive_the_source()?;
    }

    let view = match (args.json, is_verbose) {
        (true, _) => View::Json,
        _ if reader.is_hex_dump() => View::Dump,
        (_, true) => View::Fields,
        _ => View::Overview(Box::default()),
    };
    let mut census = Census::default();
    // Unlike `Stdout`, a file does not search each write for the end of a line.
    let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    let fault = stdout.and_then(|mut out| print(&mut out, reader, view, &mut census));
    let fault = fault.context("cannot write the output")?;
    census.tell(&name);
    match fault {
        None if census.mads > 0 => Ok(ExitCode::SUCCESS),
        None if census.others.is_empty() => bail!("{name} has no MADs, and no packets at all"),
        None => bail!("{name} has no MADs. {}", census.others()),
        Some(fault) if census.mads == 0 => {
            if !census.others.is_empty() {
                output::note(format_args!("{name} has no MADs so far. {}", census.others()));
            }
            Err(anyhow!(fault).context(cannot_read()))
        }
        Some(fault) => {
            output::note(format_args!("cannot read all of {name}: {fault}"));
            Ok(exit::PARTIAL.into())
        }
    }
}

/// Ctrl-C also ends the tcpdump that feeds us. The ladders are printed once its pipe closes.
fn outlive_the_source() -> Result<()> {
    let handler = || {
        std::thread::sleep(Duration::from_secs(2));
        std::process::exit(exit::INTERRUPTED);
    };
    ctrlc::set_handler(handler).context("cannot catch signals")
}

/// Prints all that can be read, and gives the reason if that is not the whole.
fn print(
    sink: &mut dyn Write,
    mut reader: Reader<'_>,
    mut view: View,
    census: &mut Census,
) -> io::Result<Option<Error>> {
    let (out, mut began) = (&mut Output { sink, buffer: Vec::new() }, None);
    let mut elapsed = Moment::FIRST_FRAME;
    let fault = loop {
        if reader.is_drained() {
            out.flush()?;
        }
        let next = reader.next();
        let Some(Ok(frame)) = &next else { break next.and_then(Result::err) };
        if let Some(time) = frame.time {
            elapsed = Moment::new(time, *began.get_or_insert(time));
        }
        census.count(&frame.content);
        if let View::Overview(overview) = &mut view {
            overview.advance(out, elapsed)?;
        }
        let Content::Mad(packet) = &frame.content else { continue };
        let seen = Seen { frame: frame.number, time: frame.time, elapsed, packet };
        match &mut view {
            View::Json => json::write(out.room()?, &seen),
            View::Dump => fields::write_text(out.room()?, &seen),
            View::Fields => fields::write_text(seen.write_place(out.room()?), &seen),
            View::Overview(overview) => overview.add(out, &seen)?,
        }
    };
    if let View::Overview(overview) = view {
        overview.finish(out)?;
    }
    out.flush().map(|()| fault)
}

/// What `--json`, `-v` and the default view print of a file.
#[cfg(feature = "fuzzing")]
pub fn print_all_views(file: &[u8]) -> Result<[Vec<u8>; 3]> {
    let mut texts = [const { Vec::new() }; 3];
    let views = [View::Json, View::Fields, View::Overview(Box::default())];
    for (out, view) in texts.iter_mut().zip(views) {
        let reader = Reader::new(file)?;
        let view =
            if matches!(view, View::Json) || !reader.is_hex_dump() { view } else { View::Dump };
        print(out, reader, view, &mut Census::default())?;
    }
    Ok(texts)
}

struct Output<'a> {
    sink: &'a mut dyn Write,
    buffer: Vec<u8>,
}

impl Output<'_> {
    /// Half of what a pipe holds, so that its reader and we can work at the same time.
    const BATCH: usize = 32 << 10;

    /// The buffer, for one more MAD or ladder.
    fn room(&mut self) -> io::Result<&mut Vec<u8>> {
        if self.buffer.len() >= Self::BATCH {
            self.flush()?;
        }
        Ok(&mut self.buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.write_all(&self.buffer).map(|()| self.buffer.clear())
    }
}

#[derive(Default)]
struct Census {
    mads: u64,
    snapped_mads: u64,
    others: BTreeMap<Traffic, u64>,
}

impl Census {
    fn count(&mut self, content: &Content) {
        match content {
            Content::Mad(packet) => {
                self.mads += 1;
                self.snapped_mads += u64::from(packet.is_snapped);
            }
            Content::Other(traffic) => *self.others.entry(*traffic).or_default() += 1,
        }
    }

    /// Names the frames that may hide something.
    fn tell(&self, name: &str) {
        let remedy = "capture with a snap length of 512 or more";
        if self.snapped_mads > 0 {
            output::note(format_args!(
                "{name}: the snap length cut {} of {} MADs to under {} bytes; {remedy}",
                self.snapped_mads,
                self.mads,
                Mad::SIZE
            ));
        }
        for (traffic, count) in &self.others {
            match traffic {
                Traffic::Snapped => {
                    output::note(format_args!("{name}: frames {traffic}: {count}; {remedy}"));
                }
                Traffic::UnknownLink(_) if self.mads > 0 => {
                    output::note(format_args!("{name}: frames {traffic}: {count}"));
                }
                _ => {}
            }
        }
    }

    fn others(&self) -> String {
        let mut kinds: Vec<_> = self.others.iter().collect();
        kinds.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let kinds = kinds.iter().take(16).map(|(traffic, count)| format!("{count} {traffic}"));
        format!("Its frames: {}", kinds.collect::<Vec<_>>().join(", "))
    }
}
