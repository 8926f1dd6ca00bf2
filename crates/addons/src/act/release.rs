//! Keeping the `ClusterRelease` up to date.

use funicular_core::Result;
use funicular_engine::Context;

use super::Acting;
use crate::Store;
use crate::health::Health;
use crate::record::{self, Attempt, ComponentRecord, ReleaseRecord, State, whole_seconds};

impl<S: Store> Acting<'_, S> {
    pub(super) async fn begin(&self, cx: &Context) -> Result<()> {
        for definition in record::definitions() {
            self.write_record(&definition, cx).await?;
        }
        let contents = self.contents()?;
        let attempt = Attempt {
            version: contents.name.clone(),
            kubernetes: self.goal.version(),
            digest: contents.digest.clone(),
            state: State::Partial,
            started: whole_seconds(cx.events.now()),
            completed: None,
        };
        let add = |release: &mut ReleaseRecord| {
            if release
                .desired()
                .is_none_or(|it| (&it.version, &it.digest) != (&attempt.version, &attempt.digest))
            {
                release.history.insert(0, attempt);
            }
        };
        self.edit_release(add, cx).await
    }

    pub(super) async fn complete(&self, cx: &Context) -> Result<()> {
        let (contents, now) = (self.contents()?, cx.events.now());
        for (id, installed) in
            self.snapshot.components.iter().filter(|(id, _)| contents.component(id).is_some())
        {
            let mut own = self.read_record(id, cx).await?;
            own.conditions = record::conditions(&own.conditions, &installed.health, None, now);
            own.release.clone_from(&contents.name);
            self.write_record(&own.object(id), cx).await?;
        }
        let finish = |release: &mut ReleaseRecord| {
            if let Some(attempt) =
                release.history.first_mut().filter(|it| it.digest == contents.digest)
            {
                (attempt.state, attempt.completed) = (State::Completed, Some(whole_seconds(now)));
            }
        };
        self.edit_release(finish, cx).await
    }

    /// Its conditions sum up those of the components.
    pub(super) async fn edit_release(
        &self,
        edit: impl FnOnce(&mut ReleaseRecord),
        cx: &Context,
    ) -> Result<()> {
        let read = async |store: &S| {
            Ok((
                store.read(&record::release_name()).await?,
                store.list(record::API, record::COMPONENT, &[]).await?,
            ))
        };
        let (stored, components) = self.ask("the release's record", cx, read).await?;
        let mut release =
            stored.map_or(Ok(ReleaseRecord::default()), |it| record::status_of(&it))?;
        edit(&mut release);
        let mut health = Health::WHOLE;
        for component in &components {
            let ComponentRecord { component, conditions, .. } = record::status_of(component)?;
            let holding =
                |kind: &str| conditions.iter().find(|it| it.kind == kind && it.status == "True");
            let trouble = holding("Degraded").map(|it| format!("{component}: {}", it.message));
            health = health.and(Health {
                is_available: holding("Available").is_some(),
                is_progressing: false,
                trouble,
            });
        }
        let progress = release
            .desired()
            .filter(|it| it.state == State::Partial)
            .map(|it| format!("on its way to {}", it.version));
        release.conditions =
            record::conditions(&release.conditions, &health, progress.as_deref(), cx.events.now());
        self.write_record(&release.object(), cx).await
    }
}
