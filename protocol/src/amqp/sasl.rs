//! SASL: `PLAIN`, `EXTERNAL` for a client certificate, and `ANONYMOUS` where there are no users.

use spillway_access::{Denied, Password};
use spillway_broker::Op;
use spillway_wire::amqp::{
    Performative, SaslChallenge, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse, Symbol, Symbols, write_frame,
};

use super::{Amqp, Phase};
use crate::login::{Login, refusal_of};

const OK: u8 = 0;
const REFUSED: u8 = 1;

/// Acting for another user is not offered.
fn plain(response: &[u8]) -> Option<Password> {
    match Vec::from_iter(response.split(|&byte| byte == 0))[..] {
        [acting_for, user, password] if acting_for.is_empty() || acting_for == user => {
            Some(Password { user: String::from_utf8_lossy(user).into_owned(), password: password.to_vec() })
        }
        _ => None,
    }
}

impl Amqp {
    fn login(&mut self) -> &mut Login {
        self.login.as_mut().expect("a connection that a client has dialled")
    }

    pub(super) fn offer_mechanisms(&mut self) {
        let visit = &self.login().visit;
        // Clients take EXTERNAL over their password, so it is offered only where it will succeed.
        // One that cannot get in anyway is let past SASL, which has no way to tell it why.
        let mechanisms: &[&str] = match (visit.certified_user(), visit.has_users() && visit.obstacle.is_none()) {
            // Its password would cross the network in the clear.
            _ if visit.lacks_tls() => &["ANONYMOUS"],
            (Some(_), _) => &["EXTERNAL", "PLAIN"],
            (None, true) => &["PLAIN"],
            (None, false) => &["PLAIN", "ANONYMOUS"],
        };
        write_frame(&mut self.output, 0, &SaslMechanisms { mechanisms: Symbols::Given(mechanisms) });
    }

    pub(super) fn on_sasl(&mut self, performative: Performative) {
        let password = match (self.phase, performative) {
            (Phase::Sasl, Performative::SaslInit(SaslInit { mechanism: Symbol(mechanism), initial_response, .. })) => {
                match (mechanism, initial_response) {
                    ("PLAIN", None | Some([])) => {
                        self.phase = Phase::SaslResponse;
                        return write_frame(&mut self.output, 0, &SaslChallenge::default());
                    }
                    ("PLAIN", Some(response)) => plain(response),
                    ("ANONYMOUS", _) => return self.start_login(None, true),
                    ("EXTERNAL", _) if self.login().visit.certified_user().is_some() => {
                        return self.start_login(None, true);
                    }
                    _ => None,
                }
            }
            (Phase::SaslResponse, Performative::SaslResponse(SaslResponse { response })) => plain(response),
            _ => None,
        };
        match password {
            Some(password) => self.start_login(Some(password), true),
            None => self.refuse_login(&"its login is malformed, or of a mechanism that was not offered"),
        }
    }

    pub(super) fn start_login(&mut self, password: Option<Password>, has_sasl: bool) {
        self.login().start(password);
        self.phase = Phase::LoggingIn { has_sasl };
    }

    /// Nothing follows the outcome until the client's next header, since some clients would miss it.
    pub(super) fn on_login(&mut self, verdict: Result<Op, Denied>, has_sasl: bool) {
        match verdict {
            Ok(log_in) => _ = self.session.push(log_in, false),
            Err(denied @ (Denied::NoLogin | Denied::WrongLogin)) if has_sasl => return self.refuse_login(&denied),
            Err(denied) => self.obstacle = Some(refusal_of(&denied)),
        }
        if has_sasl {
            write_frame(&mut self.output, 0, &SaslOutcome { code: OK });
        }
        self.phase = if has_sasl { Phase::HeaderAfterSasl } else { Phase::Open };
    }

    fn refuse_login(&mut self, reason: &dyn std::fmt::Display) {
        tracing::info!("closing the AMQP connection from {}: {reason}", self.peer);
        write_frame(&mut self.output, 0, &SaslOutcome { code: REFUSED });
        self.phase = Phase::Ended;
    }
}
