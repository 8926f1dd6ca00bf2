//! A real API server, and funicular run against it.

use std::ops::Deref;

use anyhow::Result;
use funicular_lab::ApiServer;

use crate::folder::Folder;

pub struct Desk {
    pub server: ApiServer,
    folder: Folder,
}

impl Deref for Desk {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

impl Desk {
    pub fn start() -> Result<Self> {
        let desk = Self { server: ApiServer::start()?, folder: Folder::new()? };
        desk.write("kubeconfig", &desk.server.kubectl(&["config", "view", "--flatten"])?)?;
        Ok(desk)
    }

    pub fn field(&self, object: &str, path: &str) -> Result<String> {
        self.server.kubectl(&["get", object, "-o", &format!("jsonpath={{{path}}}")])
    }
}
