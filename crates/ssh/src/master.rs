//! Starting the `ssh` process that carries a host's sessions and tunnels.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use funicular_core::text::shell_word;
use funicular_core::{Failure, Result};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use crate::admission::Admission;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(45);
/// Says who we are, then holds the connection until our end of its input closes. So the
/// connection ends with this process, even if this process is killed.
const HOLD: &str = "sh -c 'echo funicular-uid=`id -u`; exec cat'";

/// How to reach a host. Whatever is unset is left to the user's SSH configuration.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    /// What the inventory calls it.
    pub name: String,
    pub address: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub identity_file: Option<PathBuf>,
    pub config_file: Option<PathBuf>,
    pub extra_arguments: Vec<String>,
}

pub(crate) struct Master {
    pub session: Arc<openssh::Session>,
    pub admission: Admission,
    pub is_root: bool,
    pub folder: TempDir,
    process: std::sync::Mutex<Child>,
}

impl Destination {
    /// `ssh` with `options` first, because the first value given for an option wins.
    fn ssh(&self, options: &[String]) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(options);
        if let Some(file) = &self.config_file {
            ssh.arg("-F").arg(file);
        }
        if let Some(file) = &self.identity_file {
            ssh.arg("-i").arg(file);
        }
        if let Some(user) = &self.user {
            ssh.args(["-l", user]);
        }
        if let Some(port) = self.port {
            ssh.args(["-p", &port.to_string()]);
        }
        ssh.args(&self.extra_arguments).args(["--", &self.address]);
        // Its own process group keeps Ctrl-C from cutting the connection in the middle of a step.
        ssh.process_group(0).kill_on_drop(true);
        ssh
    }

    fn failure(&self, complaint: &str) -> Failure {
        let name = &self.name;
        let cause = complaint.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("no answer");
        let ssh = self.ssh(&[]);
        let words = ssh.as_std().get_args().map(|word| shell_word(&word.to_string_lossy()));
        let by_hand = format!("ssh {}", words.collect::<Vec<_>>().join(" "));
        let lasting = |message| Failure::new(format!("cannot log in to {name}: {message}"));
        if complaint.contains("HOST IDENTIFICATION HAS CHANGED") {
            lasting("its host key has changed")
                .remedy(format!("Find out why before you trust it; `{by_hand}` shows both keys."))
        } else if complaint.contains("Host key verification failed") {
            lasting("its host key is not in known_hosts").remedy(format!(
                "Run `{by_hand}` once and check the fingerprint. Host keys are always verified."
            ))
        } else if complaint.contains("Permission denied") {
            lasting(cause).remedy(format!(
                "`{by_hand}` must work without a prompt: load the key into ssh-agent, or set \
                 ansible_user."
            ))
        } else {
            Failure::transient(format!("cannot reach {name} over SSH: {cause}"))
                .remedy(format!("Check the host and its address; `{by_hand}` must work."))
        }
    }
}

impl Master {
    pub async fn start(destination: &Destination) -> Result<Self> {
        let no_ssh = |error: std::io::Error| {
            Failure::cannot("run ssh", &error).remedy("Install the OpenSSH client.")
        };
        let no_folder = |error| Failure::cannot("make a temporary folder for ssh", &error);

        let settings = destination.ssh(&["-G".into()]).stdin(Stdio::null()).output().await;
        let settings = settings.map_err(no_ssh)?;
        if !settings.status.success() {
            return Err(Failure::new(format!("ssh refuses the settings for {}", destination.name))
                .detail(&String::from_utf8_lossy(&settings.stderr))
                .remedy("Correct the SSH configuration, or the inventory's SSH arguments."));
        }

        let folder = funicular_files::private_folder().map_err(no_folder)?;
        let (socket, log) = (folder.path().join("control"), folder.path().join("log"));
        let mut options = options(&String::from_utf8_lossy(&settings.stdout));
        options.push(format!("-oControlPath=\"{}\"", socket.display()));
        let mut process = destination
            .ssh(&options)
            .arg(HOLD)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log).map_err(no_folder)?)
            .spawn()
            .map_err(no_ssh)?;

        let greeting = tokio::time::timeout(LOGIN_TIMEOUT, read_uid(process.stdout.as_mut())).await;
        let Ok(Some(uid)) = greeting else {
            // Give ssh a moment to finish saying why.
            let _ = tokio::time::timeout(Duration::from_secs(1), process.wait()).await;
            let complaint = std::fs::read(&log).unwrap_or_default();
            return Err(destination.failure(&String::from_utf8_lossy(&complaint)));
        };
        Ok(Self {
            session: openssh::Session::resume_mux(socket.into(), None).into(),
            admission: Admission::default(),
            is_root: uid == "0",
            folder,
            process: process.into(),
        })
    }

    pub fn as_root(&self, command: &str) -> String {
        format!("{}{command}", if self.is_root { "" } else { "sudo -n " })
    }

    pub fn is_alive(&self) -> bool {
        self.process.lock().is_ok_and(|mut process| matches!(process.try_wait(), Ok(None)))
    }
}

async fn read_uid(output: Option<&mut ChildStdout>) -> Option<String> {
    let mut lines = BufReader::new(output?).split(b'\n');
    loop {
        let line = lines.next_segment().await.ok()??;
        if let Some((_, uid)) = String::from_utf8_lossy(&line).split_once("funicular-uid=") {
            return Some(uid.trim().to_owned());
        }
    }
}

/// What we insist on, given the user's effective `settings` as `ssh -G` prints them.
fn options(settings: &str) -> Vec<String> {
    let has = |setting: &str| settings.lines().any(|line| line == setting);
    let mut options = vec![
        "BatchMode=yes",
        "ControlMaster=yes",
        "ControlPersist=no",
        "ClearAllForwardings=yes",
        "ForwardAgent=no",
        "ForwardX11=no",
        "RemoteCommand=none",
        "RequestTTY=no",
        "LogLevel=ERROR",
    ];
    // `accept-new` still refuses a changed key, so a user who chose it keeps it.
    if !has("stricthostkeychecking accept-new") {
        options.push("StrictHostKeyChecking=yes");
    }
    if has("connecttimeout none") {
        options.push("ConnectTimeout=10");
    }
    if has("serveraliveinterval 0") {
        options.push("ServerAliveInterval=5");
    }
    let ciphers = settings.lines().find_map(|line| line.strip_prefix("ciphers ")).map(|allowed| {
        // The same ciphers in another order. Most processors do this one several times as fast as
        // ssh's usual first choice, and every host is sent some 200 MiB.
        let mut allowed: Vec<_> = allowed.split(',').collect();
        allowed.sort_by_key(|cipher| !cipher.contains("-gcm@"));
        format!("Ciphers={}", allowed.join(","))
    });
    options.into_iter().chain(ciphers.as_deref()).map(|option| format!("-o{option}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_keys_are_verified_whatever_the_configuration_says() {
        let strict = |settings| options(settings).contains(&"-oStrictHostKeyChecking=yes".into());
        assert!(strict("stricthostkeychecking false\n") && strict("stricthostkeychecking ask\n"));
        assert!(!strict("stricthostkeychecking accept-new\n"));
    }

    #[test]
    fn the_users_ciphers_are_only_reordered() {
        let chosen = options("ciphers aes256-ctr,aes256-gcm@openssh.com\n").pop();
        assert_eq!(chosen.as_deref(), Some("-oCiphers=aes256-gcm@openssh.com,aes256-ctr"));
    }

    #[test]
    fn the_users_timeouts_are_kept() {
        let mentions = |settings| options(settings).concat().contains("ConnectTimeout");
        assert!(mentions("connecttimeout none\n") && !mentions("connecttimeout 60\n"));
    }
}
