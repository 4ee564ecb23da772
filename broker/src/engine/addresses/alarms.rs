//! Logs when and why an address starts and stops paging, blocking, dropping or refusing.
//!
//! A start is logged at once. An end is logged after a calm second, so an address at its limit cannot flood the log.

use std::collections::BTreeMap;
use std::fmt::Display;

use spillway_paging::Tally;
use spillway_settings::FullPolicy;

use crate::engine::Engine;
use crate::engine::producing::admission::Obstacle;
use crate::state::{Address, AddressId, Alarm, Raised};
use crate::{AlarmReport, BridgeState, Severity};

const CALM_TICKS: u32 = 10;

#[derive(Default)]
pub struct Alarms {
    /// Addresses whose alarms may be over, and the ticks since one was last raised.
    watched: BTreeMap<AddressId, u32>,
    /// Epoch milliseconds.
    pub now: u64,
    pub hidden_setting_count: usize,
}

impl Alarms {
    pub fn raise(&mut self, id: AddressId, address: &mut Address, alarm: Alarm, why: &dyn Display) {
        self.watched.insert(id, 0);
        if address.alarms.iter().all(|raised| raised.alarm != alarm) {
            address.alarms.push(Raised { alarm, since: self.now, why: why.to_string() });
            let (name, activity) = (&address.definition.name, activity(alarm));
            match alarm {
                Alarm::Paging => tracing::info!("address {name:?} started {activity}: {why}"),
                _ => tracing::warn!("address {name:?} started {activity}: {why}"),
            }
        }
    }

    /// The address has shrunk, or its settings have changed.
    #[inline]
    pub fn watch(&mut self, id: AddressId, address: &Address) {
        if !address.alarms.is_empty() {
            self.watched.entry(id).or_insert(0);
        }
    }

    pub fn needs_tick(&self) -> bool {
        !self.watched.is_empty()
    }
}

fn activity(alarm: Alarm) -> &'static str {
    match alarm {
        Alarm::Paging => "paging",
        Alarm::Blocking => "blocking",
        Alarm::Dropping => "dropping",
        Alarm::Refusing => "refusing",
    }
}

impl Engine {
    pub(crate) fn alarms_of(&self, id: AddressId) -> Vec<AlarmReport> {
        let address = &self.state.addresses[&id];
        let report = |kind, severity, since, detail| AlarmReport {
            kind,
            severity,
            address: Some(address.definition.name.clone()),
            bridge: None,
            since,
            detail,
        };
        let raised = address.alarms.iter().map(|Raised { alarm, since, why }| {
            let severity = if *alarm == Alarm::Paging { Severity::Info } else { Severity::Critical };
            report(activity(*alarm), severity, Some(*since), why.clone())
        });
        raised.chain(self.damage_of(id).map(|damage| report("damage", Severity::Critical, None, damage))).collect()
    }

    /// The gravest first, and among equals the oldest.
    pub(crate) fn alarm_reports(&self) -> Vec<AlarmReport> {
        let mut reports: Vec<AlarmReport> =
            self.state.address_names.values().flat_map(|&id| self.alarms_of(id)).collect();
        reports.extend(self.disk_space.alarm.clone());
        reports.extend(self.shared.notices.iter().map(|notice| notice.clone()));
        for bridge in self.shared.bridges.iter().filter(|bridge| bridge.state == BridgeState::Retrying) {
            let (since, detail) = (bridge.failing_since, bridge.last_error.clone().unwrap_or_default());
            reports.push(AlarmReport {
                kind: "bridge",
                severity: Severity::Warning,
                address: None,
                bridge: Some(bridge.name.clone()),
                since,
                detail,
            });
        }
        reports.sort_by(|a, b| (a.severity, a.since, &a.address).cmp(&(b.severity, b.since, &b.address)));
        reports
    }

    pub(crate) fn note_paging(&mut self, id: AddressId) {
        let Some(address) = self
            .state
            .addresses
            .get_mut(&id)
            .filter(|address| address.alarms.iter().all(|raised| raised.alarm != Alarm::Paging))
        else {
            return;
        };
        let usage = self.store.usage(id);
        if address.kept.others_of(usage.paged()).count == 0 {
            return;
        }
        let why: &dyn Display = match &address.size_limit_reached(usage.live) {
            Some(full) if full.policy == FullPolicy::Page => &full.clone(),
            _ if usage.resident.count == 0 && address.counts.routed == 0 => {
                &"its messages are on disk since the last run"
            }
            _ => &"the broker has reached global-max-size",
        };
        self.alarms.raise(id, address, Alarm::Paging, why);
    }

    pub(crate) fn tick_alarms(&mut self) {
        let is_calm = |_: &AddressId, ticks: &mut u32| {
            *ticks += 1;
            *ticks >= CALM_TICKS
        };
        let calm: Vec<AddressId> = self.alarms.watched.extract_if(.., is_calm).map(|(id, _)| id).collect();
        for id in calm {
            if !self.state.addresses.contains_key(&id) {
                continue;
            }
            let policy = match self.obstacle(id, Tally::default(), true) {
                Some(Obstacle::Full(full)) => Some(full.policy),
                Some(Obstacle::BlockedByHand) => Some(FullPolicy::Block),
                _ => None,
            };
            let address = self.state.address_mut(id);
            let is_paging = address.kept.others_of(self.store.usage(id).paged()).count > 0;
            let is_over = |raised: &mut Raised| match raised.alarm {
                Alarm::Paging => !is_paging,
                Alarm::Blocking => policy != Some(FullPolicy::Block),
                Alarm::Dropping => policy != Some(FullPolicy::Drop),
                Alarm::Refusing => !matches!(policy, Some(FullPolicy::Fail | FullPolicy::Drop)),
            };
            for Raised { alarm, since, .. } in address.alarms.extract_if(.., is_over) {
                address.counts.blocked_ms +=
                    if alarm == Alarm::Blocking { self.now.epoch_ms.saturating_sub(since) } else { 0 };
                let why = if alarm == Alarm::Paging { "all its messages are in memory" } else { "it has room again" };
                tracing::info!("address {:?} stopped {}: {why}", address.definition.name, activity(alarm));
            }
        }
    }
}
