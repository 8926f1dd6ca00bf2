//! Bytes of any size, which are read where they lie.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use funicular_core::{Failure, Result, text};

/// It has no `Debug`, because it may hold a secret.
#[derive(Clone)]
pub struct Blob {
    store: Store,
    offset: u64,
    length: u64,
}

#[derive(Clone)]
enum Store {
    Memory(Arc<[u8]>),
    /// Held open, so that it may have no name.
    Archive(Arc<File>),
    /// Opened for each reading, so that a thousand need no thousand descriptors.
    Path(Arc<Path>),
}

impl Blob {
    pub fn of(bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self { offset: 0, length: bytes.len() as u64, store: Store::Memory(bytes) }
    }

    pub fn file(path: &Path) -> Result<Self> {
        let size = path.metadata().map(|it| it.len());
        let length =
            size.map_err(|error| Failure::cannot(format!("read {}", path.display()), &error))?;
        Ok(Self { store: Store::Path(path.into()), offset: 0, length })
    }

    pub(crate) fn within(archive: &Arc<File>, offset: u64, length: u64) -> Self {
        Self { store: Store::Archive(archive.clone()), offset, length }
    }

    pub fn size(&self) -> u64 {
        self.length
    }

    /// Yields exactly its size, or fails.
    pub fn reader(&self) -> impl Read + use<> {
        self.clone()
    }

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader().read_to_end(&mut bytes).map(|_| bytes)
    }

    pub fn sha256(&self) -> io::Result<String> {
        // ring's is several times as fast as sha2's on a processor without SHA instructions.
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        let buffer = usize::try_from(self.length.clamp(1, 1 << 20)).unwrap_or(1);
        let mut reader = io::BufReader::with_capacity(buffer, self.reader());
        while let chunk @ [_, ..] = reader.fill_buf()? {
            digest.update(chunk);
            let length = chunk.len();
            reader.consume(length);
        }
        Ok(text::hex(digest.finish().as_ref()))
    }

    /// The same, without holding up whatever else runs.
    pub async fn sha256_aside(&self) -> io::Result<String> {
        let blob = self.clone();
        tokio::task::spawn_blocking(move || blob.sha256()).await.map_err(io::Error::other).flatten()
    }
}

impl Read for Blob {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(usize::try_from(self.length).unwrap_or(usize::MAX));
        let buffer = &mut buffer[..wanted];
        match &self.store {
            Store::Memory(bytes) => {
                let start = usize::try_from(self.offset).map_err(io::Error::other)?;
                buffer.copy_from_slice(&bytes[start..start + wanted]);
            }
            Store::Archive(file) => file.read_exact_at(buffer, self.offset)?,
            Store::Path(path) => {
                self.store = Store::Archive(File::open(path)?.into());
                return self.read(buffer);
            }
        }
        self.offset += wanted as u64;
        self.length -= wanted as u64;
        Ok(wanted)
    }
}
