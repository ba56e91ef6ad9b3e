//! Prints a crate's public API from rustdoc's JSON, one short line for each item.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use public_api::PublicItem;
use serde_json::Value;

/// What our release of `public-api` reads. Rust 1.95 writes the first.
const FORMATS: RangeInclusive<u64> = 57..=59;
/// Derives add these, and no program can name them.
const UNSTABLE_TRAITS: [&str; 2] = ["StructuralPartialEq", "TrivialClone"];

fn main() -> Result<()> {
    let file = PathBuf::from(env::args_os().nth(1).context("usage: list-api CRATE.json")?);
    let text = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let json: Value = serde_json::from_slice(&text)?;
    let format = &json["format_version"];
    ensure!(
        format.as_u64().is_some_and(|format| FORMATS.contains(&format)),
        "this Rust's rustdoc writes JSON of format {format}, and we read {FORMATS:?}; use Rust {}, \
         or update public-api in packaging/Cargo.toml, and FORMATS in {}",
        env!("CARGO_PKG_RUST_VERSION"),
        file!(),
    );

    let index = &json["index"];
    let crate_name = index[json["root"].to_string()]["name"].as_str().context("it has no name")?;
    let api = public_api::Builder::from_rustdoc_json(&file).omit_blanket_impls(true).build()?;
    let noise = noise(index);
    let items = api.items().filter(|item| noise.binary_search(&item.id().0.into()).is_err());
    let line = |item: &PublicItem| {
        let line = shorten(&item.to_string(), crate_name);
        match index[item.id().0.to_string()]["inner"]["use"]["source"].as_str() {
            Some(source) => format!("{line} = {}", shorten(source, crate_name)),
            None => line,
        }
    };
    let lines = fold_impls(items.map(line));
    Ok(writeln!(io::stdout(), "{}", lines.join("\n"))?)
}

/// The sorted IDs of the items that say nothing new.
fn noise(index: &Value) -> Vec<u64> {
    let mut ids = Vec::new();
    for item in index.as_object().into_iter().flat_map(|index| index.values()) {
        let block = &item["inner"]["impl"];
        let Some(name) = block["trait"]["path"].as_str() else {
            // A type's own block matters only for the bounds on it.
            let generics = &block["generics"];
            ids.extend(item["id"].as_u64().filter(|_| generics["params"] == Value::Array(vec![])));
            continue;
        };
        // Of the automatic traits, users notice only the lack of these.
        let is_noticed = block["is_negative"] == true && matches!(name, "Send" | "Sync");
        if block["is_synthetic"] == true && !is_noticed || UNSTABLE_TRAITS.contains(&name) {
            ids.extend(item["id"].as_u64());
        }
        // The trait fixes all but the types.
        let members = block["items"].as_array().into_iter().flatten();
        let fixed = members.filter(|id| index[id.to_string()]["inner"]["assoc_type"].is_null());
        ids.extend(fixed.filter_map(Value::as_u64));
    }
    ids.sort_unstable();
    ids
}

/// Takes our crate's name out of each path, and the modules out of other crates' paths. Those are
/// often private, and change when a file moves.
fn shorten(line: &str, crate_name: &str) -> String {
    let is_outside_path = |c: char| !(c.is_alphanumeric() || "_:".contains(c));
    let shorten_path = |piece: &str| match &piece.split("::").collect::<Vec<_>>()[..] {
        [first, rest @ ..] if *first == crate_name && !rest.is_empty() => rest.join("::"),
        ["alloc" | "core" | "std", module @ ("fmt" | "io"), .., name] => {
            format!("{module}::{name}")
        }
        ["alloc" | "core" | "std", .., name] => (*name).into(),
        [first, _, .., name] if first.starts_with(char::is_lowercase) => format!("{first}::{name}"),
        _ => piece.into(),
    };
    line.split_inclusive(is_outside_path).map(shorten_path).collect()
}

/// Puts all the traits of one type on one line: `impl Clone, Debug for Lid`.
fn fold_impls(lines: impl Iterator<Item = String>) -> Vec<String> {
    let (mut folded, mut places) = (Vec::<String>::new(), HashMap::new());
    for line in lines {
        let parts = line.split_once(" for ").and_then(|(head, target)| {
            let start = match head.strip_prefix("impl")? {
                rest if rest.starts_with('<') => head.rfind("> ")? + 2,
                _ => "impl ".len(),
            };
            Some((&head[..start], &head[start..], format!(" for {target}")))
        });
        if let Some((start, name, end)) = parts {
            let place = *places.entry(format!("{start}{end}")).or_insert(folded.len());
            if let Some(first) = folded.get_mut(place) {
                first.insert_str(first.len() - end.len(), &format!(", {name}"));
                continue;
            }
        }
        folded.push(line);
    }
    folded
}
