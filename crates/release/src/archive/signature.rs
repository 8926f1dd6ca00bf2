//! Keys and signatures, in minisign's formats.

use std::fs::OpenOptions;
use std::io::{Cursor, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use funicular_core::{Failure, Finding, Problem, Result, text};
use minisign::{KeyAlgorithm, KeyPair, PublicKey, SecretKey, SignatureBox};

use crate::rules::{UNCHECKED, UNTRUSTED};

/// The variable that holds a key's password.
pub const PASSWORD: &str = "FUNICULAR_KEY_PASSWORD";
const LARGEST_KEY: usize = 64 << 10;

#[derive(Default)]
pub struct TrustedKeys(Vec<PublicKey>);

pub struct SigningKey(SecretKey);

/// As minisign prints it.
fn id(number: &[u8]) -> String {
    text::hex(&number.iter().rev().copied().collect::<Vec<_>>()).to_uppercase()
}

impl TrustedKeys {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let read = |file: &PathBuf| {
            let text = funicular_files::read_text(file, LARGEST_KEY)?;
            let last = text.lines().map(str::trim).rfind(|line| !line.is_empty());
            PublicKey::from_base64(last.unwrap_or_default()).map_err(|_| {
                Failure::new(format!("{} is not a minisign public key", file.display())).remedy(
                    "Name the file that ends in .pub. `funicular release keygen` makes a pair.",
                )
            })
        };
        files.iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// The id of the trusted key that signed `content`, if one did, and what there is to say.
    pub(crate) fn judge(
        &self,
        content: &[u8],
        signature: Option<&[u8]>,
    ) -> (Option<String>, Option<Finding>) {
        let refuse = |why: String| {
            let remedy = "Use a release that was packed with `funicular release pack --key`, and a trusted key.";
            (None, Some(UNTRUSTED.found(Problem::new("release", why, remedy))))
        };
        let signature = match (signature, self.0.is_empty()) {
            (None, true) => return (None, None),
            (None, false) => return refuse("it is not signed".into()),
            (Some(_), true) => {
                let remedy = "Pass --trusted-key FILE, or set `releases.trustedKeys`.";
                return (
                    None,
                    Some(UNCHECKED.found(Problem::new(
                        "release",
                        "its signature was not checked",
                        remedy,
                    ))),
                );
            }
            (Some(signature), false) => {
                SignatureBox::from_string(&String::from_utf8_lossy(signature))
            }
        };
        let Ok(signature) = signature else { return refuse("its signature cannot be read".into()) };
        let signer = id(signature.keynum());
        let holds = |key| {
            minisign::verify(key, &signature, Cursor::new(content), true, false, false).is_ok()
        };
        if self.0.iter().any(holds) {
            (Some(signer), None)
        } else if self.0.iter().any(|key| key.keynum() == signature.keynum()) {
            refuse(format!("it is not what the key {signer} signed"))
        } else {
            refuse(format!("it is signed with the key {signer}, which is not a trusted one"))
        }
    }
}

impl SigningKey {
    /// A password comes from the environment, or else from the terminal.
    pub fn read(file: &Path) -> Result<Self> {
        let text = funicular_files::read_text(file, LARGEST_KEY)?;
        let unusable = |error: minisign::PError| {
            Failure::new(format!("cannot use {} as a minisign secret key: {error}", file.display()))
                .remedy(format!(
                    "Name the secret half of the pair, and put any password in {PASSWORD}."
                ))
        };
        let error = match SecretKey::from_unencrypted_box(text.clone().into()) {
            Ok(key) => return Ok(Self(key)),
            Err(error) => error,
        };
        let password = std::env::var(PASSWORD).ok();
        if password.is_none() && !std::io::stdin().is_terminal() {
            return Err(unusable(error));
        }
        SecretKey::from_box(text.into(), password).map(Self).map_err(unusable)
    }

    pub fn id(&self) -> String {
        id(self.0.keynum())
    }

    pub(crate) fn sign(&self, content: &[u8], release: &str) -> Result<String> {
        let comment = format!("funicular release {release}");
        let signed = minisign::sign(None, &self.0, content, Some(&comment), None);
        signed
            .map(SignatureBox::into_string)
            .map_err(|error| Failure::cannot("sign the release", &error))
    }
}

/// Writes `NAME.key` and `NAME.pub`, over no earlier file, and returns their paths and the key's id.
pub fn write_key_pair(name: &Path) -> Result<([PathBuf; 2], String)> {
    let cannot = |error| Failure::cannot("make a key", &error);
    let KeyPair { pk, sk } = match std::env::var(PASSWORD) {
        Ok(password) => KeyPair::generate_encrypted_keypair(KeyAlgorithm::Ed25519, Some(password)),
        Err(_) => KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519),
    }
    .map_err(cannot)?;
    let texts = [
        sk.to_box(None).map_err(cannot)?.into_string(),
        pk.to_box().map_err(cannot)?.into_string(),
    ];
    let files = ["key", "pub"].map(|ending| name.with_added_extension(ending));
    if let Some(taken) = files.iter().find(|file| file.exists()) {
        return Err(Failure::new(format!("{} exists already", taken.display()))
            .remedy("Choose another name."));
    }
    for ((file, text), mode) in files.iter().zip(texts).zip([0o600, 0o644]) {
        let created = OpenOptions::new().write(true).create_new(true).mode(mode).open(file);
        created.and_then(|mut it| it.write_all(text.as_bytes())).map_err(|error| {
            Failure::cannot(format!("write {}", file.display()), &error)
                .remedy("Choose another name.")
        })?;
    }
    Ok((files, id(pk.keynum())))
}
