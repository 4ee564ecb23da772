//! Flags and value parsers that the commands share.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::endpoint::{Endpoint, SCHEMES, Scheme};
use crate::login::LoginArgs;
use crate::protocol::Header;

#[derive(clap::Args)]
pub struct BrokerFlag {
    /// The broker: stomp://[user:password@]host[:port], or the same with amqp://, or for TLS stomps:// or amqps://
    // Text until it is used, because clap would echo a bad value with its password.
    #[arg(long, env = "SPILLWAY_URL", hide_env_values = true, default_value = "stomp://127.0.0.1:61613")]
    url: String,
    #[command(flatten)]
    login: LoginArgs,
}

impl BrokerFlag {
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.endpoint_among(SCHEMES)
    }

    pub fn endpoint_among(&self, schemes: &'static [Scheme]) -> Result<Endpoint> {
        Endpoint::parse(&self.url, schemes)
            .context("--url must look like stomp://[user:password@]host[:port], or the same with amqp://, stomps:// or amqps://")?
.with(&self.login)
    }
}

pub fn header(text: &str) -> Result<Header> {
    const RESERVED: [&str; 4] = ["content-length", "destination", "receipt", "transaction"];
    let (name, value) = text.split_once(':').filter(|(name, _)| !name.is_empty()).context("expected name:value")?;
    ensure!(!RESERVED.contains(&name), "the command sets {name} itself");
    Ok((name.to_owned(), value.to_owned()))
}

pub fn size(text: &str) -> Result<usize> {
    Ok(spillway_settings::parse_size(text)?.try_into()?)
}

/// A time as in the configuration, or in microseconds, such as `250us`.
pub fn duration(text: &str) -> Result<Duration> {
    Ok(match text.strip_suffix("us").or(text.strip_suffix("µs")).map(|micros| micros.trim().parse()) {
        Some(Ok(micros)) => Duration::from_micros(micros),
        _ => Duration::from_millis(spillway_settings::parse_duration(text)?),
    })
}
