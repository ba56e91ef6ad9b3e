//! Prometheus and its checks. Its package is unpacked, since installing it starts a server.

use std::fs;
use std::io::{Read, Seek, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Background, output, tethered, tool, wait_until};
use crate::{OrPanic, cache};

const PATIENCE: Duration = Duration::from_secs(120);

fn program(name: &str) -> Result<PathBuf> {
    let root = cache::folder("prometheus", |folder| cache::unpack_package("prometheus", folder))?;
    Ok(root.join("usr/bin").join(name))
}

/// Panics unless `promtool check metrics` passes: the syntax, and the rules for names.
#[track_caller]
pub fn check(metrics: &str) {
    try_check(metrics).or_panic();
}

fn try_check(metrics: &str) -> Result<()> {
    let mut file = tempfile::tempfile()?;
    file.write_all(metrics.as_bytes())?;
    file.rewind()?;
    output(tool(program("promtool")?).args(["check", "metrics"]).stdin(file)).map(drop)
}

/// Panics unless `promtool test rules` passes on `file`.
#[track_caller]
pub fn test_rules(file: &Path) {
    output(tool(program("promtool").or_panic()).args(["test", "rules"]).arg(file)).or_panic();
}

/// The body of the answer to a GET on loopback.
pub fn get(address: &str, path: &str) -> Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    Ok(response.split_once("\r\n\r\n").context("the answer has no body")?.1.into())
}

/// A Prometheus server on loopback, until this is dropped.
#[derive(Debug)]
pub struct Prometheus {
    address: String,
    _process: Background,
    _dir: TempDir,
}

impl Prometheus {
    /// Scrapes `target` and evaluates `rules`, each `interval`.
    pub fn start(target: &str, rules: &Path, interval: &str) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let config = serde_json::json!({
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [rules],
            "scrape_configs": [{"job_name": "fabric", "static_configs": [{"targets": [target]}]}],
        });
        fs::write(dir.path().join("config.yml"), config.to_string())?;
        // It does not tell which port it got for port 0.
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let mut command = tethered(program("prometheus")?);
        command.args(["--config.file=config.yml", "--storage.tsdb.path=data", "--log.level=error"]);
        command.args(["--web.listen-address", &address]).current_dir(&dir);
        Ok(Self { address, _process: Background::start(&mut command)?, _dir: dir })
    }

    /// The labels of each series of a query's result, as soon as they satisfy `is_ready`.
    #[track_caller]
    pub fn wait_for(&self, query: &str, is_ready: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let mut labels = Vec::new();
        let is_done = wait_until(PATIENCE, || {
            std::thread::sleep(Duration::from_millis(200));
            let answer = get(&self.address, &format!("/api/v1/query?query={query}"));
            let answer: Value = answer.ok().and_then(|it| it.parse().ok()).unwrap_or_default();
            let series = answer["data"]["result"].as_array().into_iter().flatten();
            labels = series.map(|it| it["metric"].clone()).collect();
            is_ready(&labels)
        });
        let targets = || get(&self.address, "/api/v1/targets");
        assert!(is_done, "{query} gives {labels:#?}\nIts targets: {:?}", targets());
        labels
    }
}
