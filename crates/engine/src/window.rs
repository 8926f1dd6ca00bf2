//! Keeping to the owner's maintenance windows.

use std::time::Duration;

use funicular_core::{Failure, Happening, Result};

use crate::Context;

/// The wall clock can jump, as when a laptop wakes, so no sleep is trusted for longer than this.
const NAP: Duration = Duration::from_secs(20);

/// What a run says that it waits for, between two stages.
pub const WINDOW: &str = "a maintenance window";

impl Context {
    pub fn window_is_open(&self) -> bool {
        self.policy.windows.is_open(self.events.now())
    }

    /// Its deadline is the opening that it names.
    pub async fn wait_for_window(&self) -> Result<()> {
        let mut announced = None;
        while !self.window_is_open() {
            let now = self.events.now();
            let opening = self.policy.windows.next_opening(now).ok_or_else(|| {
                Failure::new("no maintenance window ever opens").remedy("Correct `windows`.")
            })?;
            if announced.replace(opening.timestamp()) != Some(opening.timestamp()) {
                self.tell(Happening::Waiting {
                    what: WINDOW.into(),
                    reason: format!("the next opens {}", opening.strftime("%a %F %H:%M %Z")),
                })
                .await;
            }
            let left = now.duration_until(opening.timestamp()).unsigned_abs();
            self.stop.sleep(left.min(NAP)).await?;
        }
        Ok(())
    }
}
