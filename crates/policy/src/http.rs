//! The gate that fetches a page.

use funicular_core::{Failure, Result, text};

use crate::Endpoint;

const BODY_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Http {
    pub endpoint: Endpoint,
    /// Empty means any from 200 to 299.
    pub statuses: Vec<u16>,
    pub contains: Option<String>,
}

impl Http {
    /// The body is never quoted: an error page may repeat the request's credentials.
    pub(crate) async fn ask(&self) -> Result<()> {
        let response = self.endpoint.get(self.endpoint.address.0.clone()).await?;
        let status = response.status();
        let answered = self.endpoint.answered(status);
        let expected = match self.statuses.as_slice() {
            [] => status.is_success(),
            statuses => statuses.contains(&status.as_u16()),
        };
        if !expected {
            return Err(Failure::new(format!("{answered}, not {}", self.wanted_status())));
        }
        let Some(wanted) = &self.contains else { return Ok(()) };
        let body = self.endpoint.body(response, BODY_BYTES).await?;
        if String::from_utf8_lossy(&body.bytes).contains(wanted) {
            return Ok(());
        }
        let part = if body.whole { "the body" } else { "the first MiB of the body" };
        Err(Failure::new(format!("{answered}, but {part} lacks `{}`", text::shorten(wanted, 80))))
    }

    pub(crate) fn describe(&self) -> String {
        let with =
            self.contains.as_ref().map(|text| format!(" with `{}`", text::shorten(text, 80)));
        let address = &self.endpoint.address;
        format!("{address} answers {}{}", self.wanted_status(), with.unwrap_or_default())
    }

    fn wanted_status(&self) -> String {
        match self.statuses.as_slice() {
            [] => "2xx".into(),
            statuses => statuses.iter().map(u16::to_string).collect::<Vec<_>>().join(" or "),
        }
    }
}
