//! Argon2 hashes, and a memory of their verdicts, so that a crowd with one password costs one hash.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use argon2::password_hash::{PasswordHasher, phc};
use argon2::{Algorithm, Argon2, Block, Params, Version};
use ring::hmac;
use tokio::sync::{Mutex, Semaphore, oneshot};

/// A hash that asks for more would let a login exhaust the broker.
const MAX_MEMORY_KIB: u32 = 256 * 1024;
const MAX_PASSES: u32 = 64;
const REMEMBERED_WRONG: usize = 16;
const MAX_HASHERS: usize = 4;

static HASHERS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_HASHERS)));

/// Stands for a text within this process only. Its key is random, so comparing two gives nothing away by its timing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(text: &[u8]) -> Fingerprint {
        static KEY: LazyLock<hmac::Key> = LazyLock::new(|| {
            hmac::Key::generate(hmac::HMAC_SHA256, &ring::rand::SystemRandom::new()).expect("the system has randomness")
        });
        Fingerprint(hmac::sign(&KEY, text).as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

/// In the PHC form, `$argon2id$v=19$...`.
#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash(String);

impl PasswordHash {
    pub fn of(password: &[u8]) -> PasswordHash {
        PasswordHash(Argon2::default().hash_password(password).expect("the default parameters are valid").to_string())
    }

    pub fn parse(text: &str) -> Option<PasswordHash> {
        let hash = phc::PasswordHash::new(text).ok()?;
        let params = Params::try_from(&hash).ok()?;
        let is_whole = Algorithm::new(hash.algorithm.as_str()).is_ok() && hash.salt.is_some() && hash.hash.is_some();
        (is_whole && params.m_cost() <= MAX_MEMORY_KIB && params.t_cost() <= MAX_PASSES)
            .then(|| PasswordHash(text.to_owned()))
    }

    fn is_of(&self, password: &[u8], memory: &mut Vec<Block>) -> Option<bool> {
        let hash = phc::PasswordHash::new(&self.0).ok()?;
        let (params, version) =
            (Params::try_from(&hash).ok()?, hash.version.map_or(Ok(Version::default()), Version::try_from));
        memory.resize(params.block_count(), Block::default());
        let (argon2, expected) =
            (Argon2::new(Algorithm::new(hash.algorithm.as_str()).ok()?, version.ok()?, params), hash.hash?);
        let mut found = vec![0; expected.len()];
        argon2.hash_password_into_with_memory(password, &hash.salt?, &mut found, memory).ok()?;
        // This comparison takes the same time wherever the two differ.
        Some(phc::Output::new(&found).ok()? == expected)
    }

    /// For a configuration file, and nowhere else.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("PasswordHash")
    }
}

pub struct Verifier {
    pub hash: PasswordHash,
    right: OnceLock<Fingerprint>,
    /// Held while hashing, so that those who wait find the verdict.
    wrong: Mutex<VecDeque<Fingerprint>>,
}

impl Verifier {
    pub fn new(hash: PasswordHash) -> Verifier {
        Verifier { hash, right: OnceLock::new(), wrong: Mutex::default() }
    }

    pub async fn accepts(&self, password: Vec<u8>) -> bool {
        let given = Fingerprint::of(&password);
        let mut wrong = self.wrong.lock().await;
        if let Some(right) = self.right.get() {
            return *right == given;
        }
        if wrong.contains(&given) {
            return false;
        }
        let verdict = verify(self.hash.clone(), password).await;
        match verdict {
            Some(true) => _ = self.right.set(given),
            Some(false) => {
                wrong.truncate(REMEMBERED_WRONG - 1);
                wrong.push_front(given);
            }
            None => {}
        }
        verdict == Some(true)
    }
}

/// The memory of hashes that have ended. Getting it from the system takes as long as the hash, so it is kept while any wait.
type Spare = std::sync::Mutex<Vec<Vec<Block>>>;

fn spare_memory() -> Arc<Spare> {
    static SHARED: std::sync::Mutex<Weak<Spare>> = std::sync::Mutex::new(Weak::new());
    let mut shared = SHARED.lock().expect("no holder of the lock panics");
    let spare = shared.upgrade().unwrap_or_default();
    *shared = Arc::downgrade(&spare);
    spare
}

/// `None` if there is no thread to be had. It has one of its own, since a thread cannot take back its low priority.
async fn verify(hash: PasswordHash, password: Vec<u8>) -> Option<bool> {
    let spare = spare_memory();
    let permit = HASHERS.acquire().await.ok()?;
    let (reply, verdict) = oneshot::channel();
    let work = move || {
        // Elsewhere this would hold for the whole process.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(10);
        let spare = || spare.lock().expect("no holder of the lock panics");
        let mut memory = spare().pop().unwrap_or_default();
        _ = reply.send(hash.is_of(&password, &mut memory) == Some(true));
        spare().push(memory);
        drop(permit);
    };
    std::thread::Builder::new().name("hasher".into()).spawn(work).ok()?;
    verdict.await.ok()
}
