//! The parts of a lab that must be processes of their own. The library starts them.
//!
//! The library compiles this program with rustc alone, so it must not use any crate.

mod boot;
mod cgroup;
mod throttle;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let result = match arguments[..] {
        ["enter", lab, group, program, ref arguments @ ..] => cgroup::join(Path::new(lab), group)
            .and_then(|()| exec(Command::new(program).args(arguments))),
        ["supervise", lab, host] => boot::supervise(lab, host),
        ["init", lab, host, hub] => boot::init(Path::new(lab), host, hub),
        ["throttle", listen, upstream, rate] => throttle::serve(listen, upstream, Path::new(rate)),
        _ => Err("this program is part of the lab; try `cargo xtask lab --help`".into()),
    };
    if let Err(error) = result {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn exec(command: &mut Command) -> Result {
    let error = command.exec();
    Err(format!("cannot run {command:?}: {error}").into())
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|e| format!("cannot read {}: {e}", path.display()).into())
}

fn write(path: impl AsRef<Path>, contents: &str) -> Result {
    let path = path.as_ref();
    fs::write(path, contents).map_err(|e| format!("cannot write {}: {e}", path.display()).into())
}
