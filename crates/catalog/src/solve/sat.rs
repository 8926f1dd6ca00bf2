//! A puzzle, put to resolvo.
//!
//! resolvo allows one solvable of each name. So a contested API is a name of its own, with one
//! solvable for each package that provides it, which that package's bundles require.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use resolvo::{
    Candidates, Condition, ConditionId, ConditionalRequirement, DenseIndex, Dependencies,
    DependencyProvider, Interner, KnownDependencies, NameId, Problem, Requirement, SolvableId,
    Solver, SolverCache, StringId, VersionSetId, VersionSetUnionId,
};

use super::{Demand, Puzzle};

#[derive(Default)]
struct Encoding {
    /// The puzzle's bundles come first, at their own indices.
    solvables: Vec<(NameId, Vec<ConditionalRequirement>)>,
    names: Vec<Vec<SolvableId>>,
    sets: Vec<(NameId, Vec<usize>)>,
    unions: Vec<Vec<VersionSetId>>,
}

/// The bundles of some solution.
pub fn satisfy(puzzle: &Puzzle, demands: &[Demand]) -> Option<BTreeSet<usize>> {
    let (mut encoding, mut packages, mut roots) =
        (Encoding::default(), BTreeMap::new(), Vec::new());
    let package = |bundle: usize| &puzzle.bundles[bundle].bundle.package;
    for bundle in 0..puzzle.bundles.len() {
        let name = *packages.entry(package(bundle)).or_insert_with(|| encoding.name());
        encoding.solvable(name);
    }
    for &demand in demands {
        match demand {
            Demand::Slot(slot) => roots.push(encoding.one_of(&puzzle.slots[slot])),
            Demand::Want(want) => {
                let (want, met) =
                    (&puzzle.wants[want], encoding.one_of(&puzzle.wants[want].met_by));
                want.of.iter().for_each(|&bundle| encoding.solvables[bundle].1.push(met));
            }
            Demand::OneOwner(api) => {
                let (name, mut titles) = (encoding.name(), BTreeMap::new());
                for &bundle in &puzzle.contested[api].1 {
                    let title =
                        *titles.entry(package(bundle)).or_insert_with(|| encoding.solvable(name));
                    let owned = encoding.one_of(&[title]);
                    encoding.solvables[bundle].1.push(owned);
                }
            }
        }
    }
    let solution = Solver::new(encoding).solve(Problem::new().requirements(roots)).ok()?;
    Some(
        solution
            .into_iter()
            .map(DenseIndex::to_index)
            .filter(|&it| it < puzzle.bundles.len())
            .collect(),
    )
}

impl Encoding {
    fn name(&mut self) -> NameId {
        self.names.push(Vec::new());
        NameId::from_index(self.names.len() - 1)
    }

    fn solvable(&mut self, name: NameId) -> usize {
        self.names[name.to_index()].push(SolvableId::from_index(self.solvables.len()));
        self.solvables.push((name, Vec::new()));
        self.solvables.len() - 1
    }

    /// The earlier are preferred.
    fn one_of(&mut self, solvables: &[usize]) -> ConditionalRequirement {
        let first = self.sets.len();
        for &solvable in solvables {
            let name = self.solvables[solvable].0;
            match self.sets[first..].iter_mut().find(|set| set.0 == name) {
                Some(set) => set.1.push(solvable),
                None => self.sets.push((name, vec![solvable])),
            }
        }
        if solvables.is_empty() {
            let nothing = self.name();
            self.sets.push((nothing, Vec::new()));
        }
        self.unions.push((first..self.sets.len()).map(VersionSetId::from_index).collect());
        let requirement = Requirement::Union(VersionSetUnionId::from_index(self.unions.len() - 1));
        ConditionalRequirement { condition: None, requirement }
    }
}

/// resolvo's own account of a conflict is not shown, so nothing needs a name for people.
impl Interner for Encoding {
    type NameId = NameId;
    type SolvableId = SolvableId;

    fn display_solvable(&self, solvable: SolvableId) -> impl Display + '_ {
        solvable.to_index()
    }

    fn display_name(&self, name: NameId) -> impl Display + '_ {
        name.to_index()
    }

    fn display_version_set(&self, set: VersionSetId) -> impl Display + '_ {
        set.to_index()
    }

    fn display_string(&self, string: StringId) -> impl Display + '_ {
        string.to_index()
    }

    fn version_set_name(&self, set: VersionSetId) -> NameId {
        self.sets[set.to_index()].0
    }

    fn solvable_name(&self, solvable: SolvableId) -> NameId {
        self.solvables[solvable.to_index()].0
    }

    fn version_sets_in_union(
        &self,
        union: VersionSetUnionId,
    ) -> impl Iterator<Item = VersionSetId> {
        self.unions[union.to_index()].iter().copied()
    }

    fn resolve_condition(&self, _: ConditionId) -> Condition {
        unreachable!("no requirement has a condition")
    }
}

impl DependencyProvider for Encoding {
    async fn filter_candidates(
        &self,
        candidates: &[SolvableId],
        set: VersionSetId,
        inverse: bool,
    ) -> Vec<SolvableId> {
        let members = &self.sets[set.to_index()].1;
        candidates
            .iter()
            .copied()
            .filter(|it| members.contains(&it.to_index()) != inverse)
            .collect()
    }

    async fn get_candidates(&self, name: NameId) -> Option<Candidates> {
        Some(Candidates {
            candidates: self.names[name.to_index()].clone(),
            ..Candidates::default()
        })
    }

    async fn sort_candidates(&self, _: &SolverCache<Self>, solvables: &mut [SolvableId]) {
        solvables.sort_by_key(|it| it.to_index());
    }

    async fn get_dependencies(&self, solvable: SolvableId) -> Dependencies {
        let requirements = self.solvables[solvable.to_index()].1.clone();
        Dependencies::Known(KnownDependencies { requirements, constrains: Vec::new() })
    }
}
