//! What a plan's stages, edges and limits allow, whatever order the engine picks.

use std::collections::{HashMap, HashSet};

use crate::{Plan, Step, StepId};

/// Answers "must this come first?" and "can these run together?" for a well-formed plan.
pub struct Order<'a, A> {
    plan: &'a Plan<A>,
    places: HashMap<&'a StepId, Place<'a>>,
}

struct Place<'a> {
    stage: usize,
    /// Every step of the same stage that edges put first.
    ancestors: HashSet<&'a StepId>,
}

impl<'a, A> Order<'a, A> {
    /// Fails on a plan that could not be run as written. An edge must point to an earlier step of
    /// the same stage, which also rules out cycles.
    pub fn of(plan: &'a Plan<A>) -> Result<Self, String> {
        let mut places: HashMap<&StepId, Place> = HashMap::new();
        for (stage, steps) in plan.stages.iter().map(|stage| &stage.steps).enumerate() {
            for step in steps {
                let id = &step.id;
                let mut ancestors = HashSet::new();
                for earlier in &step.after {
                    let place = places.get(earlier).filter(|place| place.stage == stage);
                    let place = place.ok_or_else(|| {
                        format!("{id} waits for {earlier}, which is not earlier in its stage")
                    })?;
                    ancestors.extend(&place.ancestors);
                    ancestors.insert(earlier);
                }
                let has_no_room = |limit: &&String| plan.limits.get(*limit).is_none_or(|&n| n == 0);
                if let Some(limit) = step.limits.iter().find(has_no_room) {
                    return Err(format!("{id} needs the limit {limit:?}, which admits no step"));
                }
                if places.insert(id, Place { stage, ancestors }).is_some() {
                    return Err(format!("{id} is planned twice"));
                }
            }
        }
        Ok(Self { plan, places })
    }

    /// Whether `first` always finishes before `second` starts.
    pub fn precedes(&self, first: &Step<A>, second: &Step<A>) -> bool {
        let (early, late) = (&self.places[&first.id], &self.places[&second.id]);
        early.stage < late.stage || late.ancestors.contains(&first.id)
    }

    /// A step of `earlier` that might not finish before a step of `later` starts. Only steps of one
    /// stage are compared in pairs, which keeps this linear for thousands of nodes.
    pub fn out_of_order<'s>(
        &self,
        earlier: &[&'s Step<A>],
        later: &[&'s Step<A>],
    ) -> Option<(&'s Step<A>, &'s Step<A>)> {
        let first = later.iter().map(|step| self.stage(step)).min()?;
        let last = earlier.iter().map(|step| self.stage(step)).max()?;
        let later: Vec<_> = later.iter().filter(|step| self.stage(step) <= last).collect();
        earlier.iter().filter(|step| self.stage(step) >= first).find_map(|&early| {
            let late = later.iter().find(|late| late.id != early.id && !self.precedes(early, late));
            Some((early, **late?))
        })
    }

    /// The number of the step's stage.
    pub fn stage(&self, step: &Step<A>) -> usize {
        self.places[&step.id].stage
    }

    /// Whether two different steps can be running at the same moment.
    pub fn may_overlap(&self, a: &Step<A>, b: &Step<A>) -> bool {
        a.id != b.id
            && !self.precedes(a, b)
            && !self.precedes(b, a)
            && !self.share_a_limit(&[a, b], 1)
    }

    /// Whether no more than `most` of `steps` can be running at once. It errs towards "no".
    pub fn at_most(&self, most: usize, steps: &[&Step<A>]) -> bool {
        steps.len() <= most
            || self.share_a_limit(steps, most)
            || steps.iter().all(|a| steps.iter().all(|b| !self.may_overlap(a, b)))
    }

    fn share_a_limit(&self, steps: &[&Step<A>], most: usize) -> bool {
        self.plan.limits.iter().any(|(limit, &room)| {
            room <= most && steps.iter().all(|step| step.limits.contains(limit))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Action, Stage};

    impl Action for &'static str {
        fn kind(&self) -> &'static str {
            "test"
        }
        fn subject(&self) -> &str {
            self
        }
        fn title(&self) -> String {
            String::new()
        }
    }

    fn plan(stages: &[&[&Step<&'static str>]]) -> Plan<&'static str> {
        let stage = |steps: &&[&Step<_>]| Stage {
            name: String::new(),
            changes_cluster: true,
            steps: steps.iter().map(|&step| step.clone()).collect(),
        };
        Plan {
            stages: stages.iter().map(stage).collect(),
            limits: [("one".into(), 1), ("two".into(), 2)].into(),
            disruption: Vec::new(),
        }
    }

    #[test]
    fn edges_are_transitive_and_stages_are_barriers() {
        let (a, free, later) = (Step::new("a"), Step::new("free"), Step::new("later"));
        let b = Step::new("b").after([&a]);
        let c = Step::new("c").after([&b]);
        let plan = plan(&[&[&a, &b, &c, &free], &[&later]]);
        let order = Order::of(&plan).unwrap();
        assert!(order.precedes(&a, &c) && !order.precedes(&c, &a));
        assert!(order.precedes(&free, &later));
        assert!(order.out_of_order(&[&a, &b], &[&c, &later]).is_none());
        assert!(order.out_of_order(&[&a, &free], &[&c, &later]).is_some());
        assert!(order.out_of_order(&[&later], &[&a]).is_some());
        assert!(order.may_overlap(&free, &c) && !order.may_overlap(&a, &c));
    }

    #[test]
    fn limits_bound_what_runs_together() {
        let [a, b, c] = ["a", "b", "c"].map(|name| Step::new(name).limited_by("two"));
        let [one, other] = ["x", "y"].map(|name| Step::new(name).limited_by("one"));
        let plan = plan(&[&[&a, &b, &c, &one, &other]]);
        let order = Order::of(&plan).unwrap();
        assert!(order.at_most(2, &[&a, &b, &c]) && !order.at_most(1, &[&a, &b, &c]));
        assert!(order.at_most(1, &[&one, &other]) && !order.at_most(1, &[&one, &a]));
    }

    #[test]
    fn refuses_plans_that_cannot_run() {
        let a = Step::new("a");
        let b = Step::new("b").after([&a]);
        let unlimited = Step::new("c").limited_by("undeclared");
        for broken in [plan(&[&[&b, &a]]), plan(&[&[&a], &[&a]]), plan(&[&[&unlimited]])] {
            assert!(Order::of(&broken).is_err());
        }
    }
}
