//! Stamps what happens and hands it to the journal and the display.

use std::rc::Rc;

use funicular_core::{Event, Happening, Result, SCHEMA, StepId};
use jiff::Timestamp;
use tokio::sync::Mutex;

use crate::Journal;

pub struct Events {
    clock: Box<dyn Fn() -> Timestamp>,
    show: Box<dyn Fn(&Event)>,
    recording: Mutex<Option<Recording>>,
}

struct Recording {
    journal: Rc<dyn Journal>,
    cluster: String,
    run: String,
    position: usize,
}

impl Events {
    pub fn new(clock: impl Fn() -> Timestamp + 'static, show: impl Fn(&Event) + 'static) -> Self {
        Self { clock: Box::new(clock), show: Box::new(show), recording: Mutex::new(None) }
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// From now on, events also go to `journal`, after the `position` that the run already has.
    pub async fn record_to(
        &self,
        journal: Rc<dyn Journal>,
        cluster: &str,
        run: &str,
        position: usize,
    ) {
        let (cluster, run) = (cluster.to_owned(), run.to_owned());
        *self.recording.lock().await = Some(Recording { journal, cluster, run, position });
    }

    pub async fn stop_recording(&self) {
        *self.recording.lock().await = None;
    }

    /// Shows the event even when the journal refuses it: the operator must still hear of it.
    pub(crate) async fn emit(
        &self,
        step: Option<StepId>,
        subject: Option<String>,
        what: Happening,
    ) -> Result<()> {
        let mut recording = self.recording.lock().await;
        let run = recording.as_ref().map(|recording| recording.run.clone());
        let event = Event { schema: SCHEMA, at: self.now(), run, step, subject, what };
        let mut recorded = Ok(());
        if let Some(Recording { journal, cluster, run, position }) = recording.as_mut() {
            recorded = journal.append(cluster, run, *position, &event).await;
            *position += usize::from(recorded.is_ok());
        }
        (self.show)(&event);
        recorded
    }
}
