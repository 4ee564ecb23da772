//! Runs the engine on tokio: real clocks, a real disk, and threads for its blocking jobs.

use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use spillway_journal::StorageError;
use spillway_journal::disk::{Disk, OsDisk};

use crate::{Backend, Broker, Config, Engine, Failure, Now, offline};

pub struct Runner {
    engine: Box<Engine>,
    started: Instant,
}

/// Locks the data folder and recovers what it holds. Blocks.
pub fn open(data_dir: &Path, backend: Backend, config: Config) -> Result<(Broker, Runner), StorageError> {
    let started = Instant::now();
    let disk: Arc<dyn Disk> = Arc::new(OsDisk::open(data_dir, backend)?);
    crate::storage::check_format(&*disk)?;
    offline::prepare_to_serve(&disk)?;
    let (broker, engine) = Engine::open(disk, config, now(started))?;
    Ok((broker, Runner { engine: Box::new(engine), started }))
}

pub(crate) fn now(started: Instant) -> Now {
    Now { epoch_ms: offline::now(), steady: started.elapsed() }
}

impl Runner {
    pub async fn run(mut self) -> Result<(), Failure> {
        drive(&mut self.engine, self.started).await
    }
}

pub(crate) async fn drive(engine: &mut Engine, started: Instant) -> Result<(), Failure> {
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    // With more workers, a yield wakes another one, which costs more than the sleep that it saves.
    let may_spin = tokio::runtime::Handle::current().metrics().num_workers() == 1;
    loop {
        let ended = poll_fn(|context| {
            if let Poll::Ready(result) = engine.poll(context, now(started)) {
                return Poll::Ready(Some(result));
            }
            while let Some(job) = engine.take_job() {
                tokio::task::spawn_blocking(|| job.run());
            }
            if engine.has_work() || (may_spin && engine.is_in_lockstep()) {
                return Poll::Ready(None);
            }
            let Some(deadline) = engine.deadline().map(|deadline| started + deadline) else { return Poll::Pending };
            // Waking early is cheaper than moving the timer for every batch.
            if timer.is_elapsed() || deadline < timer.deadline().into_std() {
                timer.as_mut().reset(deadline.into());
            }
            timer.as_mut().poll(context).map(|()| None)
        });
        match ended.await {
            Some(result) => return result,
            // Lets sockets be served between the slices of long work.
            None => tokio::task::yield_now().await,
        }
    }
}
