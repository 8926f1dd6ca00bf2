//! A TCP relay in front of the registry, whose downloads share one adjustable rate.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use crate::Result;

const LARGEST_CHUNK: u32 = 256 * 1024;

/// Relays for ever. `rate_file` holds the bytes per second, or nothing for no limit.
pub fn serve(listen: &str, upstream: &str, rate_file: &Path) -> Result {
    let listener = TcpListener::bind(listen)?;
    let link = &Link { rate_file, turn: Mutex::new(()) };
    thread::scope(|scope| {
        for client in listener.incoming().flatten() {
            // A broken connection is its client's to notice.
            scope.spawn(move || relay(&client, upstream, link).ok());
        }
    });
    Ok(())
}

fn relay(mut client: &TcpStream, upstream: &str, link: &Link) -> io::Result<()> {
    let mut server = &TcpStream::connect(upstream)?;
    client.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(move || {
            io::copy(&mut client, &mut server).ok();
            server.shutdown(Shutdown::Write)
        });
        let result = link.carry(server, client);
        client.shutdown(Shutdown::Both).and(result)
    })
}

struct Link<'a> {
    rate_file: &'a Path,
    /// Held for as long as a chunk would occupy a wire of that rate.
    turn: Mutex<()>,
}

impl Link<'_> {
    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        let mut buffer = vec![0; LARGEST_CHUNK as usize];
        // Waiting for data first means that an idle connection obeys a rate set meanwhile.
        while from.peek(&mut [0])? > 0 {
            let rate = self.rate();
            // A tenth of a second's worth keeps a slow download moving steadily.
            let chunk = rate.map_or(LARGEST_CHUNK, |rate| (rate / 10).clamp(1, LARGEST_CHUNK));
            let length = from.read(&mut buffer[..chunk as usize])?;
            if let Some(rate) = rate {
                let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
                thread::sleep(Duration::from_secs(length as u64) / rate);
            }
            to.write_all(&buffer[..length])?;
        }
        Ok(())
    }

    fn rate(&self) -> Option<u32> {
        fs::read_to_string(self.rate_file).ok()?.parse().ok().filter(|rate| *rate > 0)
    }
}
