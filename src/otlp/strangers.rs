//! Bounds the connections that have not shown the token, since any local program can open them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::task::AbortHandle;

/// It leaves room under the 256 descriptors that macOS allows by default.
pub const MAX_STRANGERS: usize = 200;

/// Connections in order of arrival, each with whether it has shown the token by now.
#[derive(Default)]
pub struct Strangers(VecDeque<(Arc<AtomicBool>, AbortHandle)>);

impl Strangers {
    pub fn add(&mut self, is_known: Arc<AtomicBool>, task: AbortHandle) {
        self.0.push_back((is_known, task));
        self.forget_settled();
        if self.0.len() > MAX_STRANGERS {
            self.close_oldest();
        }
    }

    pub fn close_oldest(&mut self) {
        self.forget_settled();
        if let Some((_, task)) = self.0.pop_front() {
            task.abort();
        }
    }

    fn forget_settled(&mut self) {
        self.0.retain(|(is_known, task)| !is_known.load(Relaxed) && !task.is_finished());
    }
}
