//! Our deliveries that the broker has yet to answer.

use std::collections::VecDeque;
use std::mem;

use anyhow::Result;
use spillway_wire::amqp::{Disposition, Outcome, Role, State};

use super::refusal::not_accepted;
use super::session::Session;

#[derive(Default)]
pub struct Unsettled {
    /// The id of the first of `deliveries`.
    oldest: u32,
    deliveries: VecDeque<Delivery>,
    confirms: VecDeque<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Waiting { confirm: Option<u64> },
    Answered,
}

impl Unsettled {
    pub fn is_empty(&self) -> bool {
        self.deliveries.is_empty()
    }

    /// Returns the id of a new delivery.
    #[inline]
    pub fn add(&mut self, confirm: Option<u64>) -> u32 {
        self.deliveries.push_back(Delivery::Waiting { confirm });
        self.oldest.wrapping_add(self.deliveries.len() as u32 - 1)
    }

    #[inline]
    pub fn next_confirm(&mut self) -> Option<u64> {
        self.confirms.pop_front()
    }

    pub fn on_disposition(&mut self, disposition: &Disposition, session: &mut Session) -> Result<()> {
        let outcome = disposition.state.and_then(State::outcome);
        let is_success =
            matches!((outcome, disposition.state), (Some(Outcome::Accepted(_)), _) | (_, Some(State::Declared(_))));
        if !is_success && outcome.is_none() && !disposition.settled {
            return Ok(());
        }
        // The range may reach beyond what is unsettled at either end.
        let place = |id: u32| i64::from(id.wrapping_sub(self.oldest) as i32);
        let start = place(disposition.first).max(0);
        let end = (place(disposition.last.unwrap_or(disposition.first)) + 1).min(self.deliveries.len() as i64);
        for place in start..end {
            if let Delivery::Waiting { confirm } =
                mem::replace(&mut self.deliveries[place as usize], Delivery::Answered)
            {
                if !is_success {
                    return Err(not_accepted(outcome));
                }
                self.confirms.extend(confirm);
            }
        }
        while self.deliveries.pop_front_if(|delivery| *delivery == Delivery::Answered).is_some() {
            self.oldest = self.oldest.wrapping_add(1);
        }
        if !disposition.settled {
            session.write(&Disposition { role: Role::Sender, settled: true, state: None, ..*disposition });
        }
        Ok(())
    }
}
