//! Finds consumers that had messages to work on for a whole period, and settled too few of them.

use std::time::Duration;

use spillway_settings::SlowConsumerPolicy;

use crate::Code;
use crate::engine::Engine;

/// A consumer's record in the current period.
#[derive(Debug, Default)]
pub struct Pace {
    pub settled: u64,
    /// Since when it has held messages whenever it was looked at.
    busy_since: Option<Duration>,
    /// It has been logged, and has not caught up since.
    is_slow: bool,
}

impl Engine {
    pub(crate) fn check_slow_consumers(&mut self) {
        if !std::mem::take(&mut self.may_have_slow_consumers) {
            return;
        }
        let mut killed = Vec::new();
        for session in self.sessions.by_id.values_mut() {
            for consumer in session.consumers.values_mut() {
                let Some(settings) = self.state.addresses.get(&consumer.address).map(|address| &address.settings)
                else {
                    continue;
                };
                let Some(threshold) = settings.slow_consumer_threshold else { continue };
                self.may_have_slow_consumers = true;
                let pace = &mut consumer.pace;
                let Some(since) = pace.busy_since.filter(|_| !consumer.unacked.is_empty()) else {
                    *pace = Pace {
                        busy_since: (!consumer.unacked.is_empty()).then_some(self.now.steady),
                        ..Pace::default()
                    };
                    continue;
                };
                // A period is long enough for one message at the threshold, or a low rate could never be met.
                let unit = settings.slow_consumer_threshold_measurement_unit.millis();
                let elapsed = (self.now.steady - since).as_millis() as u64;
                if elapsed < settings.slow_consumer_check_period.max(unit / threshold.max(1)) {
                    continue;
                }
                let is_slow = pace.settled.saturating_mul(unit) < threshold.saturating_mul(elapsed) / 100 * 95;
                if let Some(queue) = self.state.queues.get(&consumer.queue).filter(|_| is_slow && !pace.is_slow) {
                    let (name, settled) = (&queue.definition.name, pace.settled);
                    let finding = format!(
                        "slow consumer on the queue {name:?}: it settled {settled} messages in {elapsed} ms, below slow-consumer-threshold = {threshold}"
                    );
                    tracing::warn!("{finding} (connection {})", session.id);
                    killed.extend(
                        (settings.slow_consumer_policy == SlowConsumerPolicy::Kill).then_some((session.id, finding)),
                    );
                }
                *pace = Pace { settled: 0, busy_since: Some(self.now.steady), is_slow };
            }
        }
        for (id, finding) in killed {
            self.with_session(id, |engine, session| engine.refuse(session, None, Code::SlowConsumer.because(finding)));
        }
    }
}
