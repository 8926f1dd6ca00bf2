//! The `hooks` section.

use funicular_policy::{Hook, Hooks, Moment};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::shape::{Shape, schema};
use crate::values::{CommandLine, Folder, Time};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Hooks")]
pub struct HooksKeys {
    /// Before the run.
    before_run: Option<HookList>,
    /// After the run, also one that failed.
    after_run: Option<HookList>,
    /// Before each restart of an API server.
    before_control_plane: Option<HookList>,
    /// After each restart of an API server, also one that failed.
    after_control_plane: Option<HookList>,
    /// Before each drain and kubelet swap.
    before_node: Option<HookList>,
    /// After each drain and kubelet swap, also one that failed.
    after_node: Option<HookList>,
    /// How long each command may take. Default: 5m.
    timeout: Option<Time>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Hook")]
struct HookKeys {
    /// Runs on this machine, from the file's folder.
    command: CommandLine,
    /// How long this command may take, in place of the section's timeout.
    timeout: Option<Time>,
}

impl HooksKeys {
    pub fn into_hooks(self, folder: Folder) -> Hooks {
        let lists = [
            (Moment::BeforeRun, self.before_run),
            (Moment::BeforeControlPlane, self.before_control_plane),
            (Moment::AfterControlPlane, self.after_control_plane),
            (Moment::BeforeNode, self.before_node),
            (Moment::AfterNode, self.after_node),
            (Moment::AfterRun, self.after_run),
        ];
        let hooks = lists.into_iter().flat_map(|(moment, list)| {
            list.into_iter().flat_map(|list| list.0).map(move |Entry(keys)| Hook {
                moment,
                command: folder.command(keys.command),
                timeout: keys.timeout.or(self.timeout).map_or(Hook::TIMEOUT, |time| time.0),
            })
        });
        hooks.collect()
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Shape<Entry, HookKeys>")]
struct HookList(Vec<Entry>);

impl TryFrom<Shape<Entry, HookKeys>> for HookList {
    type Error = &'static str;

    fn try_from(shape: Shape<Entry, HookKeys>) -> Result<Self, Self::Error> {
        Ok(Self(match shape {
            Shape::Null => Vec::new(),
            Shape::Text(line) => vec![Shape::Text(line).try_into()?],
            Shape::List(entries) => entries,
            Shape::Map(keys) => vec![Entry(keys)],
        }))
    }
}

schema!(HookList, "HookList", |generator| {
    "description": "One command, or a list of commands that run in turn.",
    "anyOf": [
        { "type": "string", "minLength": 1 },
        generator.subschema_for::<HookKeys>(),
        {
            "type": "array",
            "items": {
                "anyOf": [
                    generator.subschema_for::<CommandLine>(),
                    generator.subschema_for::<HookKeys>(),
                ],
            },
        },
    ],
});

#[derive(Deserialize)]
#[serde(try_from = "Shape<String, HookKeys>")]
struct Entry(HookKeys);

impl TryFrom<Shape<String, HookKeys>> for Entry {
    type Error = &'static str;

    fn try_from(shape: Shape<String, HookKeys>) -> Result<Self, Self::Error> {
        match shape {
            Shape::Map(keys) => Ok(Self(keys)),
            Shape::Text(line) if line.starts_with('-') => Err(
                "each item is a command of its own; for one with arguments, write {command: [...]}",
            ),
            line => Ok(Self(HookKeys { command: line.try_into()?, timeout: None })),
        }
    }
}
