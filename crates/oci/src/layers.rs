//! Laying one layer of an image over those before it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

/// Of what is taken from one layer.
const LARGEST: u64 = 8 << 30;

/// Takes only plain files below `folder`, so no link or `..` can lead out of `tree`.
pub fn lay(layer: &Path, folder: &Path, tree: &Path) -> io::Result<()> {
    let mut packed = BufReader::new(File::open(layer)?);
    let unpacked: Box<dyn Read> = match packed.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(packed)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            return Err(io::Error::other("its layers are packed with zstd, and only gzip is read"));
        }
        _ => Box::new(packed),
    };
    let (mut written, mut size) = (HashSet::new(), 0u64);
    for entry in tar::Archive::new(unpacked).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(io::Error::other("a layer has an entry that leads out of its folder"));
        }
        let name: PathBuf =
            name.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let last = name.file_name().and_then(|it| it.to_str()).unwrap_or_default();
        let hidden = match last.strip_prefix(".wh.") {
            Some(".wh..opq") => name.parent().map(Path::to_owned),
            Some("" | "." | "..") => continue,
            other => other.map(|it| name.with_file_name(it)),
        };
        match (hidden, name.strip_prefix(folder)) {
            (Some(hidden), _) if folder.starts_with(&hidden) => hide(tree, &written)?,
            (Some(hidden), _) => hidden
                .strip_prefix(folder)
                .map_or(Ok(()), |below| hide(&tree.join(below), &written))?,
            (None, Ok(below)) if entry.header().entry_type().is_file() => {
                size = size.saturating_add(entry.size());
                if size > LARGEST {
                    return Err(io::Error::other(format!(
                        "a layer exceeds the limit of {LARGEST} bytes"
                    )));
                }
                let path = tree.join(below);
                fs::create_dir_all(path.parent().unwrap_or(tree))?;
                io::copy(&mut entry, &mut File::create(&path)?)?;
                written.insert(path);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Removes what earlier layers left at a path.
fn hide(path: &Path, spared: &HashSet<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| hide(&entry?.path(), spared))
    } else if path.exists() && !spared.contains(path) {
        fs::remove_file(path)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lay_all(layers: &[&[&str]]) -> io::Result<Vec<&'static str>> {
        let (tree, file) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
        for names in layers {
            let mut archive = tar::Builder::new(File::create(&file)?);
            for name in *names {
                let mut header = tar::Header::new_old();
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.set_size(0);
                header.set_cksum();
                archive.append(&header, io::empty())?;
            }
            archive.finish()?;
            lay(file.path(), Path::new("configs"), tree.path())?;
        }
        Ok(["a/1", "a/2", "b/1", "bin"]
            .into_iter()
            .filter(|it| tree.path().join(it).exists())
            .collect())
    }

    #[test]
    fn later_layers_hide_files_of_earlier_ones_and_nothing_leads_outside() {
        let first = &["./configs/a/1", "/configs/b/1", "bin"][..];
        assert_eq!(lay_all(&[first]).unwrap(), ["a/1", "b/1"]);
        assert_eq!(lay_all(&[first, &["configs/.wh.b"]]).unwrap(), ["a/1"]);
        assert_eq!(
            lay_all(&[first, &["configs/a/2", "configs/a/.wh..wh..opq"]]).unwrap(),
            ["a/2", "b/1"]
        );
        assert_eq!(lay_all(&[first, &[".wh.configs", "configs/a/2"]]).unwrap(), ["a/2"]);
        assert_eq!(lay_all(&[first, &["configs/.wh..."]]).unwrap(), ["a/1", "b/1"]);
        assert!(lay_all(&[&["configs/../../x"]]).is_err());
    }
}
