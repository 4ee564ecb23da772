//! The ids that connections claim: client ids, which some want alone, and transactional ids, which fence.

use foldhash::HashMap;

use super::sessions::{Session, SessionId};
use crate::engine::Engine;
use crate::{Code, Refusal};

/// A transactional id with its user, so that one user cannot fence another.
type FencingKey = (Option<String>, String);

#[derive(Default)]
pub struct Identities {
    /// How many connections have each client id, and whether one wants it alone.
    client_ids: HashMap<String, (usize, bool)>,
    transactional_ids: HashMap<FencingKey, SessionId>,
}

fn fencing_key(session: &Session) -> Option<FencingKey> {
    Some((session.user().map(str::to_owned), session.transactional_id.clone()?))
}

impl Identities {
    pub fn take_client_id(&mut self, session: &mut Session, client_id: &str, is_sole: bool) -> Result<(), Refusal> {
        let (holders, is_held_alone) = self.client_ids.entry(client_id.to_owned()).or_insert((0, is_sole));
        if *holders > 0 && (is_sole || *is_held_alone) {
            return Err(Code::ClientIdInUse.because(format!("another connection has the client id {client_id:?}")));
        }
        *holders += 1;
        (session.client_id, session.holds_client_id) = (Some(client_id.to_owned()), true);
        Ok(())
    }

    pub fn release_client_id(&mut self, session: &mut Session) {
        if let Some(client_id) = session.client_id.as_ref().filter(|_| std::mem::take(&mut session.holds_client_id))
            && let Some((holders, _)) = self.client_ids.get_mut(client_id)
        {
            *holders -= 1;
            if *holders == 0 {
                self.client_ids.remove(client_id);
            }
        }
    }

    pub fn release_transactional_id(&mut self, session: &Session) {
        if let Some(key) = fencing_key(session).filter(|key| self.transactional_ids.get(key) == Some(&session.id)) {
            self.transactional_ids.remove(&key);
        }
    }
}

impl Engine {
    pub(super) fn fence(&mut self, session: &mut Session, id: &str) {
        session.transactional_id = Some(id.to_owned());
        let holders = &mut self.sessions.identities.transactional_ids;
        if let Some(older) = fencing_key(session).and_then(|key| holders.insert(key, session.id)) {
            let refusal = Code::Fenced.because(format!("a newer connection has the transactional id {id:?}"));
            self.with_session(older, |engine, older| engine.refuse(older, None, refusal));
        }
    }
}
