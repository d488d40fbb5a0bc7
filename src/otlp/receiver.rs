//! The OTLP/HTTP server, on a thread of its own. It sets no timer while it waits.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{self, Ipv4Addr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{oneshot, watch};
use tokio::task::{AbortHandle, JoinSet, spawn_blocking, yield_now};
use tokio::time::{sleep, timeout};

use super::http::{self, Answer, Encoding, Refusal};
use super::relay::{Account, Relay};
use super::{Builder, Collector};

/// The first segment of the path of every endpoint of ours.
pub const ENDPOINT_PREFIX: &str = "/claude-metered/";

/// How long an export that is still arriving may hold up a stop.
const GRACE: Duration = Duration::from_millis(100);
/// Any local program can connect, so only so many may without showing the token. It leaves room
/// under the 256 descriptors that macOS allows by default.
const MAX_STRANGERS: usize = 200;

/// Any local program can reach the port, so only a request that knows the token counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address {
    pub port: u16,
    pub token: String,
}

impl Address {
    fn path(&self) -> String {
        format!("{ENDPOINT_PREFIX}{}/v1/logs", self.token)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.path())
    }
}

/// What an export came to: its events, or why it could not be read.
pub type Delivery<Batch> = Result<Vec<Batch>, Refusal>;

/// The counting of an export, which ends in the collector that is to get it.
pub enum Counting {
    Done(Option<Collector>),
    /// The rest takes long, so it gets a thread, and holds up no other export.
    Slow(Box<dyn FnOnce() -> Option<Collector> + Send>),
}

/// A port, with all that can fail in setting it up. Connections wait in the kernel until it starts.
pub struct Server {
    pub address: Address,
    /// A connection that is idle when the port moves to another process has to be closed, which
    /// would race with the client's next export. So a port that may move keeps none open.
    pub may_move: bool,
    runtime: Runtime,
    listener: TcpListener,
}

impl Server {
    /// Takes a free port on loopback.
    pub fn bind() -> io::Result<Self> {
        let listener = net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut token = [0; 16];
        getrandom::fill(&mut token).map_err(|error| io::Error::other(error.to_string()))?;
        let token = format!("{:032x}", u128::from_ne_bytes(token));
        let address = Address { port: listener.local_addr()?.port(), token };
        Self::on(listener, address)
    }

    pub fn on(listener: net::TcpListener, address: Address) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        Ok(Self { address, may_move: true, runtime, listener })
    }

    /// `accounts` are those of the receiver that had the port before.
    pub fn start<B: Builder<Batch: Send>>(
        self,
        accounts: Vec<Account>,
        count: impl Fn(Delivery<B::Batch>, &HeaderMap) -> Counting + Send + Sync + 'static,
    ) -> io::Result<Receiver> {
        let Self { address, may_move, runtime, listener } = self;
        let (path, count, in_hand) = (address.path(), Box::new(count), watch::Sender::new(()));
        let (stop, stopping) = oneshot::channel();
        let thread = thread::Builder::new().name("receiver".into()).spawn(move || {
            let stopped = runtime.block_on(async {
                let relays = Mutex::new(accounts.into_iter().map(Relay::start).collect());
                let endpoint = Endpoint::<B> { path, may_move, count, relays, in_hand };
                serve(Arc::new(endpoint), listener, stopping).await
            });
            // A name lookup for the relay can't be cancelled, so don't wait for one.
            runtime.shutdown_background();
            stopped
        })?;
        Ok(Receiver { stop, thread })
    }
}

pub struct Receiver {
    stop: oneshot::Sender<()>,
    thread: thread::JoinHandle<Option<(net::TcpListener, Vec<Account>)>>,
}

impl Receiver {
    /// Deals with what has arrived, and gives the port back. `None` if the receiver crashed.
    pub fn stop(self) -> Option<(net::TcpListener, Vec<Account>)> {
        let _ = self.stop.send(());
        self.thread.join().ok()?
    }
}

async fn serve<B: Builder<Batch: Send>>(
    endpoint: Arc<Endpoint<B>>,
    listener: TcpListener,
    mut stopping: oneshot::Receiver<()>,
) -> Option<(net::TcpListener, Vec<Account>)> {
    let mut tasks = JoinSet::new();
    // In order of arrival, each with whether it has shown the token by now.
    let mut strangers = VecDeque::<(Arc<AtomicBool>, AbortHandle)>::new();
    loop {
        let accepted = tokio::select! {
            biased;
            Some(_) = tasks.join_next() => continue,
            _ = &mut stopping => break,
            accepted = listener.accept() => accepted,
        };
        strangers.retain(|(is_known, task)| !is_known.load(Relaxed) && !task.is_finished());
        // An error most likely means that we are out of descriptors.
        if accepted.is_err() || strangers.len() == MAX_STRANGERS {
            strangers.pop_front().inspect(|(_, oldest)| oldest.abort());
        }
        let Ok((stream, _)) = accepted else {
            sleep(Duration::from_millis(1)).await;
            continue;
        };
        let is_known = Arc::<AtomicBool>::default();
        let task = tasks.spawn(endpoint.clone().converse(stream, is_known.clone()));
        strangers.push_back((is_known, task));
        // Lets a new connection show its token before more arrive.
        yield_now().await;
    }

    // A killed client's last export may still be waiting in the kernel.
    let listener = listener.into_std().ok()?;
    for stream in listener.incoming().map_while(Result::ok).take(MAX_STRANGERS) {
        if let Ok(stream) = stream.set_nonblocking(true).and(TcpStream::from_std(stream)) {
            tasks.spawn(endpoint.clone().converse(stream, Arc::default()));
        }
    }
    let _ = timeout(GRACE, async { while tasks.join_next().await.is_some() {} }).await;
    endpoint.in_hand.closed().await;
    tasks.shutdown().await;
    // All at once, so that the exit waits no longer than for one.
    let relays = endpoint.relays.lock().ok()?.clone();
    Some((listener, JoinSet::from_iter(relays.into_iter().map(Relay::finish)).join_all().await))
}

type Count<Batch> = dyn Fn(Delivery<Batch>, &HeaderMap) -> Counting + Send + Sync;

struct Endpoint<B: Builder> {
    path: String,
    may_move: bool,
    count: Box<Count<B::Batch>>,
    /// Its senders need not all have the same collector.
    relays: Mutex<Vec<Arc<Relay>>>,
    /// Each export that has been read and not yet answered holds a subscription.
    in_hand: watch::Sender<()>,
}

impl<B: Builder<Batch: Send>> Endpoint<B> {
    async fn converse(self: Arc<Self>, stream: TcpStream, is_known: Arc<AtomicBool>) {
        let service = service_fn(|request: Request<Incoming>| async {
            let is_ours = request.method() == Method::POST && request.uri().path() == self.path;
            is_known.fetch_or(is_ours, Relaxed);
            let mut answer = if is_ours {
                self.answer(request).await
            } else {
                Encoding::of(request.headers()).answer(StatusCode::NOT_FOUND, "no such endpoint")
            };
            if self.may_move || !is_ours {
                answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(answer)
        });
        // With `half_close`, an export counts even if its sender is gone before the answer.
        let mut builder = http1::Builder::new();
        builder.half_close(true).auto_date_header(false);
        let _ = builder.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Answer {
        let (head, body) = request.into_parts();
        let mut receipt = Receipt::<B>(Some(&self.count));
        let bytes = http::read(body).await;
        let _in_hand = self.in_hand.subscribe();
        let decoded = bytes.clone().and_then(|bytes| http::decode::<B>(&head.headers, bytes));
        let own_answer = Encoding::of(&head.headers).verdict(decoded.as_ref().err().copied());
        let collector = match (self.count)(decoded, &head.headers) {
            Counting::Done(collector) => collector,
            Counting::Slow(rest) => spawn_blocking(rest).await.expect("counting does not panic"),
        };
        receipt.0 = None;
        match (collector, bytes) {
            // The collector may be able to read what we can't.
            (Some(to), Ok(bytes)) => self.relay(to).pass_on(head.headers, bytes).await,
            _ => own_answer,
        }
    }

    fn relay(&self, collector: Collector) -> Arc<Relay> {
        let mut relays = self.relays.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = relays.iter().find(|relay| relay.collector == collector) {
            return known.clone();
        }
        relays.push_mut(Relay::start(Account { collector, ..Account::default() })).clone()
    }
}

/// Sees to it that an export which a hang-up, a stop or a panic cuts short is reported too.
struct Receipt<'a, B: Builder>(Option<&'a Count<B::Batch>>);

impl<B: Builder> Drop for Receipt<'_, B> {
    fn drop(&mut self) {
        if let Some(count) = self.0 {
            count(Err(http::CUT_OFF), &HeaderMap::new());
        }
    }
}
