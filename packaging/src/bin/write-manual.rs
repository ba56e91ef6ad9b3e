//! Writes the manual pages and shell completions of `madstack`, from its command definitions.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

/// Where Debian's shells look.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/madstack"),
    (Shell::Fish, "fish/vendor_completions.d/madstack.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_madstack"),
];

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [share, date] = &arguments[..] else {
        bail!("usage: write-manual SHARE_FOLDER YYYY-MM-DD")
    };
    let share = Path::new(share);

    for (shell, file) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut madstack_cli::command(), "madstack", &mut script);
        write(&share.join(file), &script)?;
    }

    let mut program = madstack_cli::command().disable_help_subcommand(true);
    program.build();
    write_pages(&program, &[], &share.join("man/man1"), &date.to_string_lossy())
}

/// Writes the page of `command`, and those of all commands below it.
fn write_pages(command: &Command, parents: &[&str], folder: &Path, date: &str) -> Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    write(&folder.join(format!("{name}.1")), &page(command, name, parents, date)?)?;
    let parents = [parents, &[name]].concat();
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|it| write_pages(it, &parents, folder, date))
}

fn page(command: &Command, name: &str, parents: &[&str], date: &str) -> Result<Vec<u8>> {
    let man = Man::new(command.clone())
        .title(name.to_uppercase())
        .date(date)
        .source(concat!("madstack ", env!("CARGO_PKG_VERSION")))
        .manual("madstack manual");
    let mut text = Vec::new();
    man.render(&mut text)?;
    // Neither justified nor hyphenated, so that a flag is never cut in two.
    let text = String::from_utf8(text)?.replacen(".SH NAME", ".ad l\n.nh\n.SH NAME", 1).replacen(
        ".SH EXTRA",
        ".SH NOTES",
        1,
    );

    let mut end = Roff::new();
    end.control("SH", ["SEE ALSO"]);
    for parent in parents {
        end.text([bold(*parent), roman("(1),")]);
    }
    end.text([roman("/usr/share/doc/madstack/README.md")]);
    Ok((text + &end.to_roff()).into())
}

fn write(file: &Path, content: &[u8]) -> Result<()> {
    let made = file.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(file, content))
        .with_context(|| format!("cannot write {}", file.display()))
}
