//! Variables: Ansible's order of precedence, and `{{ name }}` references between them.

use std::{collections::HashMap, path, rc::Rc};

use crate::{
    Error,
    error::Place,
    graph::{ALL, Member},
    limits,
};

pub const LOGIN_SECRETS: &[&str] = &[
    "ansible_password",
    "ansible_ssh_pass",
    "ansible_ssh_password",
    "ansible_private_key_passphrase",
    "ansible_ssh_private_key_passphrase",
];
pub const SUDO_SECRETS: &[&str] =
    &["ansible_become_pass", "ansible_become_password", "ansible_sudo_pass", "ansible_su_pass"];

/// Not `Debug`, so that no value can slip into a message.
#[derive(Clone)]
pub enum Value {
    Unset,
    /// May hold Jinja.
    Text(Rc<str>),
    /// Marked `!unsafe`, so never a template.
    Verbatim(Rc<str>),
    Vault,
    Password,
    Collection,
}

pub struct Var {
    pub value: Value,
    pub place: Place,
}

impl Var {
    /// An entry for [`Vars`]. Passwords are dropped here, as they are read.
    pub fn named(name: &str, value: Value, place: Place) -> (String, Self) {
        let secret = LOGIN_SECRETS.contains(&name) || SUDO_SECRETS.contains(&name);
        (name.to_owned(), Self { value: if secret { Value::Password } else { value }, place })
    }
}

pub type Vars = HashMap<String, Var>;

/// The content of one `group_vars` or `host_vars` folder, by group or host.
pub type VarsFolder = HashMap<String, Vars>;

/// One folder of each kind for each inventory path, in order.
#[derive(Default)]
pub struct VarsFiles {
    pub groups: Vec<VarsFolder>,
    pub hosts: Vec<VarsFolder>,
}

/// A variable with its references resolved.
pub struct Setting<'a> {
    pub name: &'a str,
    pub text: String,
    pub place: &'a Place,
}

/// The variables that one host sees.
pub struct Scope<'a> {
    pub host: &'a Member<'a>,
    /// From the weakest to the strongest.
    layers: Vec<&'a Vars>,
}

impl<'a> Scope<'a> {
    pub fn new(host: &'a Member<'a>, files: &'a VarsFiles) -> Self {
        let mut layers: Vec<_> = host.groups.iter().map(|(_, vars)| *vars).collect();
        layers.extend(files.groups.iter().filter_map(|folder| folder.get(ALL)));
        for folder in &files.groups {
            let groups = host.groups.iter().filter(|(name, _)| *name != ALL);
            layers.extend(groups.filter_map(|(name, _)| folder.get(*name)));
        }
        layers.extend(host.vars.iter().map(Rc::as_ref));
        layers.extend(files.hosts.iter().filter_map(|folder| folder.get(host.name)));
        layers.retain(|vars| !vars.is_empty());
        Self { host, layers }
    }

    pub fn get(&self, name: &str) -> Option<&'a Var> {
        let var = self.layers.iter().rev().find_map(|vars| vars.get(name));
        var.filter(|var| !matches!(var.value, Value::Unset))
    }

    /// Resolves the first of `names` that is set. Empty text counts as no setting.
    pub fn setting(&self, names: &[&'a str]) -> Result<Option<Setting<'a>>, Error> {
        let Some((name, var)) = names.iter().find_map(|name| Some((*name, self.get(name)?))) else {
            return Ok(None);
        };
        let mut text = String::new();
        self.render(&var.value, &mut text, &mut 0).map_err(|why| {
            let host = self.host.name;
            Error::new(
                format!("cannot resolve {name} of host {host}: it {why}"),
                format!(
                    "Give {name} a plain value. To leave this inventory as it is, set it in \
                     host_vars/{host}.yml of another folder, and pass that folder as the last -i."
                ),
            )
            .at(&var.place)
        })?;
        // A block scalar ends with a line break.
        let text = text.trim().to_owned();
        Ok((!text.is_empty()).then_some(Setting { name, text, place: &var.place }))
    }

    /// Appends a value to `out`. The error completes the sentence "it ...".
    fn render(
        &self,
        value: &Value,
        out: &mut String,
        references: &mut usize,
    ) -> Result<(), String> {
        let mut rest: &str = match value {
            Value::Text(text) => text,
            Value::Verbatim(text) => return append(out, text),
            Value::Unset => return Ok(()),
            Value::Vault => return Err("needs a value that is encrypted with Ansible Vault".into()),
            Value::Password => return Err("refers to a password".into()),
            Value::Collection => return Err("is a list or a mapping".into()),
        };
        let jinja = || "holds Jinja other than a plain {{ name }}".to_owned();
        if rest.contains("{%") || rest.contains("{#") {
            return Err(jinja());
        }
        while let Some((before, after)) = rest.split_once("{{") {
            let (name, after) = after.split_once("}}").ok_or_else(jinja)?;
            let name = name.trim();
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(jinja());
            }
            *references += 1;
            if *references > limits::REFERENCES.max {
                return Err(format!("refers to itself, or {}", limits::REFERENCES.excess()));
            }
            let value = self.built_in(name).or_else(|| Some(self.get(name)?.value.clone()));
            let value = value.ok_or_else(|| {
                format!("refers to {name}, which no unencrypted inventory file defines")
            })?;
            append(out, before)?;
            self.render(&value, out, references)?;
            rest = after;
        }
        append(out, rest)
    }

    fn built_in(&self, name: &str) -> Option<Value> {
        let host = self.host.name;
        let text = match name {
            "inventory_hostname" => host.into(),
            "inventory_hostname_short" if host.parse::<std::net::IpAddr>().is_ok() => host.into(),
            "inventory_hostname_short" => host.split('.').next()?.into(),
            "inventory_dir" => {
                path::absolute(&self.host.place.file).ok()?.parent()?.to_str()?.into()
            }
            _ => return None,
        };
        Some(Value::Verbatim(text))
    }
}

fn append(out: &mut String, text: &str) -> Result<(), String> {
    if out.len() + text.len() > limits::VALUE_BYTES.max {
        return Err(limits::VALUE_BYTES.excess());
    }
    out.push_str(text);
    Ok(())
}
