//! The INI inventory format.

use indexmap::IndexMap;

use crate::{
    Error,
    error::Place,
    graph::{Graph, UNGROUPED},
    vars::{Value, Var, Vars},
    words::{self, Comments},
};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Children,
    Vars,
}

struct Reader<'a> {
    graph: &'a mut Graph,
    group: &'a str,
    section: Section,
    /// Groups that were used before any section defined them. One that stays so is a typo.
    undefined: IndexMap<&'a str, Place>,
}

pub fn read(text: &str, file: &Place, graph: &mut Graph) -> Result<(), Error> {
    let mut reader =
        Reader { graph, group: UNGROUPED, section: Section::Hosts, undefined: IndexMap::new() };
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if !is_blank(line) {
            let place = file.line(number);
            reader.line(line, &place).map_err(|error| error.at(&place))?;
        }
    }
    match reader.undefined.first() {
        None => Ok(()),
        Some((group, place)) => Err(Error::new(
            format!("group {group} is not defined"),
            format!("Correct the name, or add a [{group}] section."),
        )
        .at(place)),
    }
}

impl<'a> Reader<'a> {
    fn line(&mut self, line: &'a str, place: &Place) -> Result<(), Error> {
        if let Some(header) = header(line) {
            return self.open(header, place);
        }
        match self.section {
            Section::Hosts => self.hosts(line, place),
            Section::Children => self.child(line, place),
            Section::Vars => {
                let var = assignment(line, place).ok_or_else(|| {
                    Error::new("expected name=value", "Write one variable on each line.")
                })?;
                self.graph.add_group_vars(self.group, Vars::from([var]))
            }
        }
    }

    fn open(&mut self, header: &'a str, place: &Place) -> Result<(), Error> {
        (self.group, self.section) = match header.split_once(':') {
            None => (header, Section::Hosts),
            Some((group, "hosts")) => (group, Section::Hosts),
            Some((group, "children")) => (group, Section::Children),
            Some((group, "vars")) => (group, Section::Vars),
            Some(_) => return Err(bad_header()),
        };
        if !is_group_name(self.group) {
            return Err(bad_header());
        }
        if self.section == Section::Vars {
            self.mention(self.group, place);
        } else {
            self.undefined.shift_remove(self.group);
        }
        self.graph.add_group(self.group).map(drop)
    }

    fn hosts(&mut self, line: &str, place: &Place) -> Result<(), Error> {
        let words = words::split(line, Comments::Strip)
            .ok_or_else(|| Error::new("a quote is not closed", "Close it on the same line."))?;
        let Some((pattern, assignments)) = words.split_first() else { return Ok(()) };
        let vars = assignments.iter().map(|word| assignment(word, place)).collect::<Option<_>>();
        let vars = vars.ok_or_else(|| {
            Error::new(
                "expected name=value after the host",
                "Write one host on each line, with no spaces around `=`, and quote values that \
                 hold spaces.",
            )
        })?;
        self.graph.add_hosts(self.group, pattern, vars, place)
    }

    fn child(&mut self, line: &'a str, place: &Place) -> Result<(), Error> {
        let (child, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if !is_group_name(child) || !is_blank(rest) {
            return Err(Error::new(
                "expected the name of a group",
                "List one group on each line of a :children section.",
            ));
        }
        self.mention(child, place);
        self.graph.add_child(self.group, child, place)
    }

    fn mention(&mut self, group: &'a str, place: &Place) {
        if !self.graph.has_group(group) {
            self.undefined.insert(group, place.clone());
        }
    }
}

/// Whether the text holds nothing but white space or a comment.
pub fn is_blank(text: &str) -> bool {
    matches!(text.trim_start().chars().next(), None | Some('#' | ';'))
}

/// The text between the brackets of a section header. `[::1]:22` and `[a:c].example` are hosts.
pub fn header(line: &str) -> Option<&str> {
    let (inside, rest) = line.strip_prefix('[')?.split_once(']')?;
    is_blank(rest).then_some(inside)
}

fn bad_header() -> Error {
    Error::new(
        "malformed section header",
        "Write [name], [name:children] or [name:vars], without spaces.",
    )
}

fn is_group_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || ":]=".contains(c))
}

fn assignment(text: &str, place: &Place) -> Option<(String, Var)> {
    let (name, value) = text.split_once('=')?;
    Some(Var::named(name.trim(), literal(value.trim()), place.clone()))
}

/// Ansible tries each value as a Python literal, which a comment may follow, and otherwise keeps
/// the whole text.
fn literal(text: &str) -> Value {
    if let Some(string) = python_string(text) {
        return Value::Text(string.into());
    }
    match text.split('#').next().unwrap_or(text).trim_end() {
        "None" => Value::Unset,
        number if number.parse::<i64>().is_ok() => Value::Text(number.into()),
        _ => Value::Text(text.into()),
    }
}

fn python_string(text: &str) -> Option<String> {
    let mut chars = text.chars();
    let quote = chars.next().filter(|c| matches!(c, '\'' | '"'))?;
    let mut string = String::new();
    loop {
        match chars.next()? {
            c if c == quote => return is_blank(chars.as_str()).then_some(string),
            '\\' => match chars.next()? {
                'n' => string.push('\n'),
                't' => string.push('\t'),
                escaped @ ('\\' | '\'' | '"') => string.push(escaped),
                other => string.extend(['\\', other]),
            },
            c => string.push(c),
        }
    }
}
