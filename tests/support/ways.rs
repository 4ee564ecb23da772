//! Runs one scenario in memory, fully paged, and with a kill in the middle.

use std::ops::Deref;
use std::thread;

use serde_json::json;

use super::{Broker, wait_for};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    InMemory,
    Paged,
    Killed,
}

pub struct Trial {
    broker: Broker,
    way: Way,
}

/// Each way has a broker and a thread of its own. A failure names the way as its thread.
pub fn three_ways(config: &str, scenario: impl Fn(&mut Trial) + Sync) {
    let run = |way| {
        let broker = Broker::start(config);
        if way == Way::Paged {
            broker.patch_settings("#", json!({"max-size-bytes": 0}));
        }
        scenario(&mut Trial { broker, way });
    };
    thread::scope(|scope| {
        for way in [Way::InMemory, Way::Paged, Way::Killed] {
            thread::Builder::new().name(format!("{way:?}")).spawn_scoped(scope, move || run(way)).unwrap();
        }
    });
}

impl Trial {
    /// Where the ways part. Connections and counters of events may not outlast it.
    #[track_caller]
    pub fn interlude(&mut self) {
        match self.way {
            Way::InMemory => {}
            Way::Paged => self.wait_until_paged(),
            // The first start replays the journal, and the second reads a checkpoint.
            Way::Killed => {
                self.broker.kill_and_restart();
                self.broker.compact();
                self.broker.kill_and_restart();
            }
        }
    }

    /// For a configuration that differs from way to way.
    pub fn restart_with(&mut self, config: &str) {
        self.broker.folder.write_config(config);
        self.broker.kill_and_restart();
    }

    /// An interlude without the kill, for what lives only as long as its connection.
    #[track_caller]
    pub fn let_page(&self) {
        if self.way == Way::Paged {
            self.wait_until_paged();
        }
    }

    #[track_caller]
    fn wait_until_paged(&self) {
        wait_for(|| {
            let addresses = self.get("/addresses").field("items");
            let unpaged = addresses.as_array().unwrap().iter().find(|a| a["paged_messages"] != a["message_count"]);
            unpaged.map_or(Ok(()), |address| Err(format!("not paged: {address}")))
        });
    }
}

impl Deref for Trial {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}
