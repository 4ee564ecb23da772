//! How much a connection may read. To hold more than [`OWN`] of unfinished input it needs a share.
//!
//! One share is enough to finish any message, so holders never wait for each other.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use spillway_broker::{Allowance, Code, Pool, Refusal, Session};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::buffers::OWN;

/// What a share stands for: a chunk, and the frames around it.
const SHARE: usize = 640 * 1024;
/// For all that goes beyond a share, such as AMQP messages that arrive interleaved.
const EXCESS: u64 = 40 << 20;

pub struct Shares {
    /// For newcomers, and for those that have finished a large frame, whom a crowd of the first cannot hold up.
    sets: [ShareSet; 2],
    excess: Arc<Pool>,
    patience: Duration,
}

struct ShareSet {
    free: Arc<Semaphore>,
    /// Each that waits holds a clone.
    waiters: Arc<()>,
}

impl Shares {
    pub fn new(per_set: usize, patience: Duration) -> Shares {
        let set = || ShareSet { free: Arc::new(Semaphore::new(per_set)), waiters: Arc::new(()) };
        Shares { sets: [set(), set()], excess: Pool::new(EXCESS, u64::MAX), patience }
    }
}

struct Share {
    _permit: OwnedSemaphorePermit,
    /// By when the client must have sent [`OWN`] bytes more, and how many it has.
    due: Instant,
    progress: usize,
    has_held_much: bool,
    /// The broker, not the client, was the one to hold things up.
    was_full: bool,
}

type Wait = Pin<Box<dyn Future<Output = Option<OwnedSemaphorePermit>> + Send>>;

pub struct Intake {
    shares: Arc<Shares>,
    share: Option<Share>,
    wait: Option<Wait>,
    excess: Allowance,
    /// It has finished a large frame.
    is_proven: bool,
}

impl Intake {
    pub fn new(shares: &Arc<Shares>) -> Intake {
        let excess = Allowance::new(&shares.excess);
        Intake { shares: shares.clone(), share: None, wait: None, excess, is_proven: false }
    }

    fn set(&self) -> &ShareSet {
        &self.shares.sets[usize::from(self.is_proven)]
    }

    fn is_contended(&self) -> bool {
        Arc::strong_count(&self.set().waiters) > 1
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn has_share(&self) -> bool {
        self.share.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.share.as_ref().map(|share| share.due)
    }

    /// How much of `wanted` it may read now, when it holds `held`. For 0, it is woken when its turn comes.
    pub fn grant(&mut self, wanted: usize, held: usize, context: &mut Context, now: Instant) -> usize {
        let own = OWN.saturating_sub(held);
        if self.share.is_none() {
            if wanted <= own {
                self.wait = None;
                return wanted;
            }
            let permit = if own > 0 { self.set().free.clone().try_acquire_owned().ok() } else { self.queue(context) };
            let Some(_permit) = permit else { return own };
            let due = now + self.shares.patience;
            self.share = Some(Share { _permit, due, progress: 0, has_held_much: false, was_full: false });
            self.wait = None;
        }
        // Small steps end soon after the frame does, so that the share can pass on.
        if self.is_contended() { wanted.min(OWN) } else { wanted }
    }

    fn queue(&mut self, context: &mut Context) -> Option<OwnedSemaphorePermit> {
        let ShareSet { free, waiters } = &self.shares.sets[usize::from(self.is_proven)];
        let wait = self.wait.get_or_insert_with(|| {
            let (free, waiter) = (free.clone(), waiters.clone());
            Box::pin(async move {
                let _waiter = waiter;
                free.acquire_owned().await.ok()
            })
        });
        if let Poll::Ready(permit) = wait.as_mut().poll(context) { permit } else { None }
    }

    pub fn on_read(&mut self, len: usize, now: Instant) {
        let Some(share) = &mut self.share else { return };
        share.progress += len;
        if share.progress >= OWN {
            (share.due, share.progress) = (now + self.shares.patience, 0);
        }
    }

    /// Gives the share back once its bytes are finished, and within what the engine allows the connection.
    pub fn release_if_done(&mut self, held: usize, session: &Session) {
        self.excess.set(held.saturating_sub(SHARE) as u64);
        if let Some(share) = self.share.take_if(|_| held < OWN && session.room() > 0) {
            self.is_proven |= share.has_held_much;
        }
    }

    /// Fails if the connection must end, so that others get its memory. `is_drained` says that its socket was empty.
    pub fn review(&mut self, held: usize, session: &Session, is_drained: bool, now: Instant) -> Result<(), Refusal> {
        self.release_if_done(held, session);
        let (is_contended, patience) = (self.share.is_some() && self.is_contended(), self.shares.patience);
        let Some(share) = &mut self.share else { return Ok(()) };
        if self.excess.room() == 0 && session.room() > 0 {
            return Err(Code::Busy.because("the broker has no memory left for so many unfinished messages at once"));
        }
        share.has_held_much |= held >= OWN;
        let is_full = session.room() == 0;
        if std::mem::replace(&mut share.was_full, is_full) != is_full {
            share.due = now + patience;
        }
        match () {
            () if now < share.due => {}
            () if is_contended && is_drained && !is_full => {
                return Err(Code::Busy.because(format!(
                    "a message stalled for limits.stall-timeout = {patience:?} while others waited for its memory"
                )));
            }
            // It may wait for ever, through no fault of its own.
            () if is_contended && !is_drained && session.is_blocked() => self.share = None,
            () => share.due = now + patience,
        }
        Ok(())
    }

    pub fn leave(&mut self) {
        (self.share, self.wait) = (None, None);
    }
}
