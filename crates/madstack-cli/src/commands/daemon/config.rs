//! Reading the daemon's configuration file.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use mad_text::Text;
use madstack::Mode;
use madstack_daemon::Settings;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::keys::{KEYS, PORTS};
use super::roce;
use crate::capture::CaptureOptions;
use crate::options::ModeOptions;
use crate::output::printable;
use crate::{input, parse};

const DEFAULT_FILE: &str = "/etc/madstack/daemon.toml";
const MAX_FILE_SIZE: usize = 1 << 20;

/// What a file and the flags have chosen.
pub(crate) struct Choices {
    /// All but the mode.
    pub(super) settings: Settings,
    pub(super) is_beside_kernel: bool,
    pub(super) vendor_mode: Mode,
    pub(super) address_map: Option<PathBuf>,
    pub(super) capture: CaptureOptions,
    /// Where the file's relative paths start.
    pub(super) folder: PathBuf,
    pub(crate) file: Option<PathBuf>,
    /// Reads a file that a key names, up to a limit.
    pub(super) read_file: fn(&Path, usize) -> Result<Vec<u8>>,
}

impl Default for Choices {
    fn default() -> Self {
        let (settings, is_beside_kernel, address_map, capture, folder, file) = Default::default();
        let (vendor_mode, read_file) = (Mode::BESIDE_KERNEL, input::read_file);
        Self {
            settings,
            is_beside_kernel,
            vendor_mode,
            address_map,
            capture,
            folder,
            file,
            read_file,
        }
    }
}

impl Choices {
    /// Reads `chosen`, or else the default file if there is one.
    pub(crate) fn load(chosen: Option<&Path>) -> Result<Self> {
        // A file that we may not look for, or a link to nothing, is an error and not an absence.
        let is_absent = |error: std::io::Error| error.kind() == std::io::ErrorKind::NotFound;
        let default = Path::new(DEFAULT_FILE);
        let default = (!default.symlink_metadata().is_err_and(is_absent)).then_some(default);
        let Some(path) = chosen.or(default) else { return Ok(Self::default()) };
        let mut choices = Self { file: Some(path.into()), ..Self::default() };
        let bytes = input::read_file(path, MAX_FILE_SIZE)?;
        choices.folder = std::path::absolute(path)?.parent().unwrap_or(path).into();
        choices.read(&bytes).with_context(|| format!("cannot use {path:?}"))?;
        Ok(choices)
    }

    pub(crate) fn take_flags(&mut self, flags: &ModeOptions) {
        self.is_beside_kernel |= flags.beside_kernel;
        self.vendor_mode = flags.vendor_class.unwrap_or(self.vendor_mode);
    }

    pub(crate) fn into_settings(mut self) -> Settings {
        if self.is_beside_kernel {
            self.settings.stack.cm.mode = self.vendor_mode;
        }
        self.settings
    }

    fn read(&mut self, bytes: &[u8]) -> Result<()> {
        let text = Text::decode(bytes, MAX_FILE_SIZE)?;
        let text: String = text.lines().map(|(_, line)| tidied(line) + "\n").collect();
        // A mistake is shown with its line, which has its key.
        let place = |span: Range<usize>| {
            let number = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            (number + 1, text.lines().nth(number).unwrap_or_default().trim())
        };
        let table = DeTable::parse(&text).map_err(|error| {
            let (number, line) = place(error.span().unwrap_or_default());
            anyhow!("line {number}, `{:.80}`: {}", printable(line), printable(error.message()))
        })?;
        let mut values = Vec::new();
        flatten("", table.get_ref(), &mut values);
        values.sort_by_key(|(_, value)| value.span().start);
        let mut seen = HashMap::new();
        for (name, value) in values {
            let (number, _) = place(value.span());
            let set = match seen.insert(name.clone(), number) {
                Some(earlier) => {
                    Err(anyhow!("line {earlier} sets it already; keep one of the two"))
                }
                None => self.set(&name, value.get_ref()),
            };
            set.with_context(|| format!("line {number}, key {:.80}", printable(&name)))?;
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &DeValue<'_>) -> Result<()> {
        if let Some((port, key)) =
            name.strip_prefix(roce::PREFIX).and_then(|it| it.rsplit_once('.'))
        {
            let port = parse::port_choice(port).map_err(anyhow::Error::msg)?;
            return roce::set(self, port, key, &as_text(value)?);
        }
        let key = KEYS.iter().find(|key| key.name == name).ok_or_else(|| unknown(name))?;
        let mut read = |value| (key.read)(self, &as_text(value)?);
        match value {
            DeValue::Array(list) if name == PORTS => {
                list.iter().try_for_each(|it| read(it.get_ref()))
            }
            value => read(value),
        }
    }
}

/// What `--print-config` prints of a file, if each file that it names is empty.
#[cfg(feature = "fuzzing")]
pub fn print_config(file: &[u8]) -> Result<String> {
    let mut choices = Choices { read_file: |_, _| Ok(Vec::new()), ..Choices::default() };
    choices.read(file).map(|()| choices.to_string())
}

/// TOML wants quotes around `True`, `0X0F` and `10s`, though they can mean only one thing, and
/// knows none of the spaces that come with text from a web page.
fn tidied(line: &str) -> String {
    let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let setting = line.split_once('=').filter(|(key, _)| !key.contains(['#', '"', '\'']));
    let Some((key, rest)) = setting.map(|(key, rest)| (key.trim(), rest.trim())) else {
        return line.into();
    };
    let value = rest.split('#').next().unwrap_or_default().trim();
    let is_word = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric());
    if is_word && DeValue::parse(value).is_err() {
        format!("{key} = \"{value}\"")
    } else {
        format!("{key} = {rest}")
    }
}

/// Lists each value under its full name, in lower case and with underscores.
fn flatten<'a, 'i>(
    prefix: &str,
    table: &'a DeTable<'i>,
    values: &mut Vec<(String, &'a Spanned<DeValue<'i>>)>,
) {
    for (key, value) in table {
        let (key, is_port) = (key.get_ref().to_ascii_lowercase(), prefix == roce::PREFIX);
        let name = format!("{prefix}{}", if is_port { key } else { key.replace('-', "_") });
        let prefix = format!("{name}.");
        let is_known = is_port || KEYS.iter().any(|key| key.name.starts_with(&prefix));
        match value.get_ref() {
            DeValue::Table(table) if is_known => {
                flatten(&prefix, table, values);
            }
            _ => values.push((name, value)),
        }
    }
}

fn as_text(value: &DeValue<'_>) -> Result<String> {
    Ok(match value {
        DeValue::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            bail!("it is not in UTF-8; save the file as that")
        }
        DeValue::String(text) => text.trim().into(),
        // As it was written, since it may be a GUID.
        DeValue::Integer(number) if number.radix() == 16 => format!("0x{}", number.as_str()),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix())?.to_string()
        }
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(truth) => truth.to_string(),
        other => bail!("expected a single value, not this {}", other.type_str()),
    })
}

fn unknown(name: &str) -> anyhow::Error {
    let split = |name| str::rsplit_once(name, '.').unwrap_or(("", name));
    let (table, word) = split(name);
    let known = || KEYS.iter().map(|key| split(key.name));
    match known().find(|known| known.1 == word) {
        Some(("", _)) => anyhow!("no such key here; move it above the first table"),
        Some((table, _)) => anyhow!("no such key here; move it into [{table}]"),
        None => {
            let beside = known().filter_map(|(of, word)| match table {
                _ if of == table => Some(word.to_owned()),
                "" => Some(format!("[{of}]")),
                _ => None,
            });
            let mut beside: Vec<String> = beside.collect();
            beside.dedup();
            anyhow!("no such key; expected one of {}", beside.join(", "))
        }
    }
}
