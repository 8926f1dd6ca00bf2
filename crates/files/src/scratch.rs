//! Temporary folders that no other user of this machine can look into.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

/// Use this and not `tempfile::tempdir`, whose folders are as open as the umask leaves them.
pub fn private_folder() -> io::Result<TempDir> {
    private_folder_in(std::env::temp_dir())
}

pub fn private_folder_in(parent: impl AsRef<Path>) -> io::Result<TempDir> {
    let owner_only = Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("funicular-").permissions(owner_only).tempdir_in(parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_owner_may_enter_a_temporary_folder() {
        let mode = private_folder().unwrap().path().metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700);
    }
}
