//! A plan: stages of typed steps, with edges and counted limits.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

/// What a platform can be asked to do. The engine reads nothing else of it.
pub trait Action: Serialize {
    /// A stable name for the variant, such as `pull-images`.
    fn kind(&self) -> &'static str;
    /// The host or object acted on.
    fn subject(&self) -> &str;
    /// What happens, without the subject, so that like steps can be shown together.
    fn title(&self) -> String;
    /// Whether it may start only inside a maintenance window.
    fn needs_window(&self) -> bool {
        true
    }
    /// What the step changes for a while and then undoes.
    fn temporary_changes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Derived from the action's content, so the same work has the same id in every plan.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StepId(String);

#[derive(Clone, Debug, Serialize)]
pub struct Step<A> {
    pub id: StepId,
    pub subject: String,
    pub title: String,
    pub temporary: Vec<String>,
    pub needs_window: bool,
    /// Beyond it, only a restore leads back.
    pub no_return: bool,
    /// Steps of the same stage that must finish first.
    pub after: Vec<StepId>,
    /// The limits of which it holds one unit while it runs.
    pub limits: Vec<String>,
    pub action: A,
}

/// A stage starts when the one before it has finished.
#[derive(Clone, Debug, Serialize)]
pub struct Stage<A> {
    pub name: String,
    /// False when its steps leave the cluster as it was, as pulling an image does.
    pub changes_cluster: bool,
    /// Among steps that may start, earlier ones go first.
    pub steps: Vec<Step<A>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Plan<A> {
    pub stages: Vec<Stage<A>>,
    /// How many steps may hold each limit at once.
    pub limits: BTreeMap<String, usize>,
    /// What the cluster's users will notice, in sentences.
    pub disruption: Vec<String>,
}

/// Steps of one stage that do the same, in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanRow {
    pub stage: String,
    pub subjects: String,
    pub title: String,
}

impl<A: Action> Step<A> {
    pub fn new(action: A) -> Self {
        let content = serde_json::to_vec(&action).expect("an action is plain data");
        let digest = text::sha256(&content);
        let subject = text::scrub(action.subject());
        Self {
            id: StepId(format!("{}/{subject}/{}", action.kind(), &digest[..8])),
            subject,
            title: action.title(),
            temporary: action.temporary_changes(),
            needs_window: action.needs_window(),
            no_return: false,
            after: Vec::new(),
            limits: Vec::new(),
            action,
        }
    }

    pub fn after<'a>(mut self, earlier: impl IntoIterator<Item = &'a Self>) -> Self
    where
        A: 'a,
    {
        self.after.extend(earlier.into_iter().map(|step| step.id.clone()));
        self
    }

    pub fn limited_by(mut self, limit: &str) -> Self {
        self.limits.push(limit.to_owned());
        self
    }
}

impl<A> Stage<A> {
    /// One row of subjects and title for each kind of work, so that a plan's length does not grow
    /// with the cluster. Steps that run strictly one after another keep that order.
    pub fn like_steps(&self) -> Vec<(String, String)> {
        let is_chain = self.steps.windows(2).all(|pair| pair[1].after.contains(&pair[0].id));
        let mut rows: Vec<(Vec<&str>, String)> = Vec::new();
        for step in &self.steps {
            let title =
                [step.title.as_str(), if step.no_return { " (POINT OF NO RETURN)" } else { "" }]
                    .concat();
            let first_open = if is_chain { rows.len().saturating_sub(1) } else { 0 };
            match rows[first_open..].iter_mut().find(|(_, known)| *known == title) {
                Some((subjects, _)) => subjects.push(&step.subject),
                None => rows.push((vec![&step.subject], title)),
            }
        }
        rows.into_iter().map(|(subjects, title)| (text::list(subjects), title)).collect()
    }

    /// With the steps whose actions `convert` makes something of. Ids and edges stay.
    pub fn filter_map<B>(&self, convert: impl Fn(&A) -> Option<B>) -> Stage<B> {
        let step = |step: &Step<A>| {
            Some(Step {
                action: convert(&step.action)?,
                id: step.id.clone(),
                subject: step.subject.clone(),
                title: step.title.clone(),
                temporary: step.temporary.clone(),
                needs_window: step.needs_window,
                no_return: step.no_return,
                after: step.after.clone(),
                limits: step.limits.clone(),
            })
        };
        let steps = self.steps.iter().filter_map(step).collect();
        Stage { name: self.name.clone(), changes_cluster: self.changes_cluster, steps }
    }
}

impl<A> Plan<A> {
    /// The same, without the stages that this leaves empty.
    pub fn filter_map<B>(&self, convert: impl Fn(&A) -> Option<B>) -> Plan<B> {
        let stages = self.stages.iter().map(|stage| stage.filter_map(&convert));
        let stages = stages.filter(|stage| !stage.steps.is_empty()).collect();
        Plan { stages, limits: self.limits.clone(), disruption: self.disruption.clone() }
    }

    /// For records, which must stay small.
    pub fn outline(&self) -> Vec<PlanRow> {
        const MOST: usize = 100;
        let rows = self.stages.iter().flat_map(|stage| {
            let row = |(subjects, title)| PlanRow { stage: stage.name.clone(), subjects, title };
            stage.like_steps().into_iter().map(row)
        });
        let mut rows: Vec<_> = rows.collect();
        if rows.len() > MOST {
            let title = format!("and {} more", rows.len() - MOST + 1);
            rows.truncate(MOST - 1);
            rows.push(PlanRow { stage: String::new(), subjects: String::new(), title });
        }
        rows
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step<A>> {
        self.stages.iter().flat_map(|stage| &stage.steps)
    }

    pub fn is_empty(&self) -> bool {
        self.steps().next().is_none()
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
