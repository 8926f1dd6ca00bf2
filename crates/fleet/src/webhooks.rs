//! Sending news to webhooks, in order, without ever holding a rollout up.

use std::time::Duration;

use funicular_policy::Endpoint;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Notice;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const RETRY_AFTER: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
const LAST_CALL: Duration = Duration::from_secs(15);

pub struct Webhooks {
    queues: Vec<UnboundedSender<String>>,
    couriers: JoinSet<()>,
    warn: fn(&str),
}

impl Webhooks {
    pub fn start(endpoints: &[Endpoint], warn: fn(&str)) -> Self {
        let mut couriers = JoinSet::new();
        let start = |endpoint: &Endpoint| {
            let (queue, queued) = unbounded_channel();
            couriers.spawn(deliver(endpoint.clone(), queued, warn));
            queue
        };
        Self { queues: endpoints.iter().map(start).collect(), couriers, warn }
    }

    pub fn send(&self, notice: &Notice) {
        if self.queues.is_empty() || !notice.news.is_notable() {
            return;
        }
        // Chat services show `text`, and would take a cluster's `<!channel>` for their own markup.
        let text = format!("Rollout {}: {}", notice.rollout, notice.news.sentence());
        let mut body = serde_json::json!(notice);
        body["text"] = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").into();
        for queue in &self.queues {
            let _ = queue.send(body.to_string());
        }
    }

    pub async fn finish(self) {
        drop(self.queues);
        if timeout(LAST_CALL, self.couriers.join_all()).await.is_err() {
            (self.warn)("a webhook has not taken the last news");
        }
    }
}

async fn deliver(endpoint: Endpoint, mut queued: UnboundedReceiver<String>, warn: fn(&str)) {
    while let Some(body) = queued.recv().await {
        let mut pauses = RETRY_AFTER.into_iter();
        while let Err(failure) = endpoint.post(body.clone(), ANSWER_WITHIN).await {
            let Some(pause) = pauses.next().filter(|_| failure.transient) else {
                warn(&format!("a webhook has missed some news: {failure}"));
                break;
            };
            sleep(pause).await;
        }
    }
}
