//! Whether an address takes a message now: its policy, then the state of the disk.

use spillway_paging::Tally;
use spillway_settings::FullPolicy;

use crate::engine::Engine;
use crate::engine::connections::lines::Wait;
use crate::engine::connections::requests::Setback;
use crate::state::{Address, AddressId, Alarm, Full, STAGING};
use crate::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    BlockedByHand,
    Full(Full),
    DiskFull,
    /// Page writes or compaction are behind.
    Congested,
}

impl Obstacle {
    pub fn drops(&self) -> bool {
        matches!(self, Obstacle::Full(full) if full.policy == FullPolicy::Drop)
    }
}

impl Engine {
    /// The address's size, with what is on its way in.
    #[inline]
    pub(super) fn size_of(&self, id: AddressId, address: &Address) -> Tally {
        let mut size = address.kept.others_of(self.store.usage(id).live);
        size += address.pending;
        size
    }

    /// `leaving` is what the same commit acknowledges on this address. `may_use_reserve` says that it frees as
    /// much disk as it takes.
    #[inline]
    pub(crate) fn obstacle(&self, id: AddressId, leaving: Tally, may_use_reserve: bool) -> Option<Obstacle> {
        let address = &self.state.addresses[&id];
        let size = self.size_of(id, address);
        let size =
            Tally { count: size.count.saturating_sub(leaving.count), bytes: size.bytes.saturating_sub(leaving.bytes) };
        if address.is_blocked_by_hand {
            Some(Obstacle::BlockedByHand)
        } else if let Some(full) = address.full_at(size) {
            Some(Obstacle::Full(full))
        } else {
            self.disk_obstacle(id, may_use_reserve)
        }
    }

    #[inline]
    pub(crate) fn disk_obstacle(&self, log: AddressId, may_use_reserve: bool) -> Option<Obstacle> {
        if self.disk_space.is_short() && !may_use_reserve && self.disk_is_full_for(log) {
            Some(Obstacle::DiskFull)
        } else {
            (self.store.is_congested(log) || self.compaction.is_behind).then_some(Obstacle::Congested)
        }
    }

    /// For a part of something that is bound for the address, and is admitted there once it is whole.
    pub(super) fn admit_to_staging(&mut self, id: AddressId, may_use_reserve: bool) -> Result<(), Setback> {
        // Bulk waits outside the journal's line, so that small messages are not held up behind megabytes of it.
        let congested = (self.commit.is_busy() || self.store.is_congested(STAGING)).then_some(Obstacle::Congested);
        self.disk_obstacle(id, may_use_reserve)
            .or(congested)
            .map_or(Ok(()), |obstacle| self.turn_away(id, obstacle, 1, false))
    }

    /// Applies the address's policy to `count` messages that met an obstacle. `Ok` means that they are dropped.
    #[cold]
    pub(super) fn turn_away(
        &mut self,
        id: AddressId,
        obstacle: Obstacle,
        count: u64,
        may_drop: bool,
    ) -> Result<(), Setback> {
        // On a full disk, only what may use the reserve gets as far as congestion.
        if obstacle == Obstacle::Congested && self.store.is_out_of_space() {
            self.spend_reserve();
        }
        let address = self.state.addresses.get_mut(&id).expect("an address in use exists");
        let refusal = |code: Code, why: &dyn std::fmt::Display| -> Refusal {
            code.because(format!("the address {:?} is full: {why}", address.definition.name))
        };
        let refusal = match obstacle {
            Obstacle::Full(full) if obstacle.drops() && may_drop => {
                address.counts.dropped += count;
                self.alarms.raise(id, address, Alarm::Dropping, &full);
                return Ok(());
            }
            Obstacle::Full(full) if full.policy == FullPolicy::Block => {
                self.alarms.raise(id, address, Alarm::Blocking, &full);
                return Err(Setback::Wait(Wait::Address(id)));
            }
            Obstacle::BlockedByHand => {
                self.alarms.raise(id, address, Alarm::Blocking, &"an operator has blocked it");
                return Err(Setback::Wait(Wait::Address(id)));
            }
            Obstacle::Full(full) => {
                let refusal = refusal(Code::AddressFull, &full);
                self.alarms.raise(id, address, Alarm::Refusing, &full);
                refusal
            }
            Obstacle::DiskFull if address.settings.disk_full_policy == FullPolicy::Fail => {
                refusal(Code::DiskFull, &"the disk has reached min-disk-free")
            }
            Obstacle::DiskFull | Obstacle::Congested => return Err(Setback::Wait(Wait::Disk)),
        };
        address.counts.rejected += count;
        Err(refusal.into())
    }
}
