//! A client's login, which the gate may take a while to answer. Nothing more is read meanwhile.

use std::pin::Pin;
use std::task::{Context, Poll};

use spillway_access::{Denied, Password, Seat, Visit, may_audit_refusal};
use spillway_broker::{Code, Op, Refusal};

type Verdict = Pin<Box<dyn Future<Output = Result<Seat, Denied>> + Send>>;

pub struct Login {
    pub visit: Visit,
    claimed: Option<String>,
    pending: Option<Verdict>,
    seat: Option<Seat>,
}

impl Login {
    pub fn new(visit: Visit) -> Login {
        Login { visit, claimed: None, pending: None, seat: None }
    }

    pub fn start(&mut self, password: Option<Password>) {
        self.claimed = password.as_ref().map(|password| password.user.clone());
        self.pending = Some(Box::pin(self.visit.log_in(password)));
    }

    /// On success, gives the operation that tells the engine who the client is.
    #[inline]
    pub fn poll(&mut self, context: &mut Context) -> Option<Result<Op, Denied>> {
        let Poll::Ready(verdict) = self.pending.as_mut()?.as_mut().poll(context) else { return None };
        self.pending = None;
        let claimed = self.claimed.take();
        if let Err(denied @ (Denied::WrongLogin | Denied::TooManyGuesses)) = &verdict
            && may_audit_refusal(self.visit.source)
        {
            // A name that is no user's may be a password typed into the wrong field.
            let user = claimed.filter(|name| self.visit.knows(name));
            let source = self.visit.source;
            tracing::warn!(target: "audit", user = ?user.as_deref().unwrap_or("(unknown)"), %source, "login refused: {denied}");
        }
        Some(verdict.map(|seat| Op::LogIn(self.seat.insert(seat).user.clone())))
    }
}

pub fn refusal_of(denied: &Denied) -> Refusal {
    let code = match denied {
        Denied::NoLogin | Denied::WrongLogin | Denied::NeedsTls => Code::NotAllowed,
        Denied::NoQuorum => Code::NoQuorum,
        Denied::TooManyGuesses | Denied::Crowded(_) | Denied::UserCrowded(_) => Code::Busy,
    };
    code.because(denied.to_string())
}
