//! The dashboard: pages, metrics and JSON over HTTP. No request changes anything.

mod chart;
mod guard;
mod metrics;
mod pages;
mod routes;

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use funicular_core::{Failure, Finding, Result};
use funicular_engine::Run;
use funicular_fleet::Record;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use self::guard::Guard;
use crate::arguments::serve::Door;
use crate::show::Page;
use crate::show::fleet::View;

const MOST_CONNECTIONS: usize = 128;
/// For a request's head, and so also between the requests of one connection.
const PATIENCE: Duration = Duration::from_secs(10);
/// An end to a client that reads nothing. Browsers simply connect again.
const LONGEST_CONNECTION: Duration = Duration::from_mins(5);
/// However many people watch, a fleet is read no more often.
const FRESH: Duration = Duration::from_secs(1);

/// Whatever is to be shown.
pub trait Source {
    /// Of its rollouts. The first is shown unless another is asked for.
    fn names(&self) -> Result<Vec<String>>;
    async fn view(&self, name: &str) -> Result<Option<View>>;
    async fn detail(&self, name: &str, record: &Record) -> Result<Detail>;
}

/// What only a cluster's own page shows.
pub struct Detail {
    /// If there are more than its record has.
    pub findings: Option<Vec<Finding>>,
    pub run: Option<Run>,
}

/// Its settings have been vetted, and its port is still closed.
pub struct Server {
    address: SocketAddr,
    guard: Guard,
}

pub struct Open {
    listener: TcpListener,
    guard: Guard,
}

struct Site<'a, S> {
    source: &'a S,
    guard: Guard,
    views: RefCell<HashMap<String, (Instant, Rc<View>)>>,
}

impl Server {
    pub fn new(address: SocketAddr, door: &Door) -> Result<Self> {
        Ok(Self { address, guard: Guard::new(address, door)? })
    }

    pub fn open(self) -> Result<Open> {
        let listen = || {
            let listener = std::net::TcpListener::bind(self.address)?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let listener = listen().map_err(|error| {
            Failure::cannot(format!("listen at {}", self.address), &error)
                .remedy("Pass another address with --listen.")
        })?;
        Ok(Open { listener, guard: self.guard })
    }
}

impl Open {
    /// It ends only if it cannot begin.
    pub async fn serve(self, source: &impl Source) -> Failure {
        match self.listener.local_addr() {
            Ok(address) => {
                Page::stderr().verbatim(&format!("Serving at http://{address}/")).print()
            }
            Err(error) => return Failure::cannot("listen", &error),
        }
        let site = &Site { source, guard: self.guard, views: RefCell::default() };
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = connections.next() => {}
                accepted = self.listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                    Ok((stream, _)) => connections.push(site.talk(stream)),
                    // Out of files, most likely, which passes.
                    Err(_) => sleep(FRESH).await,
                },
            }
        }
    }
}

impl<S: Source> Site<'_, S> {
    async fn talk(&self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let answer = service_fn(|request: http::Request<_>| async move {
            Ok::<_, Infallible>(self.answer(&request.into_parts().0).await)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
        let _ =
            timeout(LONGEST_CONNECTION, http.serve_connection(TokioIo::new(stream), answer)).await;
    }

    async fn view(&self, name: &str) -> Result<Option<Rc<View>>> {
        self.views.borrow_mut().retain(|_, (read, _)| read.elapsed() < FRESH);
        if let Some((_, view)) = self.views.borrow().get(name) {
            return Ok(Some(view.clone()));
        }
        let view = self.source.view(name).await?.map(Rc::new);
        self.views
            .borrow_mut()
            .extend(view.clone().map(|it| (name.to_owned(), (Instant::now(), it))));
        Ok(view)
    }
}
