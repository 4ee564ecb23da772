//! The SASL exchange and the protocol headers, up to our open.

use anyhow::{Result, bail, ensure};
use spillway_wire::amqp::{AMQP_HEADER, Open, Performative, SASL_HEADER, SaslInit, Symbol, Symbols, write_frame};

use super::session::MAX_FRAME_SIZE;
use super::{LONGEST_SILENCE, read_frame};
use crate::endpoint::Endpoint;

/// What the broker must send next.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    SaslHeader,
    Mechanisms,
    Outcome,
    AmqpHeader,
    Done,
}

pub struct Login {
    step: Step,
    /// In order of preference.
    mechanisms: &'static [&'static str],
    response: String,
    hostname: String,
    client_id: Option<String>,
}

impl Login {
    pub fn start(endpoint: &Endpoint, client_id: Option<&str>, out: &mut Vec<u8>) -> Login {
        out.extend_from_slice(SASL_HEADER);
        let (mechanisms, response): (&[&str], _) = match &endpoint.login {
            // A port that needs TLS asks for no password, and says why after an anonymous login.
            Some((user, password)) => (&["PLAIN", "ANONYMOUS"], format!("\0{user}\0{password}")),
            None if endpoint.has_certificate() => (&["EXTERNAL", "ANONYMOUS"], String::new()),
            None => (&["ANONYMOUS"], String::new()),
        };
        let hostname = endpoint.virtual_host.as_ref().unwrap_or(&endpoint.host).clone();
        Login { step: Step::SaslHeader, mechanisms, response, hostname, client_id: client_id.map(str::to_owned) }
    }

    pub fn is_done(&self) -> bool {
        self.step == Step::Done
    }

    /// Takes one step, and returns the bytes that it used, once they are there.
    pub fn read(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Option<usize>> {
        if let Step::SaslHeader | Step::AmqpHeader = self.step {
            let Some(header) = input.first_chunk() else { return Ok(None) };
            self.step = match self.step {
                Step::SaslHeader if header == SASL_HEADER => Step::Mechanisms,
                Step::AmqpHeader if header == AMQP_HEADER => Step::Done,
                _ => bail!("the answer \"{}\" is not AMQP 1.0 with SASL", header.escape_ascii()),
            };
            return Ok(Some(header.len()));
        }
        let Some(frame) = read_frame(input)? else { return Ok(None) };
        match (self.step, frame.performative) {
            (Step::Mechanisms, Some(Performative::SaslMechanisms(offer))) => {
                self.log_in(offer.mechanisms, out)?;
                self.step = Step::Outcome;
            }
            (Step::Outcome, Some(Performative::SaslOutcome(outcome))) => {
                let reason = if self.response.is_empty() { "" } else { ": the user or password is wrong" };
                ensure!(outcome.code != 1, "the broker refused the login{reason}");
                ensure!(outcome.code == 0, "the broker could not check the login (SASL code {})", outcome.code);
                self.open(out);
                self.step = Step::AmqpHeader;
            }
            _ => bail!("the broker sent an unexpected frame during the login"),
        }
        Ok(Some(frame.len))
    }

    fn log_in(&self, offered: Symbols, out: &mut Vec<u8>) -> Result<()> {
        let Some(mechanism) = self.mechanisms.iter().find(|mechanism| offered.contains(mechanism)) else {
            let remedy = match self.mechanisms[0] {
                "EXTERNAL" => ": it knows no user by the client certificate",
                "ANONYMOUS" => ": give --user and a password, or a client certificate over amqps://",
                _ => "",
            };
            bail!("the broker does not offer SASL {}{remedy}", self.mechanisms[0])
        };
        let initial_response = Some(if *mechanism == "PLAIN" { self.response.as_bytes() } else { b"" });
        write_frame(out, 0, &SaslInit { mechanism: Symbol(mechanism), initial_response, hostname: None });
        Ok(())
    }

    fn open(&self, out: &mut Vec<u8>) {
        let unique = format!("spillway-{:016x}", fastrand::u64(..));
        let open = Open {
            container_id: self.client_id.as_ref().unwrap_or(&unique),
            hostname: Some(&self.hostname),
            max_frame_size: Some(MAX_FRAME_SIZE),
            // Half, as the specification advises.
            idle_time_out: Some(LONGEST_SILENCE.as_millis() as u32 / 2),
            desired_capabilities: Symbols::Given(&["sole-connection-for-container"]),
            ..Open::default()
        };
        out.extend_from_slice(AMQP_HEADER);
        write_frame(out, 0, &open);
    }
}
