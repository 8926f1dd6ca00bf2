//! Completions, man pages and the reference, all from the definition of the command line.

use std::fmt::Write;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;
use funicular_core::{Failure, Result};

use crate::Exit;
use crate::arguments::Arguments;
use crate::show::Page;

pub fn completions(shell: Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "funicular", &mut script);
    Page::stdout().verbatim(String::from_utf8_lossy(&script).trim_end()).print();
    Exit::Success
}

pub fn manual(folder: &Path) -> Result<Exit> {
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
        .and_then(|()| std::fs::write(folder.join("reference.md"), reference()));
    written.map_err(|error| Failure::cannot(format!("write into {}", folder.display()), &error))?;
    Ok(Exit::Success)
}

fn reference() -> String {
    let mut page = String::from(
        "# Command reference\n\nEvery command and flag, generated from the code. The flags of a command \
         apply to those beneath it too. [Commands](commands.md) has the exit statuses and the JSON.\n",
    );
    describe(&mut page, "funicular", &Arguments::command(), &mut Vec::new());
    page
}

/// `told` has the rows so far with the command of each, so that no long table is repeated.
fn describe(
    page: &mut String,
    name: &str,
    command: &Command,
    told: &mut Vec<(String, Vec<String>)>,
) {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let _ = write!(page, "\n## {name}\n\n{}.\n", about.trim_end_matches('.'));
    let all: Vec<_> = command.get_arguments().filter(|it| !it.is_hide_set()).map(row).collect();
    let is_part = |(_, rows): &&(String, Vec<String>)| {
        rows.len() > 3 && rows.iter().all(|it| all.contains(it))
    };
    let mut own = all.clone();
    if let Some((other, rows)) = told.iter().rev().filter(is_part).max_by_key(|it| it.1.len()) {
        own.retain(|it| !rows.contains(it));
        let _ =
            write!(page, "\nIt takes the flags of [`{other}`](#{}).\n", other.replace(' ', "-"));
    }
    if !own.is_empty() {
        let _ = write!(page, "\n| Argument | Meaning |\n|---|---|\n{}", own.concat());
    }
    told.push((name.to_owned(), all));
    for inner in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        describe(page, &format!("{name} {}", inner.get_name()), inner, told);
    }
}

fn row(argument: &Arg) -> String {
    let takes_value = argument.get_action().takes_values();
    let choices: Vec<_> =
        argument.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
    let value = match argument.get_value_names() {
        _ if !choices.is_empty() => choices.join("|"),
        Some([name, ..]) => name.to_string(),
        _ => argument.get_id().as_str().to_uppercase(),
    };
    let words = [
        argument.get_short().map(|it| format!("-{it},")),
        argument.get_long().map(|it| format!("--{it}")),
        takes_value.then_some(value),
    ];
    let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    let default = argument.get_default_values().first().filter(|_| takes_value);
    let default = default.map(|it| format!(" [default: {}]", it.display())).unwrap_or_default();
    let usage = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
    format!("| `{}` | {}{default} |\n", usage.replace('|', "\\|"), help.replace('*', "\\*"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_that_the_manual_shows_is_understood() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let pages = root.join("docs").read_dir().unwrap().map(|it| it.unwrap().path());
        let pages = pages.filter(|it| it.is_file() && !it.ends_with("reference.md"));
        let mut shown = 0;
        for page in pages.chain([root.join("README.md")]) {
            let text = std::fs::read_to_string(&page).unwrap();
            for line in text.lines().filter(|line| line.starts_with("    funicular ")) {
                let words = line.split_whitespace().take_while(|word| *word != "#");
                let parsed = Arguments::command()
                    .try_get_matches_from(words.map(|word| word.trim_matches(['[', ']'])));
                assert!(parsed.is_ok(), "{}: {line}\n{}", page.display(), parsed.unwrap_err());
                shown += 1;
            }
        }
        assert!(shown > 50, "only {shown} commands were found");
    }

    #[test]
    fn the_reference_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");
        if std::env::var_os("UPDATE_GENERATED").is_some() {
            std::fs::write(path, reference()).unwrap();
        }
        let is_current = std::fs::read_to_string(path).unwrap() == reference();
        assert!(is_current, "{path} is out of date; run this test with UPDATE_GENERATED=1");
    }
}
