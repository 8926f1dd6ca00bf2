//! Groups and hosts as the inventory files declare them, and the ancestry that follows.

use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};

use crate::{
    Error,
    error::Place,
    limits, pattern,
    vars::{Value, Var, Vars},
};

pub const ALL: &str = "all";
pub const UNGROUPED: &str = "ungrouped";

/// A group's position in `Graph::groups`.
type GroupId = usize;
const ALL_ID: GroupId = 0;
const UNGROUPED_ID: GroupId = 1;

pub struct Graph {
    groups: IndexMap<String, Group>,
    hosts: IndexMap<String, DeclaredHost>,
    memberships: usize,
}

#[derive(Default)]
struct Group {
    parents: IndexMap<GroupId, Place>,
    vars: Vars,
    priority: Option<i64>,
}

struct DeclaredHost {
    place: Place,
    groups: IndexSet<GroupId>,
    /// One layer for each mention, shared by all the hosts of a range.
    vars: Vec<Rc<Vars>>,
}

/// A host with everything that the inventory files say about it.
pub struct Member<'a> {
    pub name: &'a str,
    /// Where it first appears.
    pub place: &'a Place,
    /// With ancestors, from the weakest (`all`) to the strongest.
    pub groups: Vec<(&'a str, &'a Vars)>,
    pub vars: &'a [Rc<Vars>],
}

impl Graph {
    pub fn new() -> Self {
        let groups = [ALL, UNGROUPED].map(|name| (name.to_owned(), Group::default())).into();
        Self { groups, hosts: IndexMap::new(), memberships: 0 }
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.groups.contains_key(name)
    }

    pub fn add_group(&mut self, name: &str) -> Result<GroupId, Error> {
        if let Some(id) = self.groups.get_index_of(name) {
            return Ok(id);
        }
        limits::NAME_BYTES.check(name.len())?;
        limits::GROUPS.check(self.groups.len() + 1)?;
        if name.is_empty() || name.contains(char::is_control) {
            return Err(Error::new("malformed group name", "Use letters, digits and `_`."));
        }
        Ok(self.groups.insert_full(name.to_owned(), Group::default()).0)
    }

    pub fn add_child(&mut self, parent: &str, child: &str, place: &Place) -> Result<(), Error> {
        let (parent, child) = (self.add_group(parent)?, self.add_group(child)?);
        self.groups[child].parents.insert(parent, place.clone());
        Ok(())
    }

    pub fn add_group_vars(&mut self, group: &str, vars: Vars) -> Result<(), Error> {
        let id = self.add_group(group)?;
        let group = &mut self.groups[id];
        if let Some(Var { value: Value::Text(text), place }) = vars.get("ansible_group_priority") {
            group.priority = Some(text.parse().map_err(|_| {
                Error::new("ansible_group_priority is not a number", "Use a whole number.")
                    .at(place)
            })?);
        }
        group.vars.extend(vars);
        Ok(())
    }

    pub fn add_hosts(
        &mut self,
        group: &str,
        pattern: &str,
        vars: Vars,
        place: &Place,
    ) -> Result<(), Error> {
        let located = |error: Error| error.at(place);
        let group = self.add_group(group).map_err(located)?;
        let (names, port) = pattern::expand(pattern).map_err(located)?;
        self.memberships += names.len();
        limits::MEMBERSHIPS.check(self.memberships).map_err(located)?;

        let port = port.map(|port| {
            Rc::new(Vars::from([Var::named(
                "ansible_port",
                Value::Text(port.into()),
                place.clone(),
            )]))
        });
        let vars = (!vars.is_empty()).then(|| Rc::new(vars));
        for name in names {
            // As in Ansible, `name:port` counts only where the host first appears.
            let host = self.hosts.entry(name).or_insert_with(|| DeclaredHost {
                place: place.clone(),
                groups: IndexSet::new(),
                vars: port.iter().cloned().collect(),
            });
            host.groups.insert(group);
            host.vars.extend(vars.clone());
        }
        limits::HOSTS.check(self.hosts.len()).map_err(located)
    }

    /// Has no effect on a host that no group lists.
    pub fn add_host_vars(&mut self, host: &str, vars: Vars) {
        if let Some(host) = self.hosts.get_mut(host) {
            host.vars.push(Rc::new(vars));
        }
    }

    pub fn members(&self) -> Result<Vec<Member<'_>>, Error> {
        let mut depths = vec![None; self.groups.len()];
        for id in 0..self.groups.len() {
            self.depth(id, &mut Vec::new(), &mut depths)?;
        }
        let mut memberships = 0;
        let mut members = Vec::new();
        for (name, host) in &self.hosts {
            let mut ids = self.ancestry(host, &mut memberships);
            limits::MEMBERSHIPS.check(memberships).map_err(|error| error.at(&host.place))?;
            ids.sort_by_key(|&id| {
                (depths[id], self.groups[id].priority.unwrap_or(1), self.name(id))
            });
            let groups = ids.iter().map(|&id| (self.name(id), &self.groups[id].vars)).collect();
            members.push(Member { name, place: &host.place, groups, vars: &host.vars });
        }
        Ok(members)
    }

    fn name(&self, id: GroupId) -> &str {
        self.groups.get_index(id).map_or("", |(name, _)| name)
    }

    /// The host's groups and their ancestors. Adds each link that it follows to `links`.
    fn ancestry(&self, host: &DeclaredHost, links: &mut usize) -> Vec<GroupId> {
        let mut pending: Vec<_> =
            host.groups.iter().copied().filter(|id| ![ALL_ID, UNGROUPED_ID].contains(id)).collect();
        if pending.is_empty() {
            pending.push(UNGROUPED_ID);
        }
        let mut found = IndexSet::from([ALL_ID]);
        while let Some(id) = pending.pop() {
            *links += 1;
            if found.insert(id) {
                pending.extend(self.groups[id].parents.keys());
            }
        }
        found.into_iter().collect()
    }

    /// The length of the longest path up to `all`. `path` holds the descendants that led here.
    fn depth(
        &self,
        id: GroupId,
        path: &mut Vec<GroupId>,
        depths: &mut [Option<usize>],
    ) -> Result<usize, Error> {
        if let Some(depth) = depths[id] {
            return Ok(depth);
        }
        path.push(id);
        let mut depth = usize::from(id != ALL_ID);
        for (&parent, place) in &self.groups[id].parents {
            if id == ALL_ID || path.contains(&parent) {
                let cause = format!("group {} contains itself", self.name(id));
                return Err(Error::new(cause, "Remove it from these children.").at(place));
            }
            let within_limit = |levels| limits::GROUP_DEPTH.check(levels).map_err(|e| e.at(place));
            within_limit(path.len())?;
            depth = depth.max(1 + self.depth(parent, path, depths)?);
            within_limit(depth)?;
        }
        path.pop();
        depths[id] = Some(depth);
        Ok(depth)
    }
}
