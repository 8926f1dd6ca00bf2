//! What a lab's pods can reach beyond their cluster, for a lab that is a hub. Each lasts as long as
//! this process.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddrV4, TcpStream};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::network::HUB;
use crate::{Host, Lab};

impl Lab {
    /// Makes `port`, at the address that is returned, lead to the sshd of a host of another lab.
    pub fn relay_ssh(&self, port: u16, host: Host) -> Result<SocketAddrV4> {
        let (network, sshd) = (host.lab.network.clone(), SocketAddrV4::new(host.address(), 22));
        self.answer(port, move |near| {
            let far = network.connect(sshd)?;
            far.set_read_timeout(None).and(far.set_write_timeout(None))?;
            let carry = |mut from: &TcpStream, mut to: &TcpStream| {
                io::copy(&mut from, &mut to).ok();
                to.shutdown(Shutdown::Write)
            };
            thread::scope(|scope| {
                scope.spawn(|| carry(&near, &far));
                Ok(carry(&far, &near)?)
            })
        })
    }

    /// Returns the URL of this lab's mirror.
    pub fn serve_mirror(&self, port: u16) -> Result<String> {
        let mirror = self.mirror();
        Ok(format!("http://{}", self.answer(port, move |client| send_file(&mirror, &client))?))
    }

    fn answer(
        &self,
        port: u16,
        serve: impl Fn(TcpStream) -> Result<()> + Clone + Send + 'static,
    ) -> Result<SocketAddrV4> {
        let routes = self
            .nodes
            .iter()
            .map(|it| format!("route replace {} via {}", it.pod_subnet(), it.address()));
        self.network.configure(&(routes.collect::<Vec<_>>().join("\n") + "\n"))?;
        let listener = self.network.listen(port)?;
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let serve = serve.clone();
                // A broken connection is its client's to notice.
                thread::spawn(move || client.set_nodelay(true).map(|()| serve(client)));
            }
        });
        Ok(SocketAddrV4::new(HUB, port))
    }
}

fn send_file(folder: &Path, mut client: &TcpStream) -> Result<()> {
    let head: Vec<_> = BufReader::new(client)
        .lines()
        .map_while(Result::ok)
        .take_while(|it| !it.is_empty())
        .collect();
    let path = head.first().and_then(|it| it.split(' ').nth(1)).context("that is no HTTP")?;
    ensure!(!path.contains(".."), "it leads out of the mirror");
    let Ok(mut file) = File::open(folder.join(path.trim_start_matches('/'))) else {
        return Ok(client.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n")?);
    };
    write!(client, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", file.metadata()?.len())?;
    Ok(io::copy(&mut file, &mut client).map(drop)?)
}
