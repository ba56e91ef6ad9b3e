//! Files that hold what must not change by accident. `UPDATE_DOCS=1` rewrites them.
//!
//! The tests under ibsim use this file too.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use serde_json::Value;

/// Compares `text` with the file at `path` in the package.
#[track_caller]
pub(crate) fn assert_unchanged(path: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, text).unwrap();
    }
    let kept = fs::read_to_string(&path).unwrap();
    let (old, new) = (BTreeSet::from_iter(kept.lines()), BTreeSet::from_iter(text.lines()));
    assert!(
        kept == text,
        "{path:?} differs. Gone, which breaks its users: {:#?}\nNew: {:#?}\n\
         If that is meant, run the test again with UPDATE_DOCS=1",
        old.difference(&new).collect::<Vec<_>>(),
        new.difference(&old).collect::<Vec<_>>(),
    );
}

/// The types that were seen at each path into some JSON outputs.
#[derive(Default)]
pub(crate) struct Keys(BTreeMap<String, BTreeSet<&'static str>>);

impl Keys {
    #[track_caller]
    pub(crate) fn add(&mut self, command: &str, output: &Value) {
        assert_eq!(output["version"], 1, "{command}: {output}");
        self.walk(format!("{command} "), output);
    }

    fn walk(&mut self, path: String, value: &Value) {
        let kind = match value {
            Value::Object(object) => {
                // These two have text for keys.
                let is_map = path.ends_with(".errors") || path.ends_with(".states");
                return object.iter().for_each(|(key, value)| {
                    self.walk(format!("{path}.{}", if is_map { "*" } else { key }), value);
                });
            }
            Value::Array(items) => {
                let tag = |item: &Value| match path.rsplit('.').next() {
                    Some("sections") => item["name"].as_str().unwrap().to_owned(),
                    Some("problems") => item["kind"].as_str().unwrap().to_owned(),
                    _ => String::new(),
                };
                items.iter().for_each(|item| self.walk(format!("{path}[{}]", tag(item)), item));
                "array"
            }
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
        };
        self.0.entry(path).or_default().insert(kind);
    }

    /// Null is named only where nothing else was seen, since it can depend on the host.
    pub(crate) fn text(&self) -> String {
        let line = |(path, kinds): (&String, &BTreeSet<&str>)| {
            let shown = kinds.iter().copied().filter(|&it| it != "null" || kinds.len() == 1);
            format!("{path}: {}\n", shown.collect::<Vec<_>>().join(" or "))
        };
        self.0.iter().map(line).collect()
    }
}

/// The name and type of each of Prometheus's metrics, and each set of labels that it has.
pub(crate) fn metrics(text: &str) -> String {
    let lines = text.lines().filter(|line| !line.starts_with("# HELP")).map(|line| {
        let Some((name, labels)) = line.split_once('{') else {
            let plain = line.strip_prefix("# TYPE ").or(line.split(' ').next());
            return format!("{}\n", plain.unwrap());
        };
        let names = labels.split("\",").map(|label| label.split('=').next().unwrap());
        format!("{name}{{{}}}\n", names.collect::<Vec<_>>().join(","))
    });
    BTreeSet::from_iter(lines).into_iter().collect()
}
