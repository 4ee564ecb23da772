//! `spillway serve`: starts the parts in order, and stops them in the order that loses nothing.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use spillway_access::{Access, Gate, Limits};
use spillway_admin_ui::{Admin, AdminLimits};
use spillway_broker::Broker;
use spillway_cluster::Cluster;
use spillway_protocol::{BridgeSpec, Buffers, run_bridge};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::certificates::Certificates;
use crate::config::{Config, ServeArgs};
use crate::engine::Engine;
use crate::giving_way::GivingWay;
use crate::reload::Reloader;

/// Room for every client to reconnect at once after a restart.
const LISTEN_BACKLOG: u32 = 4096;
/// How long a stopping leader waits for its clients to read their last receipts before it hands over.
const HAND_OVER_AFTER: Duration = Duration::from_millis(100);
/// What a bridge has not settled by then is sent again after the next start.
const BRIDGE_GRACE: Duration = Duration::from_secs(1);

pub fn run(args: &ServeArgs) -> Result<()> {
    let config = Config::load(args)?;
    config.check_exposure()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let giving_way = Arc::new(GivingWay::new(cores));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // The other cores are busy too: with the kernel's side of sockets and disk, and with page I/O.
        .worker_threads(cores.div_ceil(2))
        .on_thread_park({
            let giving_way = giving_way.clone();
            move || giving_way.before_waiting()
        })
        // A task here moves a whole batch, so the default of 61 would leave sockets unread for milliseconds.
        .event_interval(4)
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let outcome = runtime.block_on(serve(config, args.file(), &giving_way));
    // An interrupted recovery is safe to abandon, as it would be in a crash.
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Config, file: Option<&Path>, giving_way: &GivingWay) -> Result<()> {
    let mut stop_signals = StopSignals::new()?;
    let hangup = signal(SignalKind::hangup())?;

    let (room_for_clients, room_for_admin) = room_for_connections();
    // A client that is passed on to the leader takes two descriptors.
    let room_for_clients = if config.cluster.is_given() { room_for_clients.div_ceil(2) } else { room_for_clients };
    let gate = Gate::new(Limits { connections: config.gate.connections.min(room_for_clients), ..config.gate });
    gate.set_users(&config.users);
    gate.set_origins(&config.allowed_origins);
    let certificates = Certificates::load(gate.clone(), config.tls.clone())?;
    let security = config.security();
    file.inspect(|file| info!("configured by {}", file.display()));
    config.doubts().iter().for_each(|doubt| warn!("{doubt}"));
    if gate.has_users() && !certificates.are_in_use() && config.exposed_listener().is_some() {
        warn!("passwords and messages cross the network unencrypted; give the broker a certificate under [tls]");
    }

    // Bound first, so that a port in use is reported before the data folder is touched.
    let stomp_listener = listen(config.stomp, "--stomp or listen.stomp")?;
    let amqp_listener = listen(config.amqp, "--amqp or listen.amqp")?;
    let admin_listener = listen(config.admin, "--admin or listen.admin")?;
    info!("STOMP listening on {}", stomp_listener.local_addr()?);
    info!("AMQP listening on {}", amqp_listener.local_addr()?);
    info!("admin API listening on {}", admin_listener.local_addr()?);
    let [stomp_access, amqp_access, admin_access] =
        [config.stomp, config.amqp, config.admin].map(|address| Access::new(gate.clone(), address));

    let stop = CancellationToken::new();
    let admin_limits = AdminLimits { connections: room_for_admin, body_size: config.http_body_size };
    let admin = Admin::new(admin_access, admin_limits, stop.clone());
    tokio::spawn(admin.clone().serve(admin_listener));

    let mut engine = tokio::select! {
        started = Engine::start(&config, gate.clone()) => started?,
        name = stop_signals.next() => {
            info!("stopped by {name} during recovery");
            return Ok(());
        }
    };
    let buffers = Buffers::new(&config.broker, &config.data_dir);
    let (broker, cluster) = (engine.broker.clone(), engine.cluster.clone());
    tokio::select! {
        declared = async { broker.set_security(security).await.and(broker.declare_queues(config.queues).await) } => declared?,
        ended = &mut engine.running => return ended?,
    }
    let stomp = tokio::spawn(spillway_protocol::serve_stomp(
        stomp_listener,
        stomp_access,
        broker.clone(),
        buffers.clone(),
        stop.clone(),
    ));
    let idle_timeout = (config.amqp_idle_timeout > 0).then(|| Duration::from_millis(config.amqp_idle_timeout));
    let amqp = tokio::spawn(spillway_protocol::serve_amqp(
        amqp_listener,
        amqp_access,
        broker.clone(),
        buffers.clone(),
        idle_timeout,
        stop.clone(),
    ));
    let bridges = tokio::spawn(run_bridges(config.bridges, broker.clone(), cluster.clone(), buffers, stop.clone()));
    giving_way.watch(broker.clone());
    admin.set_ready(broker.clone(), cluster.clone());
    info!("ready");

    let (first_admin, users, grants) = (config.first_admin, config.users, config.security_settings);
    let reloader = Reloader { broker: &broker, gate, certificates, first_admin, users, grants };
    tokio::select! {
        name = stop_signals.next() => info!("stopping on {name}"),
        () = reloader.run(hangup, file, config.text) => {}
        ended = &mut engine.running => {
            ended??;
            bail!("the broker stopped without being asked to");
        }
    }

    // Connections close first, so that they get their receipts, and the last checkpoint has everything they did.
    cluster.iter().for_each(Cluster::turn_clients_away);
    stop.cancel();
    let mut closed = tokio::spawn(async { _ = tokio::join!(stomp, amqp, timeout(BRIDGE_GRACE, bridges)) });
    let patience = if cluster.is_some() { HAND_OVER_AFTER } else { Duration::MAX };
    _ = timeout(patience, &mut closed).await;
    engine.stop().await?;
    info!("stopped");
    Ok(())
}

/// In a cluster they run on the leader alone.
async fn run_bridges(
    specs: Vec<BridgeSpec>,
    broker: Broker,
    cluster: Option<Cluster>,
    buffers: Buffers,
    stop: CancellationToken,
) {
    let run = |stop: &CancellationToken| {
        let bridges = specs.iter().map(|spec| run_bridge(spec.clone(), broker.clone(), buffers.clone(), stop.clone()));
        JoinSet::from_iter(bridges).join_all()
    };
    let Some(cluster) = cluster else { return drop(run(&stop).await) };
    while let Some(reign) = stop.run_until_cancelled(cluster.next_reign()).await {
        let bridges = run(&reign);
        stop.run_until_cancelled(reign.cancelled()).await;
        reign.cancel();
        bridges.await;
    }
}

/// `setting` is where the address has come from.
pub fn listen(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    let bind = || -> io::Result<TcpListener> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)
    };
    bind().map_err(|cause| anyhow!("cannot listen on {address}: {cause}. Choose another address with {setting}"))
}

/// Raises the limit on open files, whose usual soft value is only 1024, and keeps a part for the disk and the admin port.
/// Returns how many connections the messaging ports may have, and how many the admin port.
fn room_for_connections() -> (usize, usize) {
    const KEPT: u64 = 1024;
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, yet refuses a soft one above its OPEN_MAX.
    let current = maximum.or(Some(10_240));
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        warn!("cannot raise the limit on open files: {cause}");
    }
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let kept = (files / 4 + 32).min(KEPT).min(files - 1);
    ((files - kept).try_into().unwrap_or(usize::MAX), kept as usize / 4)
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn new() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }
}
