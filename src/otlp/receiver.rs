//! The OTLP/HTTP server, on a thread of its own. It sets no timer while it waits.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{future, io, net, thread};

use hyper::HeaderMap;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use super::export::{Delivery, Endpoint};
use super::relays::Relays;
use super::strangers::{MAX_STRANGERS, Strangers};
use super::{Account, Address, Builder, Sockets, Stop, Target};

/// How long an export that is still arriving may hold up our exit.
const GRACE: Duration = Duration::from_millis(100);

pub struct Receiver {
    stop: watch::Sender<Stop>,
    stopped: mpsc::Receiver<Stopped>,
    thread: thread::JoinHandle<()>,
}

pub struct Stopped {
    pub sockets: Option<Sockets>,
    pub accounts: Vec<Account>,
}

impl Receiver {
    /// `accounts` are those of the receiver that had the sockets before.
    pub fn start<B: Builder<Batch: Send>>(
        sockets: Sockets,
        address: &Address,
        accounts: Vec<Account>,
        deliver: impl Fn(Delivery<B::Batch>, &HeaderMap) -> Option<Target> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        sockets.listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(sockets.listener) })?;
        let (stop, stopping) = watch::channel(Stop::Exit);
        let endpoint = Arc::new(Endpoint::<B> {
            path: address.path(),
            deliver: Box::new(deliver),
            relays: runtime.block_on(async { Relays::start(accounts) }),
            reading: watch::Sender::new(()),
        });
        let (report, stopped) = mpsc::channel();
        let server = Server {
            endpoint: endpoint.clone(),
            stopping,
            tasks: JoinSet::new(),
            strangers: Strangers::default(),
            closing: watch::Sender::new(()),
        };
        let thread = thread::Builder::new().name("receiver".into()).spawn(move || {
            let _ = report.send(runtime.block_on(server.run(listener, sockets.connections)));
            runtime.block_on(endpoint.relays.idle());
            // A name lookup for the relay can't be cancelled, so don't wait for one.
            runtime.shutdown_background();
        })?;
        Ok(Self { stop, stopped, thread })
    }

    /// Delivers what has arrived, and gives the sockets back. `None` if the receiver crashed.
    pub fn stop(&self, stop: Stop) -> Option<Stopped> {
        self.stop.send_replace(stop);
        self.stopped.recv().ok()
    }

    /// After `stop`, waits for the collectors that are still working on an export.
    pub fn await_relays(self) {
        let _ = self.thread.join();
    }
}

struct Server<B: Builder> {
    endpoint: Arc<Endpoint<B>>,
    stopping: watch::Receiver<Stop>,
    tasks: JoinSet<Option<net::TcpStream>>,
    strangers: Strangers,
    /// Tells each connection to finish its request and hand its socket back.
    closing: watch::Sender<()>,
}

impl<B: Builder<Batch: Send>> Server<B> {
    async fn run(mut self, listener: TcpListener, inherited: Vec<net::TcpStream>) -> Stopped {
        for stream in inherited {
            self.adopt(stream);
        }
        loop {
            tokio::select! {
                biased;
                Some(_) = self.tasks.join_next() => {}
                _ = self.stopping.changed() => break,
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => self.admit(stream),
                    // Out of descriptors, most likely.
                    Err(_) => {
                        self.strangers.close_oldest();
                        sleep(Duration::from_millis(1)).await;
                    }
                },
            }
            // Lets a new connection show its token before more arrive.
            yield_now().await;
        }

        // A killed client's last export may still be waiting in the kernel.
        let listener = listener.into_std().ok();
        let waiting = listener.iter().flat_map(net::TcpListener::incoming).map_while(Result::ok);
        for stream in waiting.take(MAX_STRANGERS) {
            self.adopt(stream);
        }
        take_in_what_is_ready().await;
        self.closing.send_replace(());
        let _ = timeout(GRACE, self.endpoint.reading.closed()).await;
        let stop = *self.stopping.borrow();
        let accounts = self.endpoint.relays.finish(stop).await;
        let connections = self.drain().await;
        Stopped { sockets: listener.map(|listener| Sockets { listener, connections }), accounts }
    }

    /// Lets the last answers go out, and returns the connections that are still open.
    async fn drain(&mut self) -> Vec<net::TcpStream> {
        take_in_what_is_ready().await;
        self.tasks.abort_all();
        let mut connections = Vec::new();
        while let Some(ended) = self.tasks.join_next().await {
            connections.extend(ended.ok().flatten());
        }
        connections
    }

    fn adopt(&mut self, stream: net::TcpStream) {
        if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream))
        {
            self.admit(stream);
        }
    }

    fn admit(&mut self, stream: TcpStream) {
        let is_known = Arc::new(AtomicBool::new(false));
        let task = serve(stream, self.endpoint.clone(), is_known.clone(), self.closing.subscribe());
        self.strangers.add(is_known, self.tasks.spawn(task));
    }
}

/// Serves a connection until the peer closes it, or until `closing`, when it is handed back.
async fn serve<B: Builder>(
    stream: TcpStream,
    endpoint: Arc<Endpoint<B>>,
    is_known: Arc<AtomicBool>,
    mut closing: watch::Receiver<()>,
) -> Option<net::TcpStream> {
    let service = service_fn(|request| {
        is_known.fetch_or(endpoint.admits(&request), Relaxed);
        Box::pin(async { Ok::<_, Infallible>(endpoint.answer(request).await) })
    });
    // With `half_close`, an export counts even if its sender is gone before the answer.
    let mut builder = http1::Builder::new();
    builder.half_close(true).auto_date_header(false);
    let mut connection = builder.serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        biased;
        _ = &mut connection => return None,
        _ = closing.changed() => {}
    }
    std::pin::Pin::new(&mut connection).graceful_shutdown();
    future::poll_fn(|context| connection.poll_without_shutdown(context)).await.ok()?;
    connection.into_parts().io.into_inner().into_std().ok()
}

/// One turn lets new tasks wait on their sockets, and the next runs those whose sockets are ready.
async fn take_in_what_is_ready() {
    yield_now().await;
    yield_now().await;
}
