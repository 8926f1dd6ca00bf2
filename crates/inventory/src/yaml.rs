//! The YAML inventory format, the JSON of `ansible-inventory --list`, and files of variables.
//!
//! One reader serves both inventory formats: the JSON differs only in listing hosts and children
//! by name, with the hosts' variables under `_meta`.

use crate::{
    Error, Warnings,
    error::Place,
    format,
    graph::Graph,
    tree::{self, Kind, Node},
    vars::{Value, Var, Vars},
};

pub fn read(
    text: &str,
    file: &Place,
    graph: &mut Graph,
    warnings: &mut Warnings,
) -> Result<(), Error> {
    let document = tree::parse(text, file)?;
    for place in &document.repeated_keys {
        warnings.insert(format!("{place}: this key replaces an earlier one of the same name"));
    }
    let Some(root) = &document.root else { return Ok(()) };
    let groups = root.map().ok_or_else(|| expected("a mapping of groups", root))?;
    if groups.get("plugin").and_then(Node::text).is_some() {
        return Err(format::needs_ansible("the configuration of an inventory plugin").at(file));
    }

    let mut reader = Reader { graph, warnings };
    for (name, group) in groups.iter().filter(|(name, _)| &***name != "_meta") {
        reader.group(name, Some(group), &group.place)?;
    }
    let hostvars = groups.get("_meta").and_then(|meta| meta.map()?.get("hostvars")?.map());
    for (host, node) in hostvars.into_iter().flatten() {
        graph.add_host_vars(host, vars(node)?);
    }
    Ok(())
}

/// Reads one file of `group_vars` or `host_vars`.
pub fn read_vars(text: &str, file: &Place) -> Result<Vars, Error> {
    tree::parse(text, file)?.root.as_ref().map_or(Ok(Vars::new()), vars)
}

struct Reader<'a> {
    graph: &'a mut Graph,
    warnings: &'a mut Warnings,
}

impl Reader<'_> {
    fn group(&mut self, name: &str, body: Option<&Node>, place: &Place) -> Result<(), Error> {
        self.graph.add_group(name).map_err(|error| error.at(place))?;
        let Some(body) = body.filter(|body| !body.is_null()) else { return Ok(()) };
        let Some(sections) = body.map() else {
            self.skip(place, "a group must be a mapping of hosts, children and vars");
            return Ok(());
        };
        for (section, node) in sections {
            match &**section {
                "vars" => {
                    let vars = vars(node)?;
                    self.graph.add_group_vars(name, vars).map_err(|error| error.at(&node.place))?;
                }
                "hosts" => {
                    for Entry { name: pattern, body, place } in entries(node)? {
                        let vars = body.map_or(Ok(Vars::new()), vars)?;
                        self.graph.add_hosts(name, pattern, vars, place)?;
                    }
                }
                "children" => {
                    for Entry { name: child, body, place } in entries(node)? {
                        self.group(child, body, place)?;
                        self.graph.add_child(name, child, place)?;
                    }
                }
                _ => self.skip(&node.place, "a group holds only hosts, children and vars"),
            }
        }
        Ok(())
    }

    fn skip(&mut self, place: &Place, why: &str) {
        self.warnings.insert(format!("{place}: skipped, because {why}"));
    }
}

struct Entry<'a> {
    name: &'a str,
    body: Option<&'a Node>,
    place: &'a Place,
}

/// The members of `hosts` or `children`: a mapping, a list of names or a single name.
fn entries(node: &Node) -> Result<Vec<Entry<'_>>, Error> {
    fn bare(node: &Node) -> Result<Entry<'_>, Error> {
        let name = node.text().ok_or_else(|| expected("a name", node))?;
        Ok(Entry { name, body: None, place: &node.place })
    }
    match &node.kind {
        Kind::Map(map) => Ok(map
            .iter()
            .map(|(name, body)| Entry { name, body: Some(body), place: &body.place })
            .collect()),
        Kind::List(names) => names.iter().map(bare).collect(),
        Kind::Scalar(Value::Unset) => Ok(Vec::new()),
        Kind::Scalar(_) => Ok(vec![bare(node)?]),
    }
}

fn vars(node: &Node) -> Result<Vars, Error> {
    if node.is_null() {
        return Ok(Vars::new());
    }
    let map = node.map().ok_or_else(|| expected("a mapping of variables", node))?;
    Ok(map.iter().map(|(name, node)| Var::named(name, value(node), node.place.clone())).collect())
}

fn value(node: &Node) -> Value {
    match &node.kind {
        Kind::Scalar(value) => value.clone(),
        Kind::List(_) => Value::Collection,
        // JSON has no tags, so Ansible writes `!vault` and `!unsafe` as objects.
        Kind::Map(map) if map.contains_key("__ansible_vault") => Value::Vault,
        Kind::Map(map) => match map.get("__ansible_unsafe").and_then(Node::text) {
            Some(text) => Value::Verbatim(text.clone()),
            None => Value::Collection,
        },
    }
}

fn expected(what: &str, node: &Node) -> Error {
    Error::new(
        format!("expected {what}"),
        "Write each entry as `name:` or `name: value`, with no leading dash.",
    )
    .at(&node.place)
}
