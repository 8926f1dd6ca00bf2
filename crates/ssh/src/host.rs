//! Running scripts on a host and sending it files.

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use funicular_core::text::{self, shell_word};
use funicular_core::{Failure, Result};
use openssh::{Child, ForwardType, Session, Socket, Stdio};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, Semaphore};

use crate::admission::is_refusal;
use crate::master::Master;
use crate::script::MARK;
use crate::switchboard::Line;
use crate::{Destination, Dialogue, Script, Switchboard, Tunnel};

/// sshd allows ten sessions on a connection by default, and the master holds one.
const SESSIONS: usize = 8;
/// A host cannot make us hold more than this of one command's output.
const OUTPUT_LIMIT: u64 = 32 << 20;

/// A host, connected when first needed. Clones share the connection.
#[derive(Clone)]
pub struct Host(Arc<Shared>);

struct Shared {
    destination: Destination,
    connection: Mutex<Option<Connection>>,
    sessions: Semaphore,
    switchboard: Arc<Switchboard>,
    stays_connected: AtomicBool,
}

impl Line for Shared {
    fn hang_up(&self) -> bool {
        let is_idle =
            self.sessions.available_permits() == SESSIONS && !self.stays_connected.load(Relaxed);
        is_idle && self.connection.try_lock().map(|mut connection| *connection = None).is_ok()
    }
}

struct Connection {
    master: Arc<Master>,
    /// The local socket that leads to each address and port.
    forwards: HashMap<(String, u16), PathBuf>,
}

#[derive(Debug)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Output {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

impl Host {
    pub fn new(destination: Destination, switchboard: &Arc<Switchboard>) -> Self {
        Self(Arc::new(Shared {
            destination,
            connection: Mutex::new(None),
            sessions: Semaphore::new(SESSIONS),
            switchboard: switchboard.clone(),
            stays_connected: AtomicBool::new(false),
        }))
    }

    /// For a host whose tunnels stay open: its connection is never closed to make room.
    pub fn stay_connected(&self) {
        self.0.stays_connected.store(true, Relaxed);
    }

    pub fn name(&self) -> &str {
        &self.0.destination.name
    }

    pub fn address(&self) -> &str {
        &self.0.destination.address
    }

    /// Runs `script` as root. If it fails, its standard error is the failure's evidence.
    pub async fn run(&self, script: &Script) -> Result<Output> {
        let text = script.text();
        let mut output =
            self.execute(&script.purpose, "sh -s", &mut text.as_bytes(), script.timeout).await?;
        let start = output.stdout.windows(MARK.len()).position(|bytes| bytes == MARK.as_bytes());
        let start = start.ok_or_else(|| {
            Failure::new(format!("{}: its login shell did not run our script", self.name()))
                .remedy("Log in as a user with an ordinary shell and no forced command.")
        })?;
        output.stdout.drain(..start + MARK.len());
        Ok(output)
    }

    /// Starts `script` as root, and leaves it to end by itself. This is for a host that stays
    /// connected, and takes the one session that is spare.
    pub async fn talk(&self, script: &Script) -> Result<Dialogue> {
        let master = self.master().await?;
        let mut command = master.session.clone().arc_raw_command(master.as_root("sh -s 2>&1"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let dialogue = master.admission.spawn(&mut command, script.timeout).await;
        let dialogue = dialogue.and_then(|(child, _)| Dialogue::with(child));
        let mut dialogue = dialogue.map_err(|error| self.lost(&error))?;
        dialogue.say(script.text().trim_end()).await?;
        Ok(dialogue)
    }

    /// Writes `content` to `target`, readable by root alone.
    pub async fn upload(&self, content: impl Read, target: &str, timeout: Duration) -> Result<()> {
        let purpose = format!("write {target}");
        self.feed(&purpose, r#"umask 077; cat >"$1""#, &[target], content, timeout).await
    }

    /// Runs a `line` of shell as root, at low priority, with `content` as its input. Its `arguments`
    /// show in the host's list of processes.
    pub async fn feed(
        &self,
        purpose: &str,
        line: &'static str,
        arguments: &[&str],
        mut content: impl Read,
        timeout: Duration,
    ) -> Result<()> {
        let words = [line, "sh"].into_iter().chain(arguments.iter().copied()).map(shell_word);
        let command = format!("nice sh -c {}", words.collect::<Vec<_>>().join(" "));
        self.execute(purpose, &command, &mut content, timeout).await.map(drop)
    }

    /// Connections to `address` and `port` as the host itself sees them.
    pub fn tunnel(&self, address: &str, port: u16) -> Tunnel {
        Tunnel { host: self.clone(), address: address.to_owned(), port }
    }

    pub(crate) async fn forward(&self, address: &str, port: u16) -> Result<PathBuf> {
        let mut connection = self.0.connection.lock().await;
        let Connection { master, forwards } = self.connected(&mut connection).await?;
        let key = (address.to_owned(), port);
        if let Some(socket) = forwards.get(&key) {
            return Ok(socket.clone());
        }
        let socket = master.folder.path().join(forwards.len().to_string());
        let request = master.session.request_port_forward(
            ForwardType::Local,
            socket.as_path(),
            Socket::new(address, port),
        );
        request.await.map_err(|error| self.lost(&error))?;
        forwards.insert(key, socket.clone());
        Ok(socket)
    }

    async fn connected<'a>(&self, slot: &'a mut Option<Connection>) -> Result<&'a mut Connection> {
        self.0.switchboard.make_room_for(Arc::downgrade(&self.0) as _);
        let connection = match slot.take().filter(|connection| connection.master.is_alive()) {
            Some(connection) => connection,
            None => Connection {
                master: Arc::new(Master::start(&self.0.destination).await?),
                forwards: HashMap::new(),
            },
        };
        Ok(slot.insert(connection))
    }

    async fn master(&self) -> Result<Arc<Master>> {
        Ok(self.connected(&mut *self.0.connection.lock().await).await?.master.clone())
    }

    async fn execute(
        &self,
        purpose: &str,
        command: &str,
        input: &mut impl Read,
        timeout: Duration,
    ) -> Result<Output> {
        let _turn = self.0.switchboard.turn().await;
        let _session = self.0.sessions.acquire().await;
        let master = self.master().await?;
        // The library mistakes status 127 for a failure of its own and would lose the output.
        let command = format!("{} || exit 1", master.as_root(command));
        let mut command = master.session.clone().arc_raw_command(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let admitted = master.admission.spawn(&mut command, timeout).await;
        let (child, _running) = admitted.map_err(|error| self.lost(&error))?;

        let cannot = format!("{}: cannot {purpose}", self.name());
        let finished = tokio::time::timeout(timeout, converse(child, input)).await;
        let finished = finished.map_err(|_| {
            Failure::transient(format!("{cannot}: no result after {}", text::duration(timeout)))
        })?;
        let (sent, succeeded, output) = finished.map_err(|error| self.lost(&error))?;
        sent.map_err(|error| {
            Failure::cannot(format!("read what {} is sent", self.name()), &error)
        })?;
        if succeeded {
            return Ok(output);
        }
        let failure = Failure::new(cannot).detail(&output.stderr);
        let sudo_refused = !master.is_root
            && output.stdout.is_empty()
            && ["sudo:", "sudoers"].iter().any(|word| output.stderr.contains(word));
        Err(if sudo_refused {
            failure.remedy("Log in as root, or as a user who may use sudo without a password.")
        } else {
            failure
        })
    }

    fn lost(&self, error: &openssh::Error) -> Failure {
        let name = self.name();
        let failure = if is_refusal(error) {
            Failure::new(format!("sshd on {name} refuses another session"))
                .remedy("Set MaxSessions to 4 or more in its sshd_config.")
        } else {
            Failure::cannot(format!("keep the SSH connection to {name}"), error)
        };
        failure.into_transient()
    }
}

async fn converse(
    mut child: Child<Arc<Session>>,
    input: &mut impl Read,
) -> Result<(std::io::Result<()>, bool, Output), openssh::Error> {
    let (stdin, stdout, stderr) =
        (child.stdin().take(), child.stdout().take(), child.stderr().take());
    let send = async {
        let Some(mut stdin) = stdin else { return Ok(()) };
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = input.read(&mut buffer)?;
            // A command that stops reading has failed, and its own complaint says more.
            if length == 0 || stdin.write_all(&buffer[..length]).await.is_err() {
                return Ok(());
            }
        }
    };
    let (fed, stdout, stderr) = tokio::join!(send, read(stdout), read(stderr));
    let (stdout, stderr) = (stdout?, String::from_utf8_lossy(&stderr?).into_owned());
    Ok((fed, child.wait().await?.success(), Output { stdout, stderr }))
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, openssh::Error> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(OUTPUT_LIMIT).read_to_end(&mut bytes).await.map_err(openssh::Error::ChildIo)?;
    }
    Ok(bytes)
}
