//! The admin port: the REST API, the web console, Prometheus metrics and health probes.

mod access;
mod actions;
mod addresses;
mod audit;
mod backup;
mod bridges;
mod clients;
mod cluster;
mod console;
mod extract;
mod forwarding;
mod listener;
mod lists;
mod login;
mod messages;
mod metrics;
mod openapi;
mod places;
mod problem;
mod queues;
mod session;
mod sessions;
mod settings;
mod settings_schema;
mod status;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri, header};
use axum::routing::get;
use axum::{Router, middleware};
use spillway_access::Access;
use spillway_broker::Broker;
use spillway_cluster::Cluster;
use tokio::net::TcpListener;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use crate::places::Places;
use crate::problem::Problem;
use crate::sessions::Sessions;

/// Routes that describe themselves.
type Routes = OpenApiRouter<Admin>;

#[derive(Clone, Copy)]
pub struct AdminLimits {
    pub connections: usize,
    /// Of a request, in bytes.
    pub body_size: usize,
}

/// The admin server. It starts before the broker does, so that probes are answered during recovery.
#[derive(Clone)]
pub struct Admin {
    ready: Arc<SetOnce<(Broker, Option<Cluster>)>>,
    access: Arc<Access>,
    sessions: Arc<Sessions>,
    limits: AdminLimits,
    stop: CancellationToken,
}

impl Admin {
    /// Once `stop` is cancelled, the server reports that it is no longer ready.
    pub fn new(access: Access, limits: AdminLimits, stop: CancellationToken) -> Self {
        Self { ready: Arc::default(), access: Arc::new(access), sessions: Arc::new(Sessions::new()), limits, stop }
    }

    /// Opens the API and makes `/readyz` succeed, in a cluster while there is a leader.
    pub fn set_ready(&self, broker: Broker, cluster: Option<Cluster>) {
        _ = self.ready.set((broker, cluster));
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, listener: TcpListener) {
        let routes = routes().layer(DefaultBodyLimit::max(self.limits.body_size));
        let login = middleware::from_fn_with_state(self.clone(), login::require);
        let audit = middleware::from_fn(audit::record);
        // The node that has passed a request on has applied the rules for web pages, and it goes no further.
        let forwarded = routes.clone().layer(login.clone()).layer(audit.clone()).with_state(self.clone());

        // A request meets these from the last to the first. A CORS preflight has no login, so it must not reach that.
        let router = routes.layer(middleware::from_fn_with_state(self.clone(), forwarding::to_leader)).layer(login);
        let router = router.layer(access::cors(self.access.clone()));
        let router = router.layer(middleware::from_fn_with_state(self.access.clone(), access::guard)).layer(audit);
        let (gate, places) = (self.access.gate.clone(), Places::new(self.limits.connections));
        let serve_forwarded = async {
            // Until then the gate may not know of its cluster, and would wait for ever as a lone broker's does.
            self.ready.wait().await;
            listener::serve_forwarded(&gate, &places, forwarded).await;
        };
        tokio::join!(listener::serve(listener, &gate, &places, router.with_state(self.clone())), serve_forwarded);
    }

    fn ready(&self) -> Result<&(Broker, Option<Cluster>), Problem> {
        let unavailable = |code, detail| Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, detail).retriable(true);
        if self.stop.is_cancelled() {
            return Err(unavailable("stopping", "the broker is stopping"));
        }
        self.ready.get().ok_or_else(|| unavailable("recovering", "the broker is still reading its journal"))
    }

    fn broker(&self) -> Result<Broker, Problem> {
        Ok(self.ready()?.0.clone())
    }

    /// `None` for a lone broker.
    fn cluster(&self) -> Result<Option<Cluster>, Problem> {
        Ok(self.ready()?.1.clone())
    }
}

fn routes() -> Router<Admin> {
    let tagged = |tag: &str, mut routes: Routes| {
        for item in routes.get_openapi_mut().paths.paths.values_mut() {
            let operations = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
            operations.into_iter().flatten().for_each(|operation| operation.tags = Some(vec![tag.into()]));
        }
        routes
    };
    let api = Routes::new()
        .merge(tagged("broker", status::routes().merge(backup::routes())))
        .merge(tagged("settings", settings::routes()))
        .merge(tagged("addresses", addresses::routes()))
        .merge(tagged("queues", queues::routes()))
        .merge(tagged("messages", messages::routes().merge(actions::routes())))
        .merge(tagged("clients", clients::routes()))
        .merge(tagged("bridges", bridges::routes()))
        .merge(tagged("cluster", cluster::routes()))
        .merge(tagged("session", session::routes()));
    let (router, description) = Routes::with_openapi(openapi::Api::openapi())
        .merge(tagged("monitoring", status::probes().merge(metrics::routes())))
        .nest("/api/v1", api)
        .split_for_parts();
    let document = Bytes::from(openapi::document(&description));
    router
        .route("/api/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], document)))
        .merge(console::routes())
        .fallback(no_such_route)
        .method_not_allowed_fallback(no_such_method)
}

async fn no_such_route(uri: Uri) -> Problem {
    Problem::not_found(format!("nothing is at {}; the API is under /api/v1, with names percent-encoded", uri.path()))
}

async fn no_such_method(method: Method, uri: Uri) -> Problem {
    let detail = format!("{} does not take {method}; the Allow header lists what it takes", uri.path());
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method-not-allowed", detail)
}
