//! `spillway backup`: copies a running broker over its admin port.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use spillway_broker::offline;
use ureq::Agent;

use crate::progress;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A new or empty folder for the copy
    dir: PathBuf,
    /// The broker's admin port
    #[arg(long, value_name = "http://HOST:PORT", default_value = "http://127.0.0.1:8161")]
    url: String,
}

pub fn run(BackupArgs { dir, url }: &BackupArgs) -> Result<()> {
    ensure!(url.starts_with("http://"), "--url must name the admin port, as http://HOST:PORT");
    let copy = || request(url).map(|archive| progress::bytes("copying", None).wrap_read(archive));
    let messages = offline::receive_backup(dir, copy, &progress::messages("verifying"))?;
    Ok(writeln!(io::stdout(), "copied {messages} messages to {}, and verified them", dir.display())?)
}

fn request(url: &str) -> io::Result<impl Read + use<>> {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None).timeout_connect(Some(CONNECT_TIMEOUT));
    let sent = Agent::from(config.build()).post(format!("{}/api/v1/backup", url.trim_end_matches('/'))).send_empty();
    let mut response = sent.map_err(|error| io::Error::other(format!("cannot reach a broker at {url}: {error}")))?;
    if !response.status().is_success() {
        let problem: Value = response.body_mut().read_json().unwrap_or_default();
        let detail = problem["detail"].as_str().unwrap_or("is it a broker's admin port?");
        return Err(io::Error::other(format!("{url} answered {}: {detail}", response.status())));
    }
    Ok(response.into_body().into_reader())
}
