//! Argon2 hashes, and a memory of their verdicts, so that a crowd with one password costs one hash.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{LazyLock, OnceLock};

use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc};
use argon2::{Algorithm, Argon2, Params};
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

/// `None` if there is no thread to be had. It has one of its own, since a thread cannot take back its low priority.
async fn verify(hash: PasswordHash, password: Vec<u8>) -> Option<bool> {
    let permit = HASHERS.acquire().await.ok()?;
    let (reply, verdict) = oneshot::channel();
    let work = move || {
        // Elsewhere this would hold for the whole process.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(10);
        _ = reply.send(Argon2::default().verify_password(&password, hash.0.as_str()).is_ok());
        drop(permit);
    };
    std::thread::Builder::new().name("hasher".into()).spawn(work).ok()?;
    verdict.await.ok()
}
